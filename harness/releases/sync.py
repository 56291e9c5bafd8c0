"""Record what a branch's tip proposes: a pending change for each agent that differs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from django.db import transaction

from harness import cache as controls
from harness.dsl.plan import Plan
from harness.dsl.problems import Problem
from harness.dsl.repository import compile_files
from harness.errors import Invalid
from harness.journal import actions
from harness.models import Agent, Change
from harness.releases.git import Branch, Commit
from harness.versions import plans


@dataclass
class Synced:
    commit: str
    problems: list[Problem] = field(default_factory=list)
    new: list[Change] = field(default_factory=list)
    pending: list[Change] = field(default_factory=list)  # the new ones, and those from before


def sync(branch: Branch, *, by: str) -> Synced:
    files = branch.files()
    if not files:
        raise Invalid("The commit has no bizbuddy.yaml, agents/ or tools/.")
    repository, synced = compile_files(files), Synced(branch.tip)
    if repository.problems:
        synced.problems = repository.problems
        _record_broken(branch.tip_commit(), repository.problems, by)
        return synced
    history = cache(branch.commits_since)
    for plan in repository.agents.values():
        _propose(plan, branch, history, synced, by)
    Change.objects.filter(status="pending").exclude(agent__in=repository.agents).update(
        status="superseded"
    )
    controls.forget_all()
    return synced


def _record_broken(commit: Commit, problems: list[Problem], by: str) -> None:
    with transaction.atomic():
        if not Change.objects.filter(status=Change.Status.BROKEN, commit=commit.hash).exists():
            change = _change(
                [commit], status=Change.Status.BROKEN, errors=[str(p) for p in problems]
            )
            actions.record("change_broken", by, target=str(change.pk), commit=commit.hash)


def _propose(
    plan: Plan,
    branch: Branch,
    history: Callable[[str | None], list[Commit]],
    synced: Synced,
    by: str,
) -> None:
    changes = (
        Change.objects.filter(agent=plan.name).select_related("version").defer("version__files")
    )
    latest = changes.exclude(status=Change.Status.SUPERSEDED).order_by("-pk").first()
    if latest and latest.version and latest.version.digest == plan.digest:
        synced.pending += [latest] if latest.status == Change.Status.PENDING else []
        return
    agent, _ = Agent.objects.get_or_create(
        name=plan.name, defaults={"description": plan.config.description}
    )
    live = agent.stable
    paths = {*plan.files, *(live.version.files if live and live.version else ())}
    commits = _touching(paths, history(live.commit if live else None)) or [branch.tip_commit()]
    with transaction.atomic():
        # Also a lock: a second sync waits here, then finds this one's change.
        Agent.objects.filter(pk=agent.pk).update(name=agent.pk)
        version = plans.freeze(plan)
        pending = changes.filter(status=Change.Status.PENDING)
        if same := pending.filter(version=version).first():
            synced.pending.append(same)
            return
        pending.update(status=Change.Status.SUPERSEDED)
        if live and live.version_id == version.pk:
            return  # the branch is back at what is released
        change = _change(commits, status=Change.Status.PENDING, agent=plan.name, version=version)
        actions.record(
            "change_proposed",
            by,
            target=str(change.pk),
            agent=plan.name,
            commit=change.commit,
            version=version.label,
            digest=version.digest,
        )
    synced.new.append(change)
    synced.pending.append(change)


def _touching(paths: set[str], history: list[Commit]) -> list[Commit]:
    """Renames are followed, or moving a file would hide who wrote it."""
    found = []
    for commit in history:
        if touched := paths & commit.touched.keys():
            found.append(commit)
            paths |= {commit.touched[path] for path in touched}
    return found


def _change(commits: list[Commit], **fields: object) -> Change:
    newest = commits[0]
    return Change.objects.create(
        commit=newest.hash,
        subject=newest.subject,
        author=newest.author,
        author_email=newest.email,
        commits=[commit.summary() for commit in commits],
        **fields,
    )
