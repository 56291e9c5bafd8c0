from django.db import models


class Worker(models.Model):
    """One process that executes runs. Its heartbeat uses the database's clock."""

    id = models.CharField(max_length=32, primary_key=True)
    host = models.CharField(max_length=255)
    pid = models.IntegerField()
    started_at = models.DateTimeField()
    seen_at = models.DateTimeField()
    executing = models.IntegerField(default=0)
