"""Who owns a run: claiming free ones, and freeing those that nobody is executing."""

from collections.abc import Sequence

from django.db import connection
from django.db.models import Case, F, QuerySet, Value, When
from django.utils import timezone

from harness.models import Run, connections
from harness.models.runs import UNFINISHED, Reason, Status

MAX_CRASHES = 3


def claim(owner: str, most: int, run_ids: Sequence[str] | None = None) -> list[Run]:
    """Take the named runs if they are ready, or else those that have been due the longest."""
    table, key = Run._meta.db_table, Run._meta.pk
    if run_ids is None:
        which = "wake_at <= %s ORDER BY wake_at"
        parameters = [connection.ops.adapt_datetimefield_value(timezone.now())]
    else:
        which = f"wake_at IS NOT NULL AND id IN ({', '.join(['%s'] * len(run_ids))})"
        parameters = [key.get_db_prep_value(run_id, connection) for run_id in run_ids]
    skipping = "FOR UPDATE SKIP LOCKED" if connections.is_postgresql() else ""
    statement = (
        f"WITH free AS MATERIALIZED (SELECT id FROM {table} WHERE owner = '' AND {which} "  # noqa: S608
        f"LIMIT %s {skipping}) UPDATE {table} SET owner = %s, wake_at = NULL "
        "WHERE id IN (SELECT id FROM free) RETURNING *"
    )
    return list(Run.objects.raw(statement, [*parameters, most, owner]))


def owned() -> QuerySet[Run]:
    return Run.objects.exclude(owner="")


def free_after_crash(runs: QuerySet[Run]) -> int:
    """Make them ready for any worker, but park those that keep going down with theirs."""
    parked = runs.filter(crashes__gte=MAX_CRASHES - 1).update(
        owner="",
        crashes=F("crashes") + 1,
        wake_at=None,
        reason=Reason.PARKED,
        status=Case(When(status__in=UNFINISHED, then=Value(Status.WAITING)), default=F("status")),
    )
    return parked + runs.update(owner="", crashes=F("crashes") + 1, wake_at=timezone.now())
