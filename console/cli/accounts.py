"""Commands about the installation: its database, its people and their tokens."""

import sys
from pathlib import Path

import click

from console.boot import boot
from console.cli.shell import actor, counted
from harness.errors import Invalid


@click.command()
def migrate() -> None:
    """Create or upgrade the database."""
    boot(migrate=True)
    click.echo("The database is up to date.")


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Copy the embedded database to FILE, safely, even while it is in use."""
    boot()
    from django.db import connection

    from harness.engine import restores
    from harness.net.keys import master_key_file

    if connection.vendor != "sqlite":
        raise Invalid("This installation is on PostgreSQL. Back it up with pg_dump.")
    try:
        file.touch(0o600, exist_ok=False)
    except OSError as error:
        raise Invalid(f"Can't make {file}: {error.strerror}.") from None
    restores.back_up_embedded(file)
    click.echo(
        f"Wrote {file}. It can't be read without {master_key_file()}; keep a copy of that elsewhere."
    )


@click.command()
def restored() -> None:
    """Say that the database came from a backup, so that its runs ask before each write."""
    boot()
    from harness.engine import restores

    click.echo(
        f"{counted(restores.hold_writes(actor()), 'unfinished run')} will ask before each write."
    )


@click.group()
def user() -> None:
    """Manage people and service accounts."""


@user.command("add")
@click.argument("name")
@click.argument("more_roles", nargs=-1, metavar="")
@click.option(
    "--role",
    "roles",
    multiple=True,
    required=True,
    metavar="ROLE...",
    help="caller, approver, operator, auditor, admin, or a business group.",
)
@click.option("--tenant", default="", help="Limit the account to this tenant.")
@click.option("--email", default="", help="Needed to release changes.")
@click.option("--password-stdin", is_flag=True, help="Read the password from standard input.")
def add_user(
    name: str,
    more_roles: tuple[str, ...],
    roles: tuple[str, ...],
    tenant: str,
    email: str,
    password_stdin: bool,
) -> None:
    """Add a person, or with no password a service account."""
    boot()
    from harness.access import accounts

    password = None
    if password_stdin:
        password = sys.stdin.readline().rstrip("\r\n")
    elif sys.stdin.isatty():
        asked = "Password (leave it empty for a service account)"
        password = (
            click.prompt(asked, "", hide_input=True, confirmation_prompt=True, show_default=False)
            or None
        )
    every_role = [role for given in roles + more_roles for role in given.split(",")]
    account = accounts.add(
        name, every_role, by=actor(), tenant=tenant, email=email, password=password
    )
    kind = "" if password else " It has no password, so it can use a token but can't sign in."
    click.echo(f"Added {name}: {', '.join(account.roles)}.{kind}")


@click.group()
def token() -> None:
    """Manage API tokens."""


@token.command("add")
@click.argument("name")
def add_token(name: str) -> None:
    """Print a new API token for the account. It can't be shown again."""
    boot()
    from harness.access import accounts

    click.echo(accounts.add_token(name, by=actor()))


COMMANDS = (migrate, backup, restored, user, token)
