"""A run's journal as a person may see it."""

from dataclasses import dataclass

import msgspec

from harness.access import visibility
from harness.access.principals import May, Principal
from harness.errors import Denied, Invalid
from harness.journal import actions, reader
from harness.journal.addresses import unit_of
from harness.journal.events import Entry, Kind
from harness.journal.state import RunState
from harness.models import Run, ids
from harness.privacy.known import Known
from harness.values import Json

_INTERNAL = ("marks", "known", "kept")
# What the engine wrote itself, where a customer named "Pending" must not mask a status.
_STRUCTURAL = (
    "status",
    "reason",
    "layer",
    "call",
    "id",
    "approvers",
    "because",
    "deadline",
    "until",
    "expires_at",
    "retry_at",
)
_STATUSES = {
    Kind.CALL_FAILED: "FAILED",
    Kind.STEP_FAILED: "FAILED",
    Kind.RUN_HALTED: "FAILED",
    Kind.OPERATOR_ASKED: "FAILED",
    Kind.STEP_SKIPPED: "SKIPPED",
    Kind.CALL_SUCCEEDED: "SUCCESS",
    Kind.CALL_SETTLED: "SUCCESS",
    Kind.STEP_COMPLETED: "SUCCESS",
    Kind.TURN_TAKEN: "SUCCESS",
}


@dataclass
class Trail:
    run: Run
    entries: list[Entry]  # masked, unless it was revealed
    state: RunState  # a fold of those entries
    has_personal_data: bool


def read(run: Run) -> Trail:
    return _trail(run, reveal=False)


def reveal(viewer: Principal, run: Run, reason: str) -> Trail:
    """For an auditor, or for an approver while a decision of theirs is waiting."""
    deciding = visibility.decidable(viewer).filter(run=run, status="pending")
    if not (viewer.may(May.AUDIT) or deciding.exists()):
        raise Denied("Only an auditor, or an approver with a decision to make, can reveal this.")
    if not 0 < len(reason := reason.strip()) <= 500:
        raise Invalid("Say why you need to see it, in up to 500 characters.", "reason")
    trail = _trail(run, reveal=True)
    known = reader.fold(run.trace_id, reader.entries(run)).known
    actions.record(
        "revealed",
        viewer.name,
        target=run.id,
        agent=run.agent,
        tenant=run.tenant,
        reason=known.mask_text(reason),
    )
    return trail


def _trail(run: Run, *, reveal: bool) -> Trail:
    entries, known = reader.entries(run), Known(run.trace_id)
    # All of them first: a name that a later step learns is masked in the earlier ones too.
    for entry in entries:
        known.recall(entry.payload.get("known", ()))
    shown = [msgspec.structs.replace(e, payload=present(e.payload, known, reveal)) for e in entries]
    return Trail(
        run, shown, reader.fold(run.trace_id, shown), any("known" in e.payload for e in entries)
    )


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
