"""Group commit: one writer per process stores whatever is pending in one transaction."""

import threading
from contextlib import suppress
from typing import TypeAlias

from django.db import Error, connection, transaction
from django.db import connections as databases

from harness.journal import batch_postgresql, batch_sqlite
from harness.journal.prepared import Prepared
from harness.journal.writes import Write
from harness.models import connections
from harness.threads import Batcher
from harness.waiting import Promise

MAX_BATCH = 200  # their ids must fit in one notification, of 8,000 bytes

_Pending: TypeAlias = tuple[Write, Promise[bool | Exception]]
_thread = threading.local()


def commit(write: Write) -> bool:
    """Returns after the commit: True if it was stored, False if its fence no longer held."""
    answer: Promise[bool | Exception] = Promise()
    _batcher.add((write, answer))
    if isinstance(result := answer.get(), Exception):
        raise result
    return result


def _handle(pending: list[_Pending]) -> None:
    by_run = {entry[0].identity.id: entry for entry in reversed(pending)}
    try:
        won = _store([by_run[run_id][0] for run_id in sorted(by_run)])
    except Exception as error:
        _thread.prepared = None
        with suppress(Error):
            connection.close()
        if len(pending) > 1 and _may_be_of_one_write(error):
            for entry in pending:  # one run's fault must not fail its neighbours
                _handle([entry])
        else:
            for _, answer in pending:
                answer.keep(error)
        return
    for entry in pending:
        run_id = entry[0].identity.id
        # A stale driver in this very process may have a write in the batch too. One can win.
        entry[1].keep(run_id in won and by_run[run_id] is entry)


def _may_be_of_one_write(error: Exception) -> bool:
    """A limit passed or a damaged row is reported as an outage is, but meets only some writes."""
    state = getattr(error.__cause__, "sqlstate", None) or ""
    return state.startswith(("54", "XX")) or not isinstance(error, connections.OUTAGE)


def _store(batch: list[Write]) -> set[str]:
    prepared = getattr(_thread, "prepared", None) or _connect()
    if prepared and not [write for write in batch if write.also]:
        return batch_postgresql.store(prepared, batch)
    with transaction.atomic():
        won = batch_postgresql.store(prepared, batch) if prepared else batch_sqlite.store(batch)
        for write in batch:
            for store_more in write.also if write.identity.id in won else ():
                store_more()
    return won


def _connect() -> Prepared | None:
    if not hasattr(_thread, "prepared"):
        connections.connect_directly(**batch_postgresql.CONNECTION_OPTIONS)
        _thread.prepared = None
    if connections.is_postgresql():
        _thread.prepared = Prepared(databases["default"])
    prepared: Prepared | None = _thread.prepared
    return prepared


_batcher = Batcher(_handle, MAX_BATCH)
