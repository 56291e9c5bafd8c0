"""What a step can see and do."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from harness.dsl import plan
from harness.dsl.config import Egress
from harness.dsl.expressions import Evaluate, Scope
from harness.dsl.templates import ON_PERSONAL_TEXT, ON_PIECE
from harness.journal.events import Entry, Kind
from harness.journal.journal import Journal
from harness.models.ids import moment
from harness.net.secrets import VARIABLES
from harness.privacy.known import Known
from harness.threads import now_ms
from harness.values import Json

CALLING = "calling"


class Pending(Exception):
    """The step has no result yet. It is entered again on news at its address, or at `until`."""

    def __init__(self, reason: str, until: int | None = None) -> None:
        self.reason, self.until = reason, until


class Job(NamedTuple):
    """A call to make once its start is committed. It may run on any thread."""

    address: str
    perform: Callable[[], Entry]


@dataclass(slots=True)
class Attempt:
    """What an effect is told about the attempt that it makes."""

    run: dict[str, Json]
    trace_id: str
    rules: Egress
    deadline: float
    key: str | None = None
    usage: dict[str, Json] = field(default_factory=dict)  # the effect adds to it


ToolEffect: TypeAlias = Callable[[plan.Tool, Json, Attempt], Json]
ModelEffect: TypeAlias = Callable[[plan.Model, Json, Attempt], Json]


@dataclass(frozen=True)
class Effects:
    """How a run touches the world. A fake or a replay swaps these, and nothing else."""

    tool: ToolEffect
    model: ModelEffect
    clock: Callable[[], int] = now_ms


class Context:
    def __init__(self, journal: Journal, plan: plan.Plan, effects: Effects) -> None:
        self.journal, self.plan, self.effects = journal, plan, effects
        self.state, self.identity = journal.state, journal.identity
        self.now = effects.clock()
        self.in_flight: set[str] = set()
        self.jobs: list[Job] = []
        accepted = self.state.accepted
        self.run: dict[str, Json] = {
            "id": self.identity.id,
            "tenant": self.identity.tenant or None,
            "principal": self.identity.principal,
            "subject": accepted.get("subject"),
            "started_at": moment(self.state.started_at),
        }
        self.scope: Scope = {
            "input": accepted["input"],
            "steps": self.state.steps,
            "run": self.run,
            "var": VARIABLES,
            ON_PERSONAL_TEXT: _learner(self.state.known),
        }

    def record(self, kind: Kind, address: str = "", target: str = "", /, **payload: Json) -> None:
        self.journal.record(Entry(kind, address, payload, target, at=self.now))

    def tool_scope(self, tool_input: Json) -> Scope:
        return {"input": tool_input, "run": self.run}

    @property
    def deadline(self) -> int | None:
        """When the run times out, if nobody is asked before. Winding up has no deadline."""
        limit, state = self.plan.config.timeout, self.state
        if limit is None or state.halt or state.end or state.waits_for_people:
            return None
        return self.now + int(limit * 1000) - state.active_ms(self.now)


def _learner(known: Known) -> Callable[[str, Evaluate, Scope], None]:
    """Once personal data is inside text, no mark can find it, so the run must remember how."""
    return lambda text, make, scope: known.pair(text, make({**scope, ON_PIECE: known.mask}))
