from django.db import models


class Archive(models.Model):
    """One day's file. The row is made before the file, so that no file is ever unaccounted for."""

    class State(models.TextChoices):
        WRITING = "writing"
        ABANDONED = "abandoned"  # no run points to it, and none ever will
        CHECKED = "checked"  # read back whole; its runs' events are leaving the database
        KEPT = "kept"
        EXPIRING = "expiring"

    day = models.DateField(unique=True)  # in UTC; its runs had all ended by the end of it
    name = models.CharField(max_length=60)
    state = models.CharField(max_length=10, choices=State, default=State.WRITING)
    size = models.BigIntegerField(default=0)
    runs = models.BigIntegerField(default=0)
    events = models.BigIntegerField(default=0)


class Block(models.Model):
    """The bytes of an archive that hold some whole runs."""

    archive = models.ForeignKey(Archive, models.PROTECT, related_name="blocks")
    start = models.BigIntegerField()
    size = models.BigIntegerField()
