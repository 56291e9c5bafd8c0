from django.db import models


class Version(models.Model):
    """An agent frozen together with the tools, models, roles and egress rules that it uses."""

    agent = models.CharField(max_length=64)
    label = models.CharField(max_length=20)  # v3, or draft-1a2b3c4d from a working tree
    digest = models.CharField(max_length=64)
    draft = models.BooleanField(default=False)
    files = models.JSONField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["agent", "digest", "draft"], name="version_once"),
            models.UniqueConstraint(fields=["agent", "label"], name="version_label_once"),
        ]


class Change(models.Model):
    """A proposed version, from a commit."""

    class Status(models.TextChoices):
        PENDING = "pending"
        RELEASED = "released"
        SUPERSEDED = "superseded"
        BROKEN = "broken"  # the commit doesn't compile

    agent = models.CharField(max_length=64, blank=True)
    version = models.ForeignKey(Version, models.PROTECT, null=True, related_name="changes")
    status = models.CharField(max_length=12, choices=Status)
    commit = models.CharField(max_length=64)
    subject = models.TextField()
    author = models.TextField()
    author_email = models.TextField()
    commits = models.JSONField(default=list)  # all that the change holds, with their authors
    errors = models.JSONField(default=list)
    created_at = models.DateTimeField(auto_now_add=True)
    approver = models.CharField(max_length=150, blank=True)
    independent = models.BooleanField(default=False)  # the approver wrote none of it
    released_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index("agent", "id", name="change_by_agent"),
            models.Index("status", "id", name="change_by_status"),
        ]


class Agent(models.Model):
    """Where an agent's traffic goes. `revision` counts its edits, to refuse a stale one."""

    name = models.CharField(max_length=64, primary_key=True)
    description = models.TextField(blank=True)
    stable = models.ForeignKey(Change, models.PROTECT, null=True, related_name="+")
    revision = models.IntegerField(default=0)
