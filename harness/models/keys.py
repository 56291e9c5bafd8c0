from django.db import models


class Key(models.Model):
    """One of the installation's keys, wrapped by the master key, which is never stored here."""

    name = models.CharField(max_length=40, primary_key=True)
    wrapped = models.BinaryField()
