"""Start-up: settings, the database and the keys, or a clear reason why not."""

import fcntl
import os
from pathlib import Path

from harness.errors import SetupError


def boot(*, migrate: bool = False) -> None:
    import django
    from django.conf import settings
    from django.db import Error, connection

    os.environ["DJANGO_SETTINGS_MODULE"] = "console.settings"
    django.setup()

    import console.celery  # noqa: F401 - makes ours the app that the engine publishes through
    from harness.engine import restores
    from harness.models import connections
    from harness.net.keys import keyring

    try:
        if connection.vendor == "sqlite":
            _prepare_embedded(settings.HOME)
        else:
            # Not through the pool, which would retry for seconds and then hide the cause.
            connection.Database.connect(**connection.get_connection_params()).close()  # type: ignore[attr-defined]
            if migrate:
                _migrate()
            elif _has_unapplied_migrations():
                raise SetupError("The database is not up to date. Run `bizbuddy migrate`.")
        keyring()
        restores.check()
    except (Error, connection.Database.Error) as error:  # type: ignore[attr-defined]
        raise SetupError(f"Can't use the database: {str(error).strip()}") from None
    except OSError as error:
        raise SetupError(f"Can't use {error.filename}: {error.strerror}.") from None
    connections.give_back()


def _prepare_embedded(home: Path) -> None:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(home / "migrate.lock", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two commands may both find the database new
        if not (file := home / "bizbuddy.sqlite3").exists():
            file.touch(0o600)  # SQLite gives its other files the same mode
        if _has_unapplied_migrations():
            _migrate()
    finally:
        os.close(lock)


def _has_unapplied_migrations() -> bool:
    from django.db import connection
    from django.db.migrations.executor import MigrationExecutor

    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def _migrate() -> None:
    from django.core.management import call_command

    call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
