"""Commands about the documents that `vector_search` tools find."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from console.boot import boot
from console.cli.config import FOLDER
from console.cli.shell import actor, counted, working_tree

if TYPE_CHECKING:
    from harness.tools.documents import Collection

TOOL = click.option("--tool", metavar="NAME", required=True, help="The vector_search tool.")
CONFIG = click.option("--config", metavar="DIR", type=FOLDER, default=".", help="The working tree.")


@click.group()
def documents() -> None:
    """Load the documents that a vector_search tool finds."""


def _collection(tool: str, config: Path) -> "Collection":
    repository = working_tree(config)
    boot()
    from harness.tools.documents import Collection

    return Collection(repository, tool, actor())


@documents.command()
@click.argument("folder", metavar="FOLDER", type=FOLDER)
@TOOL
@CONFIG
def load(folder: Path, tool: str, config: Path) -> None:
    """Embed each text file under FOLDER, in place of any document with its name."""
    collection = _collection(tool, config)
    from harness.tools.documents import find, read

    with click.progressbar(
        find(folder).items(), label="Loading", show_pos=True, file=sys.stderr
    ) as files:
        counts = [collection.put(name, read(path)) for name, path in files]
    click.echo(f"Loaded {counted(len(counts), 'document')}, in {counted(sum(counts), 'passage')}.")


@documents.command()
@click.argument("name")
@TOOL
@CONFIG
def remove(name: str, tool: str, config: Path) -> None:
    """Remove the document NAME, which is its path under the folder that was loaded."""
    _collection(tool, config).put(name, "")
    click.echo(f"{tool} has no document named {name} now.")


COMMANDS = (documents,)
