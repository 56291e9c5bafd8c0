"""The harness's settings: Django's `BIZBUDDY` dict, over these defaults."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver


@dataclass(frozen=True)
class Settings:
    home: Path = field(default_factory=lambda: Path.home() / ".bizbuddy")
    master_key: str = ""  # the key itself; otherwise it is read from master_key_file
    master_key_file: Path | None = None  # by default, master.key in home
    secrets_dir: Path | None = None
    solo: bool = False
    capacity: int = 10_000  # runs that one worker process executes at once
    queue_limit: int = 10_000  # runs of one agent that may wait for a worker
    mail: bool = False  # are approvers told by email, through Django's mail settings?
    public_url: str = ""
    lease: float = 9.0  # seconds without a heartbeat after which a worker counts as dead
    config_url: str = ""  # the repository whose branch is tracked
    config_branch: str = ""
    config_poll: int = 60  # seconds
    webhook_secret: str = ""
    commit_url: str = ""  # with {commit} in it; by default it is worked out from the remote


@cache
def current() -> Settings:
    return Settings(**getattr(settings, "BIZBUDDY", {}))


@receiver(setting_changed)
def _forget(**_: object) -> None:
    current.cache_clear()
