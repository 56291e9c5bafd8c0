from django.db import models


class Worker(models.Model):
    """One process that executes runs. Its heartbeat uses the database's clock."""

    id = models.CharField(max_length=32, primary_key=True)
    host = models.CharField(max_length=255)
    pid = models.IntegerField()
    started_at = models.DateTimeField()
    seen_at = models.DateTimeField()
    general = models.BooleanField(default=True)  # if not, it is a script that runs only its own
    executing = models.IntegerField(default=0)
