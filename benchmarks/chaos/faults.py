"""The processes and servers under test, and the seeded plan of what is done to them."""

import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress

import httpx
import psycopg
import redis

from tests.support.installation import COMMAND
from tests.support.waiting import eventually, free_port

# In each 50 faults, dealt round by round so that a short run has every kind too. With more
# faults to processes, none stays up for the lease that it needs before it replaces another.
SHARES = {
    "kill -9": 8,
    "freeze past the lease": 5,
    "SIGTERM": 4,
    "PostgreSQL crash and restart": 4,
    "broker flush": 15,
    "broker stop": 14,
}


class Process:
    """A `serve` or a `worker`, which is started again as a supervisor would."""

    def __init__(self, site, command, number):
        self.site, self.name = site, f"{command}-{number}"
        self.log = site.folder / f"{self.name}.log"
        self.arguments, self.url = [command], None
        if command == "serve":
            address = f"127.0.0.1:{free_port()}"
            self.arguments += ["--bind", address, "--processes", "1"]
            self.url = f"http://{address}"
        self.running = None

    def start(self):
        eventually(self._try_to_start, 120)  # it refuses to start while the database is away

    def _try_to_start(self):
        with self.log.open("ab") as log:
            self._log_from = log.tell()
            self.running = subprocess.Popen(
                [*COMMAND, *self.arguments],
                env=self.site.env,
                cwd=self.site.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self.site.processes.append(self.running)
        eventually(lambda: self.has_exited() or self._is_ready(), 120)
        return not self.has_exited()

    def _is_ready(self):
        time.sleep(0.1)
        if not self.url:
            return b"is ready." in self.log.read_bytes()[self._log_from :]
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False, verify=False).is_success

    def owns_runs(self):
        """None while the database is away. It times the faults, and has no say in the verdict."""
        owners = "SELECT DISTINCT pid FROM harness_worker w JOIN harness_run r ON r.owner = w.id"
        url = self.site.env["BIZBUDDY_DATABASE_URL"]
        with suppress(psycopg.OperationalError), psycopg.connect(url) as database:
            for (pid,) in database.execute(f"{owners} WHERE r.owner <> ''"):
                with suppress(ProcessLookupError):
                    if os.getpgid(pid) == self.running.pid:
                        return True
            return False

    def has_exited(self):
        return self.running.poll() is not None

    def signal(self, number):
        self.site.signal(self.running, number)

    def kill(self):
        self.site.kill(self.running)


class Storm:
    """Each victim has a timeline of its own, so faults overlap."""

    def __init__(self, size, processes, postgres, broker):
        self.size, self.postgres, self.broker = size, postgres, broker
        self.begun, self.surprises = Counter(), []
        dice = random.Random(f"faults {size.seed}")
        deck = sorted((n / share, kind) for kind, share in SHARES.items() for n in range(share))
        kinds = [deck[n % len(deck)][1] for n in range(size.faults)]
        dice.shuffle(kinds)
        self.timelines = {victim: [] for victim in (*processes, postgres, broker)}
        turn = []
        for n, kind in enumerate(kinds):
            if kind.startswith("broker"):
                victim = broker
            elif kind.startswith("PostgreSQL"):
                victim = postgres
            else:
                turn = turn or dice.sample(processes, len(processes))
                victim = turn.pop()
            at = int((n + dice.random()) * size.refunds / size.faults)
            self.timelines[victim].append((at, kind, dice.random()))

    def afflict(self, victim, people):
        """A fault is due at a count of accepted refunds, so it meets traffic on any machine."""
        for at, kind, severity in self.timelines[victim]:
            while len(people.accepted) < at and not people.gone_home.wait(0.05):
                pass
            if people.gone_home.is_set():
                return
            self.begun[kind] += 1
            if isinstance(victim, Process):
                self.check(victim)
                self._hit_process(victim, kind, severity)
            elif kind == "broker flush":
                with redis.Redis(port=victim.port, host="127.0.0.1") as client:
                    client.flushall()
            else:
                victim.stop()
                time.sleep(severity * 2)
                victim.start()

    def check(self, process):
        if process.has_exited():
            self.surprises.append(f"{process.name} exited by itself")
            process.start()

    def _hit_process(self, process, kind, severity):
        _wait_up_to(3, process.owns_runs)
        if kind == "freeze past the lease":
            process.signal(signal.SIGSTOP)
            time.sleep(self.size.lease)
            _wait_up_to(self.size.lease, lambda: process.owns_runs() is False)
            time.sleep(1 + severity)  # for its successor to get ahead of it
            process.signal(signal.SIGCONT)
            return
        if kind == "SIGTERM":
            os.kill(process.running.pid, signal.SIGTERM)
            try:
                if status := process.running.wait(60):
                    self.surprises.append(f"{process.name} exited with {status} on SIGTERM")
            except subprocess.TimeoutExpired:
                self.surprises.append(f"{process.name} outlived SIGTERM by a minute")
        process.kill()
        process.start()


def _wait_up_to(seconds, check):
    give_up = time.monotonic() + seconds
    while not check() and time.monotonic() < give_up:
        time.sleep(0.3)
