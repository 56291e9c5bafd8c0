"""The part of a process that executes runs."""

import logging
import secrets
import time
import traceback
from collections.abc import Sequence

from harness import conf, threads
from harness.calls.context import Effects
from harness.engine import channel, claims, driver
from harness.engine.driver import Driver, Loaded
from harness.engine.sweeper import Sweeper
from harness.errors import LostRun
from harness.gateway import live as live_models
from harness.journal.journal import Journal
from harness.models import connections
from harness.tools import http as live_tools

LIVE = Effects(live_tools.call, live_models.call)
CLAIM_AT_ONCE = 200

log = logging.getLogger(__name__)
_running: list["Worker"] = []


def local() -> "Worker | None":
    return _running[-1] if _running else None


class Worker:
    """With `only`, it keeps to those runs and leaves the rest to the installation's workers."""

    def __init__(self, effects: Effects = LIVE, only: list[str] | None = None) -> None:
        self.id = secrets.token_hex(8)
        self.effects, self.only = effects, only
        self.draining = False
        self.executing: dict[str, Driver] = {}
        self._sweeper = Sweeper(self)
        self.wake_by = self._sweeper.wake_by

    def start(self) -> None:
        self._sweeper.start()
        _running.append(self)

    def stop(self, patience: float = 60) -> None:
        """Finish the calls in flight and hand the runs over, so that no write is left in doubt."""
        self.draining = True
        if self in _running:
            _running.remove(self)
        give_up = time.monotonic() + patience
        while self.executing and time.monotonic() < give_up:
            time.sleep(0.02)
        self._sweeper.stop()

    @property
    def room(self) -> int:
        return 0 if self.draining else conf.current().capacity - len(self.executing)

    def start_here(self, journal: Journal, turn: bytes | None) -> None:
        """Local start: the run is accepted, claimed and begun in one commit. Returns after it."""
        run_id, new = journal.identity.id, Driver(self, turn)
        self._enlist(run_id, new)
        try:
            new.begin(journal)
            new.take_turn()
        except BaseException:
            self._dismiss(run_id, new)
            raise
        threads.spawn(self._drive, run_id, new, None)

    def take(self, run_ids: Sequence[str] | None = None) -> int:
        """Claim ready runs and drive them. Those that there is no room for stay due."""
        most = min(self.room, CLAIM_AT_ONCE)
        if most <= 0 or (run_ids is not None and not run_ids):
            return 0
        with connections.borrowed():
            runs = claims.claim(self.id, most, run_ids)
            loaded = driver.load(runs) if runs else []
        for each in loaded:
            new = Driver(self, each.run.turn and bytes(each.run.turn))
            self._enlist(each.run.id, new)
            threads.spawn(self._drive, each.run.id, new, each)
        return len(loaded)

    def _drive(self, run_id: str, its_driver: Driver, loaded: Loaded | None) -> None:
        try:
            if loaded:
                its_driver.resume(loaded)
                its_driver.take_turn()
            its_driver.drive()
        except LostRun:
            log.warning("Run %s has another owner now.", run_id)
        except Exception as error:
            # The heartbeat frees the run. The error's own text may quote the run's data.
            where = "".join(traceback.format_tb(error.__traceback__))
            log.error("%s while driving run %s:\n%s", type(error).__name__, run_id, where)
        finally:
            self._dismiss(run_id, its_driver)

    def _enlist(self, run_id: str, its_driver: Driver) -> None:
        self.executing[run_id] = channel.executing_here[run_id] = its_driver

    def _dismiss(self, run_id: str, its_driver: Driver) -> None:
        # The run may have been released and claimed again, by a new driver, already.
        for registry in (self.executing, channel.executing_here):
            if registry.get(run_id) is its_driver:
                registry.pop(run_id, None)
