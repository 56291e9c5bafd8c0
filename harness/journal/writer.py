"""Group commit: one writer per process stores whatever is pending in one transaction."""

import threading
from contextlib import suppress
from typing import TypeAlias

from django.db import Error, connection, transaction

from harness.journal import batch_postgresql, batch_sqlite
from harness.journal.writes import Write
from harness.models import connections
from harness.threads import Batcher, Mailbox

MAX_BATCH = 200  # their ids must fit in one notification, of 8,000 bytes

_Pending: TypeAlias = tuple[Write, Mailbox[bool | Exception]]
_thread = threading.local()


def commit(write: Write) -> bool:
    """Returns after the commit: True if it was stored, False if its fence no longer held."""
    answer: Mailbox[bool | Exception] = Mailbox()
    _batcher.add((write, answer))
    result = answer.get()
    if isinstance(result, Exception):
        raise result
    return bool(result)


def _handle(pending: list[_Pending]) -> None:
    if not getattr(_thread, "connected", False):
        connections.connect_directly(**batch_postgresql.CONNECTION_OPTIONS)
        _thread.connected = True
    by_run = {entry[0].identity.id: entry for entry in reversed(pending)}
    try:
        won = _store([by_run[run_id][0] for run_id in sorted(by_run)])
    except Exception as error:
        with suppress(Error):
            connection.close()
        if len(pending) > 1 and not isinstance(error, connections.OUTAGE):
            for entry in pending:  # one run's fault must not fail its neighbours
                _handle([entry])
        else:
            for _, answer in pending:
                answer.put(error)
        return
    for entry in pending:
        run_id = entry[0].identity.id
        # A stale driver in this very process may have a write in the batch too. One can win.
        entry[1].put(run_id in won and by_run[run_id] is entry)


def _store(batch: list[Write]) -> set[str]:
    postgresql = connections.is_postgresql()
    if postgresql and not any(write.also for write in batch):
        return batch_postgresql.store(batch)
    with transaction.atomic():
        won = batch_postgresql.store(batch) if postgresql else batch_sqlite.store(batch)
        for write in batch:
            for store_more in write.also if write.identity.id in won else ():
                store_more()
    return won


_batcher = Batcher(_handle, MAX_BATCH)
