"""Quotas on things at once, which hold across processes without a query for each use.

A process takes a portion of the free places from the database, and hands them out by itself. All
the portions together never pass the quota. Those of a process that has died lapse with its lease.
"""

import secrets
import threading
import time
from contextlib import suppress
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet, Sum
from django.db.models.functions import Now

from harness import conf
from harness.guards import quotas
from harness.models import Share, connections, counters

ASKS_AGAIN_AFTER = 0.05  # seconds, once there was none free
SPARE_KEPT_FOR = 30.0  # seconds without use


class Places:
    def __init__(self, agent: str, name: str) -> None:
        self.agent, self.name = agent, name
        self.in_use = self._held = self._peak = self._noted = self._minute = 0
        self._are_few = False
        self._holder = secrets.token_hex(8)
        self._lock = threading.Lock()
        self._refused_until = self._renewed_at = self._used_at = 0.0

    @property
    def limit(self) -> int:
        limit: int = getattr(quotas.of(self.agent), self.name)
        return limit

    def take(self) -> bool:
        limit = self.limit
        with self._lock:
            self._are_few = limit < quotas.PORTIONS  # so few that no process may keep a spare
            if self.in_use >= min(self._held, limit) and not self._ask_for_more(limit):
                return False
            self.in_use += 1
            if self.in_use > self._peak:
                self._peak = self.in_use
            return True

    def wait_for_one(self, until: float) -> None:
        while not self.take():
            if time.time() >= until:
                raise quotas.exceeded(self.agent, self.name)
            time.sleep(ASKS_AGAIN_AFTER / 2)

    def give_back(self) -> None:
        with self._lock:
            self.in_use -= 1
            self._refused_until = 0
        if self._are_few:
            with suppress(*connections.OUTAGE):  # then it goes back with the next renewal
                self._keep_spare(0)

    def _ask_for_more(self, limit: int) -> bool:
        if self.in_use >= limit or time.monotonic() < self._refused_until:
            return False
        with connections.borrowed(), transaction.atomic():
            counters.add(
                Share, ("agent", "name", "holder"), ("held",), {(self.agent, self.name, ""): [0]}
            )
            others = self._live().exclude(holder=self._holder).aggregate(n=Sum("held", default=0))
            free = limit - others["n"] - self.in_use
            if free > 0:
                # Less as they run short, so that no number of idle processes can hold them all.
                self._store(self.in_use + (min(limit // quotas.PORTIONS, free // 16) or 1))
        if free <= 0:
            self._refused_until = time.monotonic() + ASKS_AGAIN_AFTER
        return bool(free > 0)

    def _live(self) -> QuerySet[Share]:
        lapsed = Now() - timedelta(seconds=conf.current().lease)
        return Share.objects.filter(agent=self.agent, name=self.name, seen_at__gte=lapsed)

    def _store(self, held: int) -> None:
        which = {"agent": self.agent, "name": self.name, "holder": self._holder}
        if not held:
            Share.objects.filter(**which).delete()
        elif not Share.objects.filter(**which).update(held=held, seen_at=Now()):
            Share.objects.create(held=held, **which)
        self._held, self._renewed_at = held, time.monotonic()

    def _keep_spare(self, most: int, renew: bool = False) -> None:
        with self._lock, connections.borrowed():
            if self._held > self.in_use + most or (renew and self._held):
                self._store(min(self._held, self.in_use + most))

    def renew(self, *, leaving: bool) -> None:
        now, minute = time.monotonic(), quotas.this_minute()
        with self._lock:
            peak, self._peak = self._peak, self.in_use
        if minute != self._minute:
            self._minute, self._noted = minute, 0
        if peak > self._noted:  # the processes' peaks add up
            quotas.add_use(self.agent, self.name, peak - self._noted)
            self._noted = peak
        if peak:
            self._used_at = now
        if self._held:
            is_idle = leaving or now - self._used_at > SPARE_KEPT_FOR
            is_due = now - self._renewed_at > conf.current().lease / 3
            if is_idle or is_due or self._held > self.limit:
                self._keep_spare(0 if is_idle else self.limit // quotas.PORTIONS, renew=True)


_all: dict[tuple[str, str], Places] = {}


def _of(agent: str, name: str) -> Places:
    return _all.get((agent, name)) or _all.setdefault((agent, name), Places(agent, name))


def for_runs(agent: str) -> Places:
    return _of(agent, "concurrent_runs")


def for_connections(agent: str) -> Places:
    return _of(agent, "connections")


def renew(*, leaving: bool = False) -> None:
    for places in tuple(_all.values()):
        places.renew(leaving=leaving)
    quotas.flush()


def prune() -> None:
    Share.objects.filter(seen_at__lt=Now() - timedelta(days=1)).exclude(holder="").delete()
