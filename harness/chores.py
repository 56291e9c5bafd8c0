"""Periodic work. Every worker looks for what is due, and one of them wins each chore."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from harness import conf, threads
from harness.alerts import watch
from harness.audit import erasure, feeds, patrol, retention
from harness.engine import schedules
from harness.guards import circuits, places, quotas
from harness.insights import gray, health, overview
from harness.journal import seals
from harness.models import Chore, connections
from harness.outbox import delivery
from harness.releases import tracking
from harness.replay import previews
from harness.stats import ledger, rollups
from harness.telemetry import spans
from harness.values import Json

LOOK_EVERY = 1.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Routine:
    seconds: float
    work: Callable[[dict[str, Json]], object]  # may change the notes that it is given


def _count_and_guard(_: object) -> None:
    counted = rollups.roll_up()
    while counted == rollups.BATCH and rollups.roll_up() == rollups.BATCH:
        pass
    gray.guard()


def _score(_: object) -> None:
    rollups.note_staffed()
    for name, rest in overview.KEEPS_FOR.items():
        overview.refresh(health.window(name), 100, rest=rest / 12)


def _prune(_: object) -> None:
    rollups.prune()
    ledger.prune()
    circuits.prune()
    delivery.prune()
    watch.prune()
    quotas.prune()
    previews.prune()
    places.prune()


def routines() -> dict[str, Routine]:
    found = {
        "count": Routine(2, _count_and_guard),
        "score": Routine(5, _score),
        "schedule": Routine(1, lambda _: schedules.start_due()),
        "letters": Routine(1, lambda _: delivery.deliver_due()),
        "alerts": Routine(5, lambda _: watch.look()),
        "previews": Routine(2, lambda _: previews.ring()),
        "seal": Routine(5, lambda _: seals.seal_actions()),
        "erase": Routine(5, lambda _: erasure.carry_out_waiting()),
        "patrol": Routine(10, patrol.patrol),
        "prune": Routine(3600, _prune),
        "archive": Routine(600, lambda _: retention.keep()),
    }
    if conf.current().otlp_url:
        found["spans"] = Routine(2, spans.export)
    if conf.current().feed:
        found["feed"] = Routine(1, lambda _: feeds.deliver())
    if conf.current().config_url:
        found[tracking.CHORE] = Routine(conf.current().config_poll, tracking.poll)
    return found


def do(name: str) -> None:
    """Do a chore now, whether or not it is due."""
    with connections.borrowed():
        chore, _ = Chore.objects.get_or_create(name=name, defaults={"due_at": timezone.now()})
        before = dict(chore.notes)
        routines()[name].work(chore.notes)
        if chore.notes != before:
            chore.save(update_fields=["notes"])


class Chores:
    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._busy: set[str] = set()

    def start(self) -> None:
        threads.spawn(self._look)

    def stop(self) -> None:
        self._stopped.set()

    def _look(self) -> None:
        while not self._stopped.is_set():
            try:
                with connections.borrowed():
                    self._start_what_is_due()
            except connections.OUTAGE as error:
                log.warning("Can't look for chores: %s", error)
            self._stopped.wait(LOOK_EVERY)

    def _start_what_is_due(self) -> None:
        now = timezone.now()
        due: dict[str, datetime] = dict(Chore.objects.values_list("name", "due_at"))
        for name, routine in routines().items():
            if name not in due:
                due[name] = Chore.objects.get_or_create(name=name, defaults={"due_at": now})[
                    0
                ].due_at
            if due[name] <= now and name not in self._busy:
                unclaimed = Chore.objects.filter(name=name, due_at=due[name])
                if unclaimed.update(
                    due_at=now + timedelta(seconds=routine.seconds - LOOK_EVERY / 2)
                ):
                    self._busy.add(name)
                    threads.spawn(self._do, name)  # a slow one must not hold up the rest

    def _do(self, name: str) -> None:
        try:
            do(name)
        except connections.OUTAGE as error:
            log.warning("The chore '%s' waits for the database: %s", name, error)
        except Exception:
            log.exception("The chore '%s' failed", name)
        finally:
            self._busy.discard(name)
