"""Where a run stands, as its caller and the API see it."""

from collections.abc import Sequence

from msgspec import Struct

from harness.journal import events, masking, reader
from harness.journal.events import Kind
from harness.journal.writes import Identity, Projection
from harness.models import Run
from harness.models.runs import REHEARSED, UNFINISHED
from harness.values import Json
from harness.versions import plans


class Outcome(Struct):
    run: Run | Identity
    now: Run | Projection
    end: dict[str, Json]

    @property
    def ended(self) -> bool:
        return self.now.status not in UNFINISHED

    @property
    def is_news(self) -> bool:
        """Is this worth answering a caller who waits?"""
        return self.now.status not in ("queued", "running")

    def present(self, viewer: str = "") -> dict[str, Json]:
        """Fields that `pii` keeps are clear only for the run's own caller."""
        run, end = self.run, self.end
        output = end.get("output")
        output = (
            end.get("kept", output)
            if viewer == run.principal and run.mode not in REHEARSED
            else masking.afresh(run.trace_id, output)[0]
        )
        return {
            "run_id": run.id,
            "trace_id": run.trace_id,
            "agent": run.agent,
            "version": getattr(run, "version_label", None) or plans.label(run.version_id),
            "status": self.now.status,
            "output": output,
            "error": end.get("error"),
            "degraded": self.now.degraded,
            "mode": run.mode,
            "reason": self.now.reason or None,
            "parent": run.parent,
            "created_at": run.created_at,
            "ended_at": self.now.ended_at,
        }


def of(runs: Sequence[Run]) -> list[Outcome]:
    ended = [run.id for run in runs if run.status not in UNFINISHED and run.key]
    ends = reader.stored(ended, kind=Kind.RUN_ENDED) if ended else {}
    return [
        Outcome(run, run, events.unseal(rows[-1], reader.cipher_of(run)).payload)
        if (rows := ends.get(run.id))
        else Outcome(run, run, {})
        for run in runs
    ]
