from django.db import models

from harness.models.agents import Change
from harness.models.runs import Run


class Preview(models.Model):
    """What a change would do: its evals, and a replay of its agent's latest runs."""

    change = models.OneToOneField(Change, models.CASCADE, primary_key=True)
    evals = models.JSONField()  # by agent, sub-agents too: the file's text at the last sync
    removed_cases = models.JSONField(default=list)  # or edited, since the last release
    round = models.IntegerField(default=1)  # a result counts only if nobody has asked again since
    due_at = models.DateTimeField(null=True, db_index=True)  # null once done; else, a lease
    running = models.BooleanField(default=False)
    verdicts = models.JSONField(null=True)
    against = models.ForeignKey(Change, models.SET_NULL, null=True, related_name="+")
    wanted = models.IntegerField()
    total = models.IntegerField(default=0)
    done = models.IntegerField(default=0)
    counts = models.JSONField(default=dict)  # by tenant
    model_calls = models.IntegerField(default=0)
    error = models.TextField(blank=True)
    finished_at = models.DateTimeField(null=True)


class Finding(models.Model):
    """One run that would go differently."""

    preview = models.ForeignKey(Preview, models.CASCADE, related_name="findings")
    round = models.IntegerField()
    run = models.ForeignKey(Run, models.DO_NOTHING, db_index=False, db_constraint=False)
    tenant = models.CharField(max_length=100, blank=True)
    kinds = models.TextField()  # |ending|write_added|
    sealed = models.BinaryField()  # the differences, masked, under the run's key
