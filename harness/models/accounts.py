from django.conf import settings
from django.db import models


class Account(models.Model):
    """What the harness knows about a user: a person, or a service with no password."""

    user = models.OneToOneField(
        settings.AUTH_USER_MODEL, models.CASCADE, primary_key=True, related_name="bizbuddy"
    )
    tenant = models.CharField(max_length=100, blank=True)
    roles = models.JSONField(default=list)


class Token(models.Model):
    """Only the digest is kept, so a copy of the database signs nobody in."""

    digest = models.CharField(max_length=64, unique=True)
    hint = models.CharField(max_length=12)
    account = models.ForeignKey(Account, models.CASCADE, related_name="tokens")
    created_at = models.DateTimeField(auto_now_add=True)
