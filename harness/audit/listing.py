"""Filtered lists, a page at a time. A page costs the same however deep it lies."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from django.db.models import Model, QuerySet

from harness.access import visibility
from harness.access.principals import May, Principal
from harness.errors import Invalid
from harness.models import Approval, Run, ids
from harness.models.runs import NEEDS_OPERATOR

M = TypeVar("M", bound=Model)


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


def runs(
    viewer: Principal,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    **equal: object,
) -> QuerySet[Run]:
    found = visibility.runs(viewer).filter(
        **{k: v for k, v in equal.items() if v not in (None, "")}
    )
    if equal.get("status") not in (None, "", "completed"):
        found = found.exclude(status="completed")  # says again what the partial index covers
    if since:
        found = found.filter(pk__gte=ids.first_id_at(since))
    return found.filter(pk__lt=ids.first_id_at(until)) if until else found


def needing_attention(viewer: Principal) -> QuerySet[Run]:
    viewer.require(May.READ)
    return visibility.runs(viewer).exclude(reason="").filter(reason__in=NEEDS_OPERATOR)


def approvals(viewer: Principal, status: str | None, *, mine: bool = False) -> QuerySet[Approval]:
    found = (visibility.decidable if mine else visibility.approvals)(viewer).select_related("run")
    if status == "decided":
        return found.exclude(status="pending")
    return found.filter(status=status) if status else found
