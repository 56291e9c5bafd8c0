"""How two goes at one request differ: in their ending, their writes and their approvals."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from harness import values
from harness.engine.winding_up import COMPENSATE
from harness.errors import ErrorType
from harness.journal.addresses import unit_of
from harness.replay.recordings import Call, Decision, Recording, Result
from harness.values import Json

T = TypeVar("T")

KINDS = (
    "approval_dropped",
    "approval_added",
    "write_added",
    "write_dropped",
    "write_changed",
    "ending",
    "diverged",
)


class Difference(NamedTuple):
    """Only addresses: values are compared in the clear, and shown from the masked recordings."""

    kind: str
    before: str | None = None
    after: str | None = None


def calls(run: Recording) -> dict[str, Call]:
    return {path + at: x for path, each in run.family() for at, x in each.calls.items()}


def decisions(run: Recording) -> dict[str, Decision]:
    return {path + at: x for path, each in run.family() for at, x in each.decisions.items()}


def results(run: Recording) -> dict[str, Result]:
    return {path + at: x for path, each in run.family() for at, x in each.results.items()}


def writes(run: Recording) -> dict[str, Call]:
    return {
        address: call
        for address, call in calls(run).items()
        if call.kind == "write" and not (call.error and call.error.type == ErrorType.CIRCUIT_OPEN)
    }


def has_diverged(run: Recording) -> bool:
    errors = (call.error for call in calls(run).values())
    return any(x and x.type == ErrorType.DIVERGED for x in (run.end and run.end.error, *errors))


def unit_at(address: str) -> str:
    path, arrow, own = address.rpartition(" > ")
    return path + arrow + unit_of(own).address


def between(before: Recording, after: Recording) -> list[Difference]:
    diverged, found = has_diverged(after), []
    finished, begun = results(after), calls(after)

    def is_known_gone(address: str) -> bool:
        """Past the point of divergence, what didn't happen might still have."""
        if not diverged or address.removesuffix("/approval") in begun:
            return True
        return unit_at(address) in finished and COMPENSATE not in address

    for old, new in _pairs(decisions(before), decisions(after), lambda x: (x.tool, x.input)):
        if old is None:
            found.append(Difference("approval_added", after=new))
        elif new is None and is_known_gone(old):
            found.append(Difference("approval_dropped", old))
    made, would_make = writes(before), writes(after)
    for old, new in _pairs(made, would_make, lambda x: (x.target, x.input)):
        if old is None:
            found.append(Difference("write_added", after=new))
        elif new is None and is_known_gone(old):
            found.append(Difference("write_dropped", old))
        elif new and made[old].input != would_make[new].input:
            found.append(Difference("write_changed", old, new))
    if diverged:
        found.append(Difference("diverged"))
    elif _ending(before) != _ending(after):
        found.append(Difference("ending"))
    return found


def _ending(run: Recording) -> Json:
    end = run.end
    return end and (end.status, end.output, end.error and end.error.type)


def _pairs(
    before: Mapping[str, T], after: Mapping[str, T], asked: Callable[[T], tuple[str, Json]]
) -> Iterator[tuple[str | None, str | None]]:
    """First those that are the same, so that a renamed or reordered step is no difference."""
    old, new = dict(before), dict(after)
    likenesses: list[Callable[[str, T], Hashable]] = [
        lambda at, x: (asked(x)[0] or at, values.canonical(asked(x)[1])),
        lambda at, x: (asked(x)[0], at),
        lambda at, x: asked(x)[0] or at,
    ]
    for likeness in likenesses:
        waiting: dict[Hashable, deque[str]] = defaultdict(deque)
        for address, each in old.items():
            waiting[likeness(address, each)].append(address)
        for address, each in list(new.items()):
            if alike := waiting.get(likeness(address, each)):
                del old[alike[0]], new[address]
                yield alike.popleft(), address
    yield from ((address, None) for address in old)
    yield from ((None, address) for address in new)


def described(found: list[Difference], before: Recording, after: Recording) -> list[Json]:
    """Give it the masked recordings."""
    sides = [(calls(run), decisions(run), run.end) for run in (before, after)]

    def side(index: int, kind: str, address: str | None) -> Json:
        its_calls, its_decisions, end = sides[index]
        if kind in ("ending", "diverged") and end:
            error = end.error
            said = error and {"type": error.type, "step": error.step, "message": error.message}
            return {"status": end.status, "output": end.output, "error": said}
        if address and kind.startswith("approval"):
            x = its_decisions[address]
            return {
                "at": address,
                "title": x.title,
                "input": x.input,
                "status": x.status,
                "by": x.by,
            }
        call = its_calls[address] if address else None
        return call and {"at": address, "tool": call.target, "input": call.input}

    return [
        {"kind": x.kind, "before": side(0, x.kind, x.before), "after": side(1, x.kind, x.after)}
        for x in found
    ]
