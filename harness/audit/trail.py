"""A run's journal as a person may see it."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from django.utils.translation import gettext as _

from harness.access import visibility
from harness.access.principals import May, Principal
from harness.audit import patrol
from harness.errors import Denied, Invalid
from harness.journal import actions, events, reader
from harness.journal.addresses import unit_of
from harness.journal.events import Entry, Kind, Stored
from harness.journal.state import RunState
from harness.models import Run, ids
from harness.privacy.known import Known
from harness.values import Json
from harness.versions import plans

_INTERNAL = ("marks", "known", "kept", "for_parent")
# What the engine wrote itself, where a customer named "Pending" must not mask a status.
_STRUCTURAL = (
    "status",
    "reason",
    "layer",
    "call",
    "id",
    "approvers",
    "because",
    "forget",
    "reopen",
    "send_again",
    "run_id",
    "limit",
    "reserved",
    "estimate",
    "keep_approvals",
    "to",
    "deadline",
    "until",
    "expires_at",
    "retry_at",
)
_STATUSES = {
    Kind.CALL_FAILED: "FAILED",
    Kind.STEP_FAILED: "FAILED",
    Kind.CALL_REFUSED: "FAILED",
    Kind.LIMIT_REACHED: "FAILED",
    Kind.RUN_HALTED: "FAILED",
    Kind.OPERATOR_ASKED: "FAILED",
    Kind.STEP_SKIPPED: "SKIPPED",
    Kind.CALL_SUCCEEDED: "SUCCESS",
    Kind.CALL_SETTLED: "SUCCESS",
    Kind.STEP_COMPLETED: "SUCCESS",
    Kind.TURN_TAKEN: "SUCCESS",
    Kind.APPROVAL_VOTED: "SUCCESS",
}


@dataclass
class Trail:
    run: Run
    entries: list[Entry]  # masked, unless it was revealed
    state: RunState  # a fold of those entries
    known: Known
    first_break: int | None  # the first event at which the hash chain fails


def read(run: Run) -> Trail:
    trail = of(run, reader.stored([run.id])[run.id])
    patrol.note(run, trail.first_break)
    return trail


def read_many(runs: Sequence[Run]) -> list[Trail]:
    rows = reader.stored([run.id for run in runs])
    return [of(run, rows[run.id]) for run in runs]


def reveal(viewer: Principal, run: Run, reason: str) -> Trail:
    if not may_reveal(viewer, run):
        raise Denied(_("Only an auditor, or an approver with a decision to make, can reveal this."))
    if not 0 < len(reason := reason.strip()) <= 500 or "\0" in reason:
        raise Invalid(_("Say why you need to see it, in up to 500 characters."), "reason")
    trail = of(run, reader.stored([run.id])[run.id], reveal=True)
    reason = trail.known.mask_text(reason)
    actions.record(
        "revealed", viewer.name, target=run.id, agent=run.agent, tenant=run.tenant, reason=reason
    )
    return trail


def may_reveal(viewer: Principal, run: Run) -> bool:
    """An auditor may, and so may an approver while a decision of theirs is waiting."""
    deciding = visibility.decidable(viewer).filter(run=run, status="pending")
    return viewer.may(May.AUDIT) or deciding.exists()


def of(run: Run, rows: list[Stored], *, upto: int | None = None, reveal: bool = False) -> Trail:
    """Of a journal that was tampered with, it shows the events before the break."""
    first_break = reader.first_break(run, plans.compiled(run.version_id).digest, rows)
    sound = run.seq if first_break is None else first_break - 1
    cipher, known = reader.cipher_of(run), Known(run.trace_id)
    entries = [events.unseal(row, cipher) for row in rows[:sound]]
    # All of them first: a name that a later step learns is masked in the earlier ones too.
    for entry in entries:
        known.recall(entry.payload.get("known", ()))
    shown = [
        msgspec.structs.replace(e, payload=present(e.payload, known, reveal))
        for e in entries[:upto]
    ]
    return Trail(run, shown, reader.fold(run.trace_id, shown), known, first_break)


def present(payload: dict[str, Json], known: Known, reveal: bool = False) -> dict[str, Json]:
    marked = payload if reveal else known.learn(payload, payload.get("marks", ()))
    change = known.restore if reveal else known.mask
    return {
        name: value if name in _STRUCTURAL else change(value)
        for name, value in marked.items()
        if name not in _INTERNAL
    }


def status_of(entry: Entry) -> str:
    if entry.kind in (Kind.RUN_ENDED, Kind.APPROVAL_DECIDED):
        return "SUCCESS" if entry.payload["status"] in ("completed", "approved") else "FAILED"
    return _STATUSES.get(Kind(entry.kind), "STARTED")


def as_json(run: Run, entry: Entry) -> dict[str, Json]:
    return {
        "id": f"{run.id}.{entry.seq}",
        "seq": entry.seq,
        "at": ids.moment(entry.at),
        "kind": entry.kind,
        "status": status_of(entry),
        "step": unit_of(entry.address).step or None,
        "address": entry.address or None,
        "target": entry.target or None,
        "actor": entry.actor or None,
        "usage": entry.usage,
        "payload": entry.payload,
    }
