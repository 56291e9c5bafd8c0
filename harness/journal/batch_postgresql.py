"""A batch of writes as one prepared statement, and one round trip."""

from functools import cache
from itertools import count
from typing import NamedTuple

from django.db import connection, models
from msgspec.json import encode
from msgspec.structs import asdict

from harness.journal.events import Stored
from harness.journal.prepared import Prepared
from harness.journal.writes import Identity, Projection, Write
from harness.models import Ending, Event, Run

CHANNEL = "bizbuddy_runs"

# The plan is made once, perhaps while the tables are empty and a scan looks cheapest. Nested
# loops also lock the runs in the batch's order, which is by id, so two batches can't deadlock.
CONNECTION_OPTIONS = {
    "options": "-c enable_seqscan=off -c enable_hashjoin=off -c enable_mergejoin=off "
    "-c enable_bitmapscan=off -c jit=off -c plan_cache_mode=force_generic_plan",
}


def _columns(model: type[models.Model], names: tuple[str, ...], source: str) -> dict[str, str]:
    """For each column, the SQL that reads it from the record `source`."""
    binary = {f.column for f in model._meta.fields if isinstance(f, models.BinaryField)}
    return {
        name: f"decode({source}.{name}, 'base64')" if name in binary else f"{source}.{name}"
        for name in names
    }


def _record(model: type[models.Model], names: tuple[str, ...]) -> str:
    kinds = {field.column: field.db_type(connection) for field in model._meta.fields}
    return ", ".join(f"{n} {'text' if kinds[n] == 'bytea' else kinds[n]}" for n in names)


class _Parts(NamedTuple):
    """What a batch holds. PostgreSQL sets up each part of a statement, even one with no rows."""

    created: bool
    moved: tuple[str, ...]  # the columns that its commits set
    counted: bool
    news: bool


@cache
def _statement(parts: _Parts) -> str:
    runs, place = Run._meta.db_table, (f"${number}" for number in count(1))
    steps, events = {}, _columns(Event, Stored.__struct_fields__, "e")
    if parts.created:
        names = Identity.__struct_fields__ + Projection.__struct_fields__
        created = _columns(Run, names, "n")
        steps["created"] = f"""
            INSERT INTO {runs} ({", ".join(created)}) SELECT {", ".join(created.values())}
            FROM json_to_recordset({next(place)}::json) AS n({_record(Run, names)})
            ON CONFLICT DO NOTHING RETURNING id"""  # noqa: S608 - column names only, as below
    if parts.moved:
        moved = _columns(Run, parts.moved, "m")
        steps["moved"] = f"""
            UPDATE {runs} r SET {", ".join(f"{column} = {x}" for column, x in moved.items())}
            FROM json_to_recordset({next(place)}::json) AS m(
                id uuid, was_owner text, was_head text, signals int, {_record(Run, parts.moved)}
            )
            WHERE r.id = m.id AND r.owner = m.was_owner AND r.signals = m.signals
                AND r.head = decode(m.was_head, 'base64')
            RETURNING r.id"""  # noqa: S608
    winners = " UNION ALL ".join(f"SELECT id FROM {name}" for name in steps)  # noqa: S608
    steps["won"] = f"SELECT ARRAY({winners}) AS ids"
    steps["appended"] = f"""
        INSERT INTO {Event._meta.db_table} ({", ".join(events)}) SELECT {", ".join(events.values())}
        FROM won, json_to_recordset({next(place)}::json) AS e({_record(Event, tuple(events))})
        WHERE e.run_id = ANY(won.ids)"""  # noqa: S608
    if parts.counted:
        steps["counted"] = f"""
            INSERT INTO {Ending._meta.db_table} (run_id, ended, bill) SELECT id, ended, bill
            FROM won, json_to_recordset({next(place)}::json) AS t(id uuid, ended boolean, bill text)
            WHERE id = ANY(won.ids)"""  # noqa: S608
    news = f", pg_notify('{CHANNEL}', {next(place)})" if parts.news else ""
    body = ", ".join(f"{name} AS ({step})" for name, step in steps.items())
    return f"WITH {body} SELECT array_to_string(ids, ' '){news} FROM won"  # noqa: S608


def store(database: Prepared, batch: list[Write]) -> set[str]:
    """Returns the ids of the runs whose fence held."""
    created, moved, events, counted, news = [], [], [], [], []
    only_events = all(write.only_events for write in batch if write.fence)
    for write in batch:
        run_id, now, fence = write.identity.id, write.projection, write.fence
        if fence is None:
            created.append(asdict(now) | asdict(write.identity))
        else:
            row = {"seq": now.seq, "head": now.head} if only_events else asdict(now)
            row.update(id=run_id, was_owner=fence.owner, was_head=fence.head, signals=fence.signals)
            moved.append(row)
        events += write.events
        if write.counts:
            counted.append({"id": run_id, "ended": write.ends, "bill": write.bill})
        if write.announce:
            news.append(run_id)
    columns = ("seq", "head") if only_events else Projection.__struct_fields__
    statement = _statement(
        _Parts(bool(created), columns if moved else (), bool(counted), bool(news))
    )
    parameters = [encode(x) for x in (created, moved, events, counted) if x or x is events]
    if news:
        parameters.append(" ".join(news).encode())
    return set(database.value_of(statement, parameters).decode().split())
