"""Send the letters that are due, off every run's path, and try again later if they fail."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.utils import timezone

from harness import threads
from harness.errors import Failure
from harness.models import Letter, connections
from harness.outbox import callbacks, mail

AT_ONCE = 20
LEASE = timedelta(minutes=2)  # after which a letter whose sender died is due again
MOST_ATTEMPTS = 35  # about a day

log = logging.getLogger(__name__)


def deliver_due() -> None:
    """Mail and callbacks go separately, so a dead mail server holds up no callback."""
    due = Letter.objects.filter(due_at__lte=timezone.now()).order_by("due_at")
    for kinds, lane in _LANES:
        with connections.borrowed():
            waiting = list(due.filter(kind__in=kinds).values_list("pk", "due_at")[: 50 * AT_ONCE])
        lane.start(waiting)


class _Lane:
    def __init__(self, send: Callable[[Letter], None], width: int) -> None:
        self._send, self._width = send, width
        self._waiting: list[tuple[str, Any]] = []
        self._senders: list[None] = []

    def start(self, waiting: list[tuple[str, Any]]) -> None:
        self._waiting = waiting[::-1]
        for _ in range(min(len(waiting), self._width - len(self._senders))):
            self._senders.append(None)
            threads.spawn(self._work)

    def _work(self) -> None:
        try:
            while next_one := self._waiting[-1:]:
                del self._waiting[-1:]
                with connections.borrowed():
                    _attempt(*next_one[0], self._send)
        except connections.OUTAGE as error:
            log.warning("Letters wait for the database: %s", error)
        finally:
            self._senders.pop()


def _attempt(letter_id: str, due_at: Any, send: Callable[[Letter], None]) -> None:
    if not Letter.objects.filter(pk=letter_id, due_at=due_at).update(due_at=timezone.now() + LEASE):
        return
    letter = Letter.objects.select_related("run").get(pk=letter_id)
    letter.attempts, letter.due_at, letter.error = letter.attempts + 1, None, ""
    try:
        send(letter)
    except connections.OUTAGE:
        raise
    except Exception as error:
        letter.error = (
            error.message if isinstance(error, Failure) else f"unexpected {type(error).__name__}"
        )[:500]
        if letter.attempts < MOST_ATTEMPTS:
            letter.due_at = timezone.now() + timedelta(
                seconds=min(2 ** (letter.attempts - 1), 3600)
            )
    letter.save()


_LANES = (
    ((Letter.Kind.CALLBACK,), _Lane(callbacks.send, AT_ONCE)),
    ((Letter.Kind.ASKED, Letter.Kind.REMINDER, Letter.Kind.ESCALATED), _Lane(mail.send, 4)),
)
