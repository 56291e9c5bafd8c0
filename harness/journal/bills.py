"""What a run's calls add to the ledger. It is stored with the commit that frees or ends the run."""

import re

from harness import values
from harness.journal.addresses import unit_of
from harness.journal.events import Entry, Kind
from harness.models.costs import PICO

FIGURES = (
    "calls",
    "errors",
    "refused",
    "chosen",
    "loops",
    "turns",
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "estimated",
    "unpriced",
    "cost",
)
_NOTHING = [0] * len(FIGURES)
_CHOSEN = re.compile(r"/call\d+$")


def of(entries: list[Entry]) -> str:
    lines: dict[tuple[int, str, str, str], list[int]] = {}
    for entry in (entry for entry in entries if "unsent" not in entry.usage):
        usage, is_model = entry.usage, "model" in entry.usage
        refused, turn = entry.kind == Kind.CALL_REFUSED, usage.get("turn", 0)
        figures = [
            not refused,
            entry.kind == Kind.CALL_FAILED,
            "misfit" in usage,
            "attempt" not in usage and _CHOSEN.search(entry.address) is not None,
            turn == 1,
            turn > 0,
            usage.get("input_tokens", 0),
            usage.get("output_tokens", 0),
            usage.get("cached_tokens", 0),
            "estimated" in usage,
            "assumed_cost" in usage,
            round(usage.get("cost", 0) * PICO),
        ]
        target = (entry.target, "") if is_model else ("", entry.target)
        key = entry.at // 3_600_000, unit_of(entry.address).step, *target
        lines[key] = [a + b for a, b in zip(lines.get(key, _NOTHING), figures, strict=True)]
    return values.encode([[*key, total] for key, total in lines.items()]).decode() if lines else ""
