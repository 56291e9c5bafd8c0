"""Take a plan through the real engine, in memory, with a script in place of the world.

Nothing here can reach a tool, a person or the database's runs: the journal is never committed,
and the only effects are this module's.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol, TypeVar

import msgspec

from harness.access import principals
from harness.calls.context import Attempt, Context, Effects
from harness.dsl import plan
from harness.engine.progress import Outlook, Progress
from harness.engine.winding_up import withdraw_questions
from harness.errors import ErrorType, Failure
from harness.journal.addresses import unit_of
from harness.journal.events import Entry, Kind
from harness.journal.journal import Journal
from harness.journal.writes import Identity
from harness.models import connections, ids
from harness.models.runs import NEEDS_OPERATOR, Mode
from harness.net.cipher import KEY_BYTES, Cipher
from harness.privacy.known import marked
from harness.replay.recordings import Decision, Halt, History, Recording
from harness.tools import door
from harness.values import Json

T = TypeVar("T")
R = TypeVar("R")

AT_ONCE = 8
AskModel = Callable[[plan.Model, Json, Attempt], Json]


class Diverged(Failure):
    """The script has no answer, so nothing can be known of what would follow."""

    def __init__(self, message: str) -> None:
        super().__init__(ErrorType.DIVERGED, message)


class Script(Protocol):
    start: Recording  # who asks for what; the rest of it is the script's own business

    def tool(self, tool: plan.Tool, given: Json, address: str) -> Json: ...

    def model(self, context: Context, model: plan.Model, attempt: Attempt) -> Json:
        """The reply, or None to have the model asked."""

    def decision(self, address: str, tool: str, given: Json) -> Decision | None: ...

    def raised(self, address: str) -> dict[str, Json] | None: ...

    def halt(self, agent: plan.Plan) -> Halt | None: ...

    def opened_with(self, address: str) -> list[Json]: ...

    def child(self, address: str, agent: plan.Plan, given: Json) -> "Script": ...


@dataclass
class Rehearsed:
    history: History
    diverged: bool


class _Scratch(Journal):
    def __init__(self, identity: Identity) -> None:
        super().__init__(identity, Cipher(os.urandom(KEY_BYTES)), b"")
        self.entries: list[Entry] = []

    @property
    def uncommitted(self) -> int:
        return 0

    def append(self, entry: Entry) -> None:
        entry.at = entry.at or self.entries[-1].at
        self.entries.append(entry)
        self.state.apply(entry)


def rehearse(agent: plan.Plan, script: Script, ask_model: AskModel) -> Rehearsed:
    rehearsal = _Rehearsal(agent, script, ask_model, script.start.terms)
    rehearsal.play()
    return Rehearsed(rehearsal.history, rehearsal.divergence is not None)


def several(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """In order. Some at once, since each may wait on a model."""

    def borrowing(item: T) -> R:
        with connections.borrowed():
            return work(item)

    with ThreadPoolExecutor(AT_ONCE) as pool:
        yield from pool.map(borrowing, items)


class _Rehearsal:
    def __init__(
        self,
        agent: plan.Plan,
        script: Script,
        ask_model: AskModel,
        terms: dict[str, Json],
        parent: Identity | None = None,
    ) -> None:
        start = script.start
        self.agent, self.script, self.ask_model = agent, script, ask_model
        self.now = start.started_at  # its clock moves only to skip a wait
        self.divergence: tuple[str, str] | None = None
        self._children: dict[str, Context] = {}
        self._asked = 0
        # The recorded run's own id, so that a template that reads it gives what it gave then.
        who = start.run_id, start.trace_id, agent.name
        identity = Identity(
            *who, 0, Mode.REPLAY, start.tenant, start.principal, b"", ids.moment(self.now)
        )
        identity.parent = parent.id if parent else None
        journal = self.journal = _Scratch(identity)
        self.history = History(*who, start.tenant, start.principal, journal.entries)
        self._accept(dict(terms))
        effects = Effects(
            self._tool,
            self._model,
            self,
            text=lambda *_: None,
            clock=lambda: self.now,
            guarded=False,
            opened_with=script.opened_with,
        )
        self.context = Context(journal, agent, effects)
        self.progress = Progress(self.context)

    def _accept(self, terms: dict[str, Json]) -> None:
        known = self.journal.state.known
        # All that the recorded run ever learnt, so its placeholders mean what they meant then.
        known.recall(self.script.start.known)
        known.unrecorded += self.script.start.known
        known.take_in(terms.pop("known", ()))
        given = self.agent.input.with_defaults(terms.pop("input"))
        payload = marked("input", given, self.agent.input_marks)
        payload["marks"] = [*payload.get("marks", ()), *terms.pop("marks", ())]
        self.journal.record(Entry(Kind.RUN_ACCEPTED, payload=payload | terms, at=self.now))

    def play(self) -> None:
        if refusal := self._refusal():
            return self._end(refusal.type, None, refusal.message)
        halt, state = self.script.halt(self.agent), self.context.state
        while self.divergence is None:
            self.context.now = self.now
            if halt and self._asked >= halt.after and not (state.halt or state.end):
                error = msgspec.to_builtins(halt.error)
                self.context.record(Kind.RUN_HALTED, status=halt.status, error=error)
                withdraw_questions(self.context)
            asked_before = len(state.questions) + len(state.calls)
            outlook = self.progress.advance()
            self._asked += len(state.questions) + len(state.calls) - asked_before
            if outlook.done:
                return None
            self._answer(outlook, about_to_halt=bool(halt and self._asked >= halt.after))
        if not state.end:
            self._end(ErrorType.DIVERGED, unit_of(self.divergence[0]).step, self.divergence[1])
        return None

    def _refusal(self) -> Failure | None:
        """Why such a request would not be accepted now."""
        accepted, needed = self.context.state.accepted, self.agent.permissions
        if fault := self.agent.input.fault(accepted["input"]):
            return Failure(ErrorType.VALIDATION_ERROR, f"the input would be refused: {fault[1]}")
        if needed and (caller := principals.named(self.journal.identity.principal)):
            narrowed = accepted.get("permissions")
            if missing := door.missing_permissions(self.agent, needed, caller.roles, narrowed):
                message = f"the request would be refused: {caller.name} lacks {', '.join(missing)}"
                return Failure(ErrorType.PERMISSION_DENIED, message)
        return None

    def _end(self, kind: ErrorType, step: str | None, message: str) -> None:
        message = self.context.state.known.mask_text(message)
        error = {"type": kind.value, "step": step or None, "message": message}
        self.context.record(Kind.RUN_ENDED, status="failed", error=error)

    def _answer(self, outlook: Outlook, about_to_halt: bool) -> None:
        context = self.context
        jobs, context.jobs = context.jobs, []
        if not jobs and about_to_halt and not (context.state.halt or context.state.end):
            return
        news = [job.perform() for job in jobs] or self._from_people()
        for entry in news:
            entry.at = self.now
            context.in_flight.discard(entry.address)
            self.journal.record(entry)
            self.progress.wake(unit_of(entry.address))
        if news or outlook.more:
            return
        stuck = next((x.reason for x in outlook.waits if x.reason in NEEDS_OPERATOR), None)
        if stuck or outlook.timer is None:
            held = (address for address, call in context.state.calls.items() if call.held)
            where = next(iter(context.state.stopped), None) or next(held, "")
            self.divergence = where, f"it would wait for an operator here ({stuck})"
        else:
            self.now = max(self.now + 1, outlook.timer)

    def _from_people(self) -> list[Entry]:
        """A question that nobody answered then is taken as approved, to see what would follow."""
        state, news = self.context.state, []
        waiting = {at: x for at, x in state.questions.items() if x.status == "pending"}
        asking = (x for x in self.journal.entries if x.kind == Kind.APPROVAL_ASKED)
        tools = {entry.address: entry.target for entry in asking} if waiting else {}
        for address, asked in waiting.items():
            said = self.script.decision(address, tools[address], asked.input)
            payload = {"id": asked.id, "status": "approved", "assumed": True}
            if said:
                payload = {"id": asked.id, "status": said.status, "comment": said.comment}
            actor = said.by if said else "system:replay"
            news.append(Entry(Kind.APPROVAL_DECIDED, address, payload, actor=actor))
        for address in state.stopped:
            if more := self.script.raised(address):
                news.append(Entry(Kind.LIMIT_RAISED, address, more))
        return news

    def _tool(self, tool: plan.Tool, given: Json, attempt: Attempt) -> Json:
        try:
            output = self.script.tool(tool, given, attempt.address)
        except Diverged as why:
            raise self._diverge(attempt, why) from None
        try:
            door.checked_output(tool, output)
        except Failure as misfit:  # a recording holds only the fields that were wanted then
            raise self._diverge(attempt, Diverged(f"recorded, {misfit.message}")) from None
        return output

    def _model(self, model: plan.Model, prompt: Json, attempt: Attempt) -> Json:
        try:
            if (reply := self.script.model(self.context, model, attempt)) is None:
                attempt.usage["asked"] = True
                return self.ask_model(model, prompt, attempt)
        except Diverged as why:
            raise self._diverge(attempt, why) from None
        return reply

    def _diverge(self, attempt: Attempt, why: Diverged) -> Diverged:
        self.divergence = self.divergence or (attempt.address, why.message)
        return why

    # As the run's `Children`: a sub-agent is rehearsed whole, as soon as it is started.

    def start(
        self, parent: Identity, run_id: str, agent: plan.Plan, given: Json, terms: dict[str, Json]
    ) -> None:
        address = next(at for at, call in self.context.state.calls.items() if call.key == run_id)
        script = self.script.child(address, agent, given)
        child = _Rehearsal(agent, script, self.ask_model, terms | {"input": given}, parent)
        child.play()
        self._children[run_id], self.history.children[address] = child.context, child.history
        if child.divergence:
            self.divergence = self.divergence or (address, f"{agent.name}: {child.divergence[1]}")

    def look(self, run_id: str) -> tuple[str, dict[str, Json] | None, dict[str, Json]]:
        state = self._children[run_id].state
        assert state.end
        return state.end["status"], state.end, {"ms": 0, "tokens": state.tokens, "cost": state.cost}

    def cancel(self, run_id: str) -> None:
        pass  # it has ended already
