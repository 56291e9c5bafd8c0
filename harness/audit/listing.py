"""Filtered lists, a page at a time. A page costs the same however deep it lies."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from django.db.models import Model, OuterRef, Q, QuerySet, Subquery

from harness.access import visibility
from harness.access.principals import May, Principal
from harness.errors import Invalid
from harness.models import Approval, Change, Run, Version, connections, ids
from harness.models.runs import NEEDS_OPERATOR

M = TypeVar("M", bound=Model)
_LABEL = Subquery(Version.objects.filter(pk=OuterRef("version")).values("label"))


@dataclass
class Page(Generic[M]):
    rows: list[M]
    next: str | None


def page(
    rows: QuerySet[M], cursor: str | None, limit: int, *, oldest_first: bool = False
) -> Page[M]:
    if cursor:
        parse: Callable[[str], object] = (
            uuid.UUID
            if isinstance(rows.model._meta.pk, ids.IdField)
            else rows.model._meta.pk.get_prep_value
        )
        try:
            rows = rows.filter(**{"pk__gt" if oldest_first else "pk__lt": parse(cursor)})
        except ValueError:
            raise Invalid("This cursor didn't come from this list.", "cursor") from None
    found = list(rows.order_by("pk" if oldest_first else "-pk")[: limit + 1])
    return Page(found[:limit], str(found[limit - 1].pk) if len(found) > limit else None)


def every(rows: QuerySet[M]) -> Iterator[M]:
    """All of them, holding no cursor open while a slow client downloads."""
    found = page(rows, None, 1000)
    while found.next:
        connections.give_back()
        yield from found.rows
        found = page(rows, found.next, 1000)
    yield from found.rows


def runs(
    viewer: Principal,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    ended_since: datetime | None = None,
    only: str | None = None,
    slower_than: int | None = None,
    version: str | None = None,
    **equal: object,
) -> QuerySet[Run]:
    """`only` picks the runs behind a deduction: errors, or those that fail the audit."""
    found = visibility.runs(viewer).annotate(version_label=_LABEL)
    found = found.filter(**{k: v for k, v in equal.items() if v not in (None, "")})
    if equal.get("status") not in (None, "", "completed"):
        found = found.exclude(status="completed")  # says again what the partial index covers
    if only == "errors":
        found = found.filter(Q(status="failed") | Q(status="completed", degraded=True))
    elif only == "noncompliant":
        approved = Change.objects.filter(independent=True).values("version")
        found = found.filter(Q(broken=True) | ~Q(version__in=approved))
    bounds = {
        "pk__gte": since and ids.first_id_at(since),
        "pk__lt": until and ids.first_id_at(until),
        "ended_at__gte": ended_since,
        "latency_ms__gt": slower_than,
        "version__label": version,
    }
    return found.filter(**{name: bound for name, bound in bounds.items() if bound})


def needing_attention(viewer: Principal) -> QuerySet[Run]:
    viewer.require(May.READ)
    return visibility.runs(viewer).exclude(reason="").filter(reason__in=NEEDS_OPERATOR)


def approvals(viewer: Principal, status: str | None, *, mine: bool = False) -> QuerySet[Approval]:
    found = (visibility.decidable if mine else visibility.approvals)(viewer).select_related("run")
    if status == "decided":
        return found.exclude(status="pending")
    return found.filter(status=status) if status else found
