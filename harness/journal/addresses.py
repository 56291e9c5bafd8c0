"""A call's address in its run. It keys the call's events, its approval and its result.

pay              a step
pay[3]           one item of a step with for_each
judge/2          the second turn with a model
help/2/call1     the first tool call that the model asked for in that turn
pay[3]/fallback  a call made on the step's behalf
"""

import re
from functools import lru_cache
from typing import NamedTuple

_UNIT = re.compile(r"([^\[/]*)(?:\[(\d+)\])?")


class Unit(NamedTuple):
    """What the engine schedules: a step, or one of its items."""

    step: str
    item: int | None = None

    @property
    def address(self) -> str:
        return self.step if self.item is None else f"{self.step}[{self.item}]"


@lru_cache(maxsize=4096)
def unit_of(address: str) -> Unit:
    found = _UNIT.match(address)
    assert found
    return Unit(found[1], int(found[2]) if found[2] else None)
