"""Commands about the installation: its database, its people and their tokens."""

import sys

import click

from console.boot import boot
from console.cli.shell import actor


@click.command()
def migrate() -> None:
    """Create or upgrade the database."""
    boot(migrate=True)
    click.echo("The database is up to date.")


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


COMMANDS = (migrate, user, token)
