from django.db import models

from harness.models.runs import Run


class Seal(models.Model):
    """A signed statement of where chains stood. Seals chain too, so none can be dropped."""

    seq = models.BigIntegerField(primary_key=True)
    at = models.DateTimeField(db_index=True)
    statement = models.TextField()  # JSON as text: the signature covers these very bytes
    signature = models.BinaryField()


class Mention(models.Model):
    """A subject that a run was about, where no event in the database says so alone."""

    subject = models.CharField(max_length=32)  # a keyed digest
    run = models.ForeignKey(Run, models.DO_NOTHING, db_constraint=False)

    class Meta:
        indexes = [models.Index("subject", name="mention_by_subject")]


class Rule(models.Model):
    """Masks what a JSONPath finds in any input or output."""

    path = models.TextField()
    strategy = models.CharField(max_length=40)
    by = models.CharField(max_length=150)


class Hold(models.Model):
    """A legal hold: nothing that it covers is erased or expires."""

    subject = models.CharField(max_length=32, blank=True)  # a keyed digest; blank for everything
    tenant = models.CharField(max_length=100, blank=True)  # blank for every tenant
    reason = models.TextField()
    by = models.CharField(max_length=150)
    at = models.DateTimeField(auto_now_add=True)


class Erasure(models.Model):
    subject = models.CharField(max_length=32)  # a keyed digest
    tenant = models.CharField(max_length=100, blank=True)  # blank for every tenant
    reason = models.TextField()
    by = models.CharField(max_length=150)
    at = models.DateTimeField(auto_now_add=True)
    waits_for = models.CharField(max_length=8, blank=True)  # runs or hold
    done_at = models.DateTimeField(null=True)
    runs = models.IntegerField(default=0)

    @property
    def status(self) -> str:
        return "done" if self.done_at else "waiting"
