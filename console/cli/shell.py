"""What the commands share about the person at the terminal."""

import getpass
from collections.abc import Sequence

import click

from harness.dsl.problems import Problem


def actor() -> str:
    """Who the trail names. No account can have this name, because of the colon."""
    try:
        return f"shell:{getpass.getuser()}"
    except (KeyError, OSError):
        return "shell:unknown"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def fail_on(problems: Sequence[Problem]) -> None:
    if problems:
        click.echo("\n".join(map(str, problems)))
        click.echo(f"{counted(len(problems), 'error')}.", err=True)
        raise SystemExit(1)
