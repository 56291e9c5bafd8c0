"""This process's pools of plugin processes, one for each version."""

import logging
import os
import threading
import time
from collections import deque
from pathlib import Path

from harness import conf, threads
from harness.calls.context import Attempt
from harness.dsl import plan
from harness.errors import ErrorType, Failure
from harness.plugins import allowances, confinement
from harness.plugins.environments import Unloadable
from harness.plugins.guest.context import ToolContext
from harness.plugins.process import Call, Process
from harness.values import Json

MAX_PROCESSES = 16
KEPT = 2  # of a warm version: one to call, and its spare
MAX_STARTING = 2  # loading is work for the CPU, which the runs need too
IDLE_SECONDS = 120.0
TEND_SECONDS = 2.0

log = logging.getLogger(__name__)


class Pool:
    def __init__(self, plugin: plan.Plugin, home: Path) -> None:
        self.plugin, self._home = plugin, home
        self.size = self._starting = 0  # `size` counts those that are starting
        self.problem = ""  # why the latest one didn't start
        self._idle: list[Process] = []
        self._waiting: deque[threads.Mailbox[Process | Failure]] = deque()
        self._lock = threading.Lock()
        self._kept_until, self._tended, self._closed = 0.0, False, False

    @property
    def is_warm(self) -> bool:
        return self.size > self._starting

    def keep_warm(self, seconds: float) -> None:
        with self._lock:
            self._kept_until = time.monotonic() + seconds
            if self.size < KEPT and not self._starting:
                self._grow()

    def take(self, deadline: float, memory_mb: int) -> Process:
        while True:
            process = self._next(deadline)
            if process.is_at_rest() and process.has_room(memory_mb):
                return process
            process.reusable = False
            self.give_back(process)

    def _next(self, deadline: float) -> Process:
        with self._lock:
            if self._idle:
                process = self._idle.pop()  # the latest, so that those not needed grow old
                if not (self._idle or self._starting):
                    self._grow()  # a spare
                return process
            if self._closed:
                raise Failure(ErrorType.INTERNAL, f"{self.plugin} was unloaded")
            turn: threads.Mailbox[Process | Failure] = threads.Mailbox()
            self._waiting.append(turn)
            self._grow()
        if (given := turn.get(deadline - time.time())) is None:
            with self._lock:
                if (given := turn.get(0)) is None:
                    self._waiting.remove(turn)
                    message = f"no process of {self.plugin} became free in time"
                    raise Failure(ErrorType.TIMEOUT, message)
        if isinstance(given, Failure):
            raise given
        return given

    def give_back(self, process: Process) -> None:
        with self._lock:
            if process.reusable and not self._closed:
                self._offer(process)
                return
            self.size -= 1
            if self._waiting or not (self._idle or self._starting):
                self._grow()
        process.stop()

    def close(self) -> None:
        with self._lock:
            self._closed, idle, self._idle = True, self._idle, []
            self.size -= len(idle)
            self._fail_waiting(f"{self.plugin} was unloaded")
        for process in idle:
            process.stop()

    def _offer(self, process: Process) -> None:
        if self._waiting:
            self._waiting.popleft().put(process)
        else:
            self._idle.append(process)

    def _fail_waiting(self, message: str) -> None:
        while self._waiting:
            self._waiting.popleft().put(Failure(ErrorType.INTERNAL, message))

    def _grow(self) -> None:
        at_once = MAX_STARTING if self.is_warm else 1  # the first builds the environment
        if self.size < MAX_PROCESSES and self._starting < at_once and not self._closed:
            self.size, self._starting = self.size + 1, self._starting + 1
            threads.spawn(self._start)
            if not self._tended:
                self._tended = True
                threads.spawn(self._tend)

    def _start(self) -> None:
        try:
            process = Process(self.plugin, self._home, confined=not confinement.obstacle())
        except Exception as error:
            expected = isinstance(error, Unloadable)
            problem = str(error) if expected else f"{self.plugin} could not start"
            log.error("%s", problem, exc_info=not expected)
            with self._lock:
                self.size, self._starting, self.problem = self.size - 1, self._starting - 1, problem
                if not self.size:
                    self._fail_waiting(problem)
            return
        with self._lock:
            self._starting, self.problem = self._starting - 1, ""
            if len(self._waiting) > self._starting + 1:
                self._grow()
        self.give_back(process)

    def _tend(self) -> None:
        while True:
            time.sleep(TEND_SECONDS)
            with self._lock:
                if not self.size:
                    self._tended = False
                    return
                now, idle, self._idle = time.monotonic(), self._idle, []
                kept = idle[-KEPT:] if now < self._kept_until else []
                for process in idle:
                    wanted = process in kept or now - process.idle_since < IDLE_SECONDS
                    if wanted and process.is_at_rest():
                        self._idle.append(process)
                retired = [process for process in idle if process not in self._idle]
                self.size -= len(retired)
            for process in retired:
                process.stop()


_pools: dict[tuple[int, Path, str], Pool] = {}


def of(plugin: plan.Plugin) -> Pool:
    """Raises Failure where it can't be confined and no admin has allowed it."""
    home = conf.current().home
    key = os.getpid(), home, plugin.digest
    if reason := allowances.barred(plugin.name):
        if running := _pools.pop(key, None):
            running.close()
        raise Failure(ErrorType.PERMISSION_DENIED, reason)
    return _pools.get(key) or _pools.setdefault(key, Pool(plugin, home))


def close_all() -> None:
    for key in list(_pools):
        if key[0] == os.getpid() and (pool := _pools.pop(key, None)):
            pool.close()


def call(
    plugin: plan.Plugin,
    function: str,
    given: Json,
    attempt: Attempt,
    cpu_seconds: float,
    memory_mb: int,
) -> Json:
    attempt.usage.update(cpu_ms=0, memory_kb=0)
    context, pool = ToolContext.of(attempt), of(plugin)
    quotas, record = (cpu_seconds, memory_mb), (attempt.notes, attempt.usage)
    process = pool.take(attempt.deadline, memory_mb)
    try:
        return process.call(Call(function, given, context, attempt.rules, *quotas, *record))
    finally:
        pool.give_back(process)
