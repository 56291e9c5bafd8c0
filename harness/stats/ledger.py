"""The exact ledger of calls, tokens and money."""

import time
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from django.db.models import QuerySet, Sum

from harness import values
from harness.journal.bills import FIGURES
from harness.models import Cost, Version, counters
from harness.models.costs import PICO

BY = ("tenant", "agent", "version", "step", "model", "tool")
HOURS_KEPT = 8 * 24


def money(picos: int | Decimal | None) -> Decimal:
    return Decimal(f"{(Decimal(picos or 0) / PICO).normalize():f}")


def add(bills: list[tuple[str, str, int, str]]) -> None:
    """Each is a run's tenant, agent, version and bill."""
    labels = dict(
        Version.objects.filter(pk__in={bill[2] for bill in bills}).values_list("pk", "label")
    )
    lines: dict[tuple[Any, ...], list[list[int]]] = defaultdict(list)
    for tenant, agent, version, bill in bills:
        for hour, step, model, tool, figures in values.decode(bill):
            lines[hour, tenant, agent, labels[version], step, model, tool].append(figures)
    rows: dict[tuple[Any, ...], list[int]] = {}
    for (hour, *what), each in lines.items():
        total = [sum(column) for column in zip(*each, strict=True)]
        for key in ((1, hour, *what), (24, hour - hour % 24, *what)):
            rows[key] = (
                [a + b for a, b in zip(rows[key], total, strict=True)] if key in rows else total
            )
    counters.add(Cost, ("hours", "start", *BY), FIGURES, rows)


def sums(rows: QuerySet[Cost], by: Iterable[str] = ()) -> list[dict[str, Any]]:
    added = {f"total_{name}": Sum(name, default=0) for name in FIGURES}
    found = rows.values(*by).annotate(**added) if by else [rows.aggregate(**added)]
    return [
        {
            **{name: row[name] for name in by},
            **{name: int(row[f"total_{name}"]) for name in FIGURES},
        }
        for row in found
    ]


def prune() -> None:
    Cost.objects.filter(hours=1, start__lt=time.time() // 3600 - HOURS_KEPT).delete()
