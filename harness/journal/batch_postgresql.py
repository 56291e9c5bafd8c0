"""A batch of writes as one prepared statement, and one round trip."""

from functools import cache

import msgspec
from django.db import connection, models

from harness.journal.events import Stored
from harness.journal.writes import Identity, Projection, Write
from harness.models import Ending, Event, Run

CHANNEL = "bizbuddy_runs"

# The plan is made once, perhaps while the tables are empty and a scan looks cheapest. Nested
# loops also lock the runs in the batch's order, which is by id, so two batches can't deadlock.
CONNECTION_OPTIONS = {
    "prepare_threshold": 0,
    "server_side_binding": True,
    "options": "-c enable_seqscan=off -c enable_hashjoin=off -c enable_mergejoin=off "
    "-c enable_bitmapscan=off -c jit=off -c plan_cache_mode=force_generic_plan",
}


def _columns(model: type[models.Model], shape: type[msgspec.Struct], source: str) -> dict[str, str]:
    """For each column, the SQL that reads it from the record `source`."""
    binary = {f.column for f in model._meta.fields if isinstance(f, models.BinaryField)}
    return {
        name: f"decode({source}.{name}, 'base64')" if name in binary else f"{source}.{name}"
        for name in shape.__struct_fields__
    }


def _record(model: type[models.Model], *shapes: type[msgspec.Struct]) -> str:
    kinds = {field.column: field.db_type(connection) for field in model._meta.fields}
    names = [name for shape in shapes for name in shape.__struct_fields__]
    return ", ".join(f"{n} {'text' if kinds[n] == 'bytea' else kinds[n]}" for n in names)


@cache
def _statement() -> str:
    created = _columns(Run, Identity, "n") | _columns(Run, Projection, "n")
    moved = _columns(Run, Projection, "m")
    events = _columns(Event, Stored, "e")
    return f"""
        WITH created AS (
            INSERT INTO {Run._meta.db_table} ({", ".join(created)})
            SELECT {", ".join(created.values())}
            FROM json_to_recordset(%s::json) AS n({_record(Run, Identity, Projection)})
            ON CONFLICT DO NOTHING
            RETURNING id
        ), moved AS (
            UPDATE {Run._meta.db_table} r SET {", ".join(f"{c} = {x}" for c, x in moved.items())}
            FROM json_to_recordset(%s::json) AS m(
                id uuid, was_owner text, was_head text, signals int, {_record(Run, Projection)}
            )
            WHERE r.id = m.id AND r.owner = m.was_owner AND r.signals = m.signals
                AND r.head = decode(m.was_head, 'base64')
            RETURNING r.id
        ), won AS (
            SELECT ARRAY(SELECT id FROM created UNION ALL SELECT id FROM moved) AS ids
        ), appended AS (
            INSERT INTO {Event._meta.db_table} ({", ".join(events)})
            SELECT {", ".join(events.values())}
            FROM won, json_to_recordset(%s::json) AS e({_record(Event, Stored)})
            WHERE e.run_id = ANY(won.ids)
        ), ended AS (
            INSERT INTO {Ending._meta.db_table} (run_id, ended, bill)
            SELECT id, ended, bill
            FROM won, json_to_recordset(%s::json) AS t(id uuid, ended boolean, bill text)
            WHERE id = ANY(won.ids)
        )
        SELECT array_to_string(ids, ' '), CASE WHEN news <> '' THEN pg_notify('{CHANNEL}', news) END
        FROM won, (SELECT %s::text AS news) AS announcement
    """  # noqa: S608 - made of column names only


def store(batch: list[Write]) -> set[str]:
    """Returns the ids of the runs whose fence held."""
    created, moved = [], []
    for write in batch:
        row = msgspec.structs.asdict(write.projection)
        if fence := write.fence:
            row.update(
                id=write.identity.id,
                was_owner=fence.owner,
                was_head=fence.head,
                signals=fence.signals,
            )
            moved.append(row)
        else:
            created.append(row | msgspec.structs.asdict(write.identity))
    events = [event for write in batch for event in write.events]
    counted = [{"id": w.identity.id, "ended": w.ends, "bill": w.bill} for w in batch if w.counts]
    parameters = [msgspec.json.encode(rows).decode() for rows in (created, moved, events, counted)]
    parameters.append(" ".join(write.identity.id for write in batch if write.announce))
    with connection.cursor() as cursor:
        cursor.execute(_statement(), parameters)
        return set(cursor.fetchone()[0].split())
