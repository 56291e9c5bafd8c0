from django.db import models


class Draft(models.Model):
    """One person's unfinished edit of one agent's file. Its texts have no BOM, and end lines in LF."""

    owner = models.CharField(max_length=150)
    agent = models.CharField(max_length=64, db_index=True)
    path = models.TextField()
    text = models.TextField()
    revision = models.IntegerField(default=1)
    base = models.CharField(max_length=64)  # the commit that it began from
    base_text = models.TextField(blank=True)
    conflict = models.CharField(max_length=64, blank=True)  # a commit that it couldn't merge with
    conflict_text = models.TextField(blank=True)
    held_until = models.DateTimeField(null=True)  # while it is being committed
    commit = models.CharField(max_length=64, blank=True)
    branch = models.TextField(blank=True)
    updated_at = models.DateTimeField()

    class Meta:
        indexes = [models.Index(fields=["owner", "id"])]
        constraints = [
            models.UniqueConstraint(
                fields=["owner", "agent"], condition=models.Q(commit=""), name="one_open_draft"
            )
        ]
