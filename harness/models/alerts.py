from django.db import models
from django.db.models import Q


class Alert(models.Model):
    """One spell of one trouble. It holds names and counts, and nothing of a run's data."""

    event = models.CharField(max_length=24)
    kind = models.CharField(max_length=8)  # of what it is about: agent, tool, model or channel
    about = models.CharField(max_length=200)
    tenant = models.CharField(max_length=100, blank=True)
    facts = models.JSONField()  # put into words when it is read, in the reader's language
    opened_at = models.DateTimeField()
    returned = models.BooleanField(default=False)  # the same trouble had only just ended
    gone_at = models.DateTimeField(null=True)  # since when the trouble hasn't been seen
    ended_at = models.DateTimeField(null=True, db_index=True)
    acknowledged_by = models.CharField(max_length=150, blank=True)
    acknowledged_at = models.DateTimeField(null=True)
    told = models.JSONField(default=dict)  # when each channel last was; null while it waits to be
    watched = models.BooleanField(default=True)  # it is open, or a channel doesn't know it's over

    class Meta:
        indexes = [
            models.Index("id", name="alert_watched", condition=Q(watched=True)),
            models.Index("tenant", "id", name="alert_by_tenant"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["tenant", "event", "kind", "about"],
                name="alert_open_once",
                condition=Q(ended_at=None),
            )
        ]

    @property
    def agent(self) -> str:
        return self.about if self.kind == "agent" else ""


class Silence(models.Model):
    """Keeps the alerts that it matches out of the channels. A blank field matches any."""

    event = models.CharField(max_length=24, blank=True)
    about = models.CharField(max_length=200, blank=True)
    tenant = models.CharField(max_length=100, blank=True)
    until = models.DateTimeField(db_index=True)
    by = models.CharField(max_length=150)
    reason = models.TextField()


class AlertSettings(models.Model):
    """The `alerts` of one commit's bizbuddy.yaml, with the egress rules beside them."""

    class Status(models.TextChoices):
        PENDING = "pending"
        RELEASED = "released"
        SUPERSEDED = "superseded"

    status = models.CharField(max_length=12, choices=Status)
    text = models.TextField()
    commit = models.CharField(max_length=64)
    commits = models.JSONField()  # all that it holds, with their authors
    approver = models.CharField(max_length=150, blank=True)
    independent = models.BooleanField(default=False)  # the approver wrote none of it
    released_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                "status", name="alert_settings_once", condition=~Q(status="superseded")
            )
        ]


class ChannelState(models.Model):
    """How sending to a channel has gone, and when any process may next send to it."""

    name = models.CharField(max_length=64, primary_key=True)
    free_at = models.DateTimeField(null=True)
    delivered_at = models.DateTimeField(null=True)
    failed_at = models.DateTimeField(null=True)
    failures = models.IntegerField(default=0)  # in a row
    error = models.TextField(blank=True)
