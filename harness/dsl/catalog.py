"""The tools and models that an agent may name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from harness.dsl import config, plan
from harness.dsl.problems import Document, Place, suggest

T = TypeVar("T")


@dataclass
class Catalog:
    """An entry is None if its own file is broken, so that its users aren't blamed as well."""

    project: config.Project
    settings: Document | None = None
    tools: dict[str, plan.Tool | None] = field(default_factory=dict)
    models: dict[str, plan.Model | None] = field(default_factory=dict)
    documents: dict[str, Document] = field(default_factory=dict)


def look_up(what: str, name: str, among: Mapping[str, T | None], at: Place) -> T | None:
    if name not in among:
        at.error(f"unknown {what} '{name}'{suggest(name, among)}")
    return among.get(name)
