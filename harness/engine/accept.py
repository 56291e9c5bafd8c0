"""Accept a request as a run, and wait for it on the caller's behalf."""

import secrets
import time

from harness import values
from harness.access import visibility
from harness.access.principals import May, Principal
from harness.calls.context import Context
from harness.engine import answers, capacity, channel, doorbell, outcomes, turns, worker
from harness.engine.outcomes import Outcome
from harness.engine.requests import Request
from harness.errors import Denied, ErrorType, Failure, Invalid, Refusal
from harness.journal import events
from harness.journal.events import Entry, Kind
from harness.journal.journal import Duplicate, Journal, new_key
from harness.journal.writes import Identity, Projection
from harness.models import Run, connections, ids
from harness.models.runs import Mode
from harness.net import egress, http
from harness.net.keys import keyring
from harness.privacy.known import marked
from harness.threads import now_ms
from harness.tools import door
from harness.versions import routing
from harness.versions.plans import Compiled

POLITE_DEFAULT = {"message": "This service is paused for now. Please try again later."}


def invoke(caller: Principal, agent: str, request: Request, wait: float = 0) -> Outcome:
    """Returns once the run has ended or begun to wait, or after `wait` seconds."""
    caller.require(May.INVOKE)
    try:
        version = routing.choose(agent, request.particulars.get("session"))
        needed = version.plan.permissions
        if missing := door.missing_permissions(
            version.plan, needed, caller.roles, request.particulars.get("permissions")
        ):
            raise Denied(f"To invoke {agent}, an account needs {', '.join(missing)}.")
        journal = prepare(caller, version, request)
        if routing.open_circuit(agent):
            return _turn_away(journal, version)
        return start(journal, wait)
    except (Duplicate, Refusal) as error:
        # A repeat gets its run even if, by now, the request would be refused.
        earlier = _earlier_run(caller, agent, request)
        if earlier is None or isinstance(error, Denied):
            raise
        return _await_news(earlier, wait, unless_waiting=True)


def prepare(
    caller: Principal, version: Compiled, request: Request, mode: Mode = Mode.LIVE
) -> Journal:
    """A new run's journal, holding its first event. Nothing is stored yet."""
    plan, now = version.plan, now_ms()
    given = plan.input.with_defaults(request.input)
    if fault := plan.input.fault(given):
        raise Invalid(f"The input is not valid: {fault[1]}.", f"input.{fault[0]}".rstrip("."))
    if url := request.particulars.get("callback_url"):
        _check_callback(url, version)
    run_id = ids.new_id()
    cipher, wrapped = new_key(run_id)
    identity = Identity(
        run_id,
        request.trace_id or secrets.token_hex(16),
        plan.name,
        version.id,
        mode.value,
        caller.tenant,
        caller.name,
        wrapped,
        ids.moment(now),
    )
    if request.idempotency_key:
        identity.idempotency, identity.request_digest = _digests(caller, plan.name, request)
    head = events.first_link(run_id, plan.name, version.digest, caller.tenant, caller.name)
    journal = Journal(identity, cipher, head)
    payload = marked("input", given, plan.input_marks) | request.particulars
    subject = door.subject_digest(payload["subject"]) if "subject" in payload else ""
    journal.record(
        Entry(Kind.RUN_ACCEPTED, "", payload, actor=caller.name, subject=subject, at=now)
    )
    identity.turn_value = _turn(journal, version)
    return journal


def _check_callback(url: str, version: Compiled) -> None:
    """Now, while the caller can still be told. It is checked again when it is sent."""
    try:
        egress.addresses(http.split(url)[0], version.plan.egress, False, time.time() + 5)
    except Failure as failure:
        raise Invalid(f"callback_url: {failure.message}.", "callback_url") from None


def start(journal: Journal, wait: float) -> Outcome:
    run, here = journal.identity, worker.local()
    if wait <= 0:
        return _enqueue(journal)
    with channel.Watch(run.id) as watch:
        if here and here.has_room_for(run.agent):
            here.start_here(journal)
        else:
            _enqueue(journal)
        outcome = watch.wait(wait)
    return outcome or _as_stored(run.id, Outcome(run, Projection("running"), {}))


def await_run(
    viewer: Principal, run_id: str, wait: float = 0, *, unless_waiting: bool = False
) -> Outcome:
    """A run that is waiting already is waited for until it moves, unless `unless_waiting`."""
    with connections.borrowed():
        run = visibility.run(viewer, run_id)
    return _await_news(run, wait, unless_waiting=unless_waiting)


def _await_news(run: Run, wait: float, *, unless_waiting: bool = False) -> Outcome:
    with channel.Watch(run.id) as watch:
        outcome = _as_stored(run.id)
        waiting = outcome.now.status == "waiting"
        if outcome.ended or wait <= 0 or (waiting and unless_waiting):
            return outcome
        return watch.wait(wait, outcome.now.seq if waiting else -1) or _as_stored(run.id, outcome)


def _as_stored(run_id: str, last_known: Outcome | None = None) -> Outcome:
    try:
        with connections.borrowed():
            return outcomes.of([Run.objects.get(pk=run_id)])[0]
    except connections.OUTAGE:
        if last_known is None:
            raise
        return last_known  # the run was accepted, and an error would invite a second one


def _turn_away(journal: Journal, version: Compiled) -> Outcome:
    """The run ends in the commit that accepts it. Not even on_failure may call a tool."""
    context, kind = Context(journal, version.plan, worker.LIVE), ErrorType.CIRCUIT_OPEN.value
    error = {"type": kind, "step": None, "message": "an operator has paused this agent"}
    end = answers.failure(context, {"status": "failed", "error": error})
    answers.end(context, {"output": POLITE_DEFAULT} | end)
    ended = Projection("failed", ended_at=ids.moment(context.now), error_type=kind, latency_ms=0)
    journal.commit(ended)
    return Outcome(journal.identity, ended, journal.state.end or {})


def _enqueue(journal: Journal) -> Outcome:
    run = journal.identity
    capacity.admit(run.agent)
    queued = Projection("queued", wake_at=run.created_at, turn=run.turn_value)
    journal.commit(queued)
    doorbell.ring(run.id)
    return Outcome(run, queued, {})


def _turn(journal: Journal, version: Compiled) -> bytes | None:
    if version.plan.turn is None:
        return None
    try:
        value = version.plan.turn.render(Context(journal, version.plan, worker.LIVE).scope)
    except Failure as failure:
        raise Invalid(f"one_at_a_time: {failure.message}", "input") from None
    return turns.digest(version.plan.name, journal.identity.tenant, value)


def _digests(caller: Principal, agent: str, request: Request) -> tuple[bytes, bytes]:
    if tick := request.particulars.get("tick"):  # one run, whoever it is as and whatever its input
        return (keyring().digest("tick", values.encode([agent, tick])),) * 2
    key = values.encode([caller.tenant, caller.name, agent, request.idempotency_key])
    asked = values.canonical([request.input, request.particulars])
    return keyring().digest("idempotency", key), keyring().digest("request", asked)


def _earlier_run(caller: Principal, agent: str, request: Request) -> Run | None:
    if not request.idempotency_key:
        return None
    key, asked = _digests(caller, agent, request)
    with connections.borrowed():
        run = Run.objects.filter(idempotency=key).first()
    if run and run.request_digest != asked:
        raise Invalid(
            "This Idempotency-Key was already used with a different input.", "Idempotency-Key"
        )
    return run
