"""Which run, and which call in it, this thread is working for. Log lines are marked with it."""

from contextvars import ContextVar
from typing import NamedTuple


class Whereabouts(NamedTuple):
    trace_id: str
    run_id: str
    address: str = ""


current: ContextVar[Whereabouts | None] = ContextVar("whereabouts", default=None)
