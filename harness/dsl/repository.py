"""Compile a whole config repository, from a folder or from the files of a commit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.dsl import config, loader, plan, sections
from harness.dsl.catalog import Catalog, look_up, recheck_tool
from harness.dsl.compile_agent import compile_agent
from harness.dsl.compile_tool import compile_model, compile_tool
from harness.dsl.problems import Document, Place, Problem
from harness.errors import Invalid
from harness.values import Json

_CONFIG_FILE = re.compile(r"(bizbuddy|(agents|tools)/([^./][^/]*/)*[^./][^/]*)\.(?i:ya?ml)")


@dataclass(frozen=True)
class Repository:
    """If it has problems it has no plans: half of a commit must never take traffic."""

    agents: Mapping[str, plan.Plan]
    tools: Mapping[str, plan.Tool]
    problems: list[Problem]
    texts: Mapping[str, str] = field(default_factory=dict)
    models: Mapping[str, plan.Model] = field(default_factory=dict)
    egress: config.Egress = field(default_factory=config.Egress)

    def files_of(self, tool: plan.Tool) -> dict[str, str]:
        """What it takes to compile this tool alone."""
        recheck = tool.question and tool.question.recheck
        needed = [tool, *([self.tools[recheck.config.tool]] if recheck else [])]
        return {each.file: self.texts[each.file] for each in needed}


def is_config_file(path: str) -> bool:
    return _CONFIG_FILE.fullmatch(path) is not None


def read_folder(folder: Path) -> dict[str, bytes]:
    found = [*folder.glob("bizbuddy.*"), *folder.glob("agents/**/*"), *folder.glob("tools/**/*")]
    files = {}
    for path in found:
        if is_config_file(name := path.relative_to(folder).as_posix()) and path.is_file():
            with path.open("rb") as file:
                files[name] = file.read(loader.MAX_BYTES + 1)
    if not files:
        raise Invalid(
            f"{folder} has no bizbuddy.yaml, agents/ or tools/; make one with `bizbuddy init`"
        )
    return files


def compile_files(files: Mapping[str, bytes]) -> Repository:
    documents = {name: loader.load(name, files[name]) for name in sorted(files)}
    catalog = _catalog(documents)
    for name, document in documents.items():
        if name.startswith("agents/"):
            _register(catalog.agent_files, "agent", document, document)
    agents = {name: catalog.agent(name) for name in catalog.agent_files}
    problems = sorted({problem for document in documents.values() for problem in document.problems})
    if problems:
        return Repository({}, {}, problems)
    return Repository(
        {name: agent for name, agent in agents.items() if agent},
        {name: tool for name, tool in catalog.tools.items() if tool},
        [],
        {name: document.text for name, document in documents.items()},
        {name: model for name, model in catalog.models.items() if model},
        catalog.project.egress,
    )


def _catalog(documents: dict[str, Document]) -> Catalog:
    catalog = Catalog(config.Project(), documents=documents, compile=compile_agent)
    for name, document in documents.items():
        if name.startswith("tools/"):
            tool = None if document.value is None else compile_tool(document)
            _register(catalog.tools, "tool", document, tool)
        elif "/" in name:
            continue
        elif catalog.settings:
            Place(document).error(f"{catalog.settings.file} is here too; keep one of them")
        else:
            _read_settings(catalog, document)
    for tool in catalog.tools.values():
        if tool and tool.question and tool.question.recheck:
            recheck_tool(tool.question.recheck, catalog)
    return catalog


def _read_settings(catalog: Catalog, document: Document) -> None:
    catalog.settings, at = document, Place(document)
    if [problem.message for problem in document.problems] == [loader.EMPTY]:
        document.problems.clear()  # nothing has to be set
    source, keys = document.value, config.Project.model_fields.keys()
    if source is None or not sections.check_top_level(source, keys, at):
        return
    source = {key: value for key, value in source.items() if key in keys and value is not None}
    models = source.pop("models") if isinstance(source.get("models"), dict) else {}
    catalog.project = sections.read(config.Project, source, at) or catalog.project
    for name, entry in models.items():
        if isinstance(entry, dict) and isinstance(entry.get("fallback"), str):
            look_up(
                "model",
                entry["fallback"],
                {k: x for k, x in models.items() if k != name},
                at / "models" / name / "fallback",
            )
        model = sections.read(config.Model, entry, at / "models" / name)
        catalog.models[name] = compile_model(name, model, at / "models" / name) if model else None


def _register(known: dict[str, Json], what: str, document: Document, compiled: object) -> None:
    try:
        name = str(document.value[what]["name"])
    except (KeyError, TypeError):
        name = Path(document.file).stem
    if name in known:
        (Place(document) / what / "name").error(f"another file already defines the {what} '{name}'")
    known[name] = compiled
