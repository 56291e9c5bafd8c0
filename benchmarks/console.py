"""Time every page and list call on a large PostgreSQL: `python -m benchmarks.console`.

Exits 1 if a call's P95 is over the limit, or if it makes more queries than it does at a hundredth
of the size. A search of the trail may read through more runs, up to its limit for a page.
Times are those of a real `bizbuddy serve`, with its chores and live traffic.
"""

import argparse
import logging
import math
import multiprocessing
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks import console_calls, console_traffic
from tests.support import servers, shop
from tests.support.installation import Installation
from tests.support.stub import Answer, Stub

LIMIT_MS = 150
FEWEST_RUNS = 10_000  # with fewer, a list lacks some kinds of run, which saves it a query
WEEK = 7 * 24 * 3600


def options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=500)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--changes", type=int, default=10_000)
    parser.add_argument("--samples", type=int, default=20, help="requests for each call")
    parser.add_argument("--only", default="", help="a pattern for 'VIEWER PATH'")
    return parser.parse_args()


def install(stack, agents, runs, changes):
    """A filled installation, and its calls. Django is set up once, so each size needs a process."""
    postgres, redis = servers.Postgres(), servers.Redis()
    for server in (postgres, redis):
        stack.callback(server.remove)
        server.start()
    stub = shop.open_shop(stack.enter_context(closing(Stub())))
    stub.on("/wires", Answer({}, 500))
    site = Installation(
        Path(stack.enter_context(tempfile.TemporaryDirectory())),
        BIZBUDDY_DATABASE_URL=postgres.new_database(),
        BIZBUDDY_BROKER_URL=redis.new_database(),
        BIZBUDDY_VAR_SHOP=stub.url,
        BIZBUDDY_LEASE="9",
    )
    stack.callback(site.close)
    stack.callback(logging.disable)  # or this process would report that the database has stopped
    os.environ.clear()
    os.environ.update(site.env)

    from console.boot import boot

    boot(migrate=True)
    from benchmarks import console_data

    started = time.monotonic()
    site.tokens, site.sessions = console_data.add_accounts()
    names = console_data.fill(agents, runs, changes)
    print(f"{len(names):,} agents, {runs:,} runs, {changes:,} changes", end=": ")
    print(f"filled in {time.monotonic() - started:.0f} s", flush=True)
    site.server = site.serve()
    examples = console_traffic.make_real_runs(site, names)
    console_data.score_everything()
    return site, names, console_calls.every(site, names, examples)


def measure(agents, runs, changes, samples, only):
    """For each call, its P50 and P95 in ms and its cost; and the bound on a search's queries."""
    with ExitStack() as stack:
        site, names, calls = install(stack, agents, runs, changes)
        calls = [call for call in calls if re.search(only, call.name)]
        with console_traffic.flowing(site, names, runs / WEEK):
            times = console_calls.time_all(site, calls, samples)
        site.kill(site.server)
        figures = {x.name: (*percentiles(times[x.name]), console_calls.cost(x)) for x in calls}
        return figures, console_calls.most_scanning()


def percentiles(times):
    return [sorted(times)[math.ceil(share * len(times)) - 1] for share in (0.5, 0.95)]


def baseline(name, small, large):
    """An empty list saves queries, so one that has since filled is held to others at its address."""

    def address(call):
        return call.split()[1].partition("?")[0]

    if not small[name][-1].empty or large[name][-1].empty:
        return small[name][-1]
    alike = (cost for other, (*_, cost) in small.items() if address(other) == address(name))
    return max(alike, key=lambda cost: cost.fixed)


def main():
    given, spawn = options(), multiprocessing.get_context("spawn")
    size = given.agents, given.runs, given.changes
    hundredth = given.agents // 100, max(given.runs // 100, FEWEST_RUNS), given.changes // 100
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as apart:
        small, _ = apart.submit(measure, *hundredth, 1, given.only).result()
        large, bound = apart.submit(measure, *size, given.samples, given.only).result()
    print("\n   P50    P95    CPU    SQL  queries  small  (ms; CPU is Python's, for one request)")
    slow = {name for name, figures in large.items() if figures[1] > LIMIT_MS}
    growing = {x for x in large if large[x][-1].outgrows(baseline(x, small, large), bound)}
    for name, (p50, p95, cost) in sorted(large.items(), key=lambda item: item[1][1]):
        notes = f" ({cost.scanning} read through runs, of {bound} allowed)" * bool(cost.scanning)
        notes += " SLOW" * (name in slow) + " GROWS" * (name in growing)
        columns = " ".join(f"{each:6.0f}" for each in (p50, p95, cost.cpu_ms, cost.sql_ms))
        print(f"{columns} {cost.queries:8} {small[name][-1].queries:6}  {name}{notes}")
    print(
        f"\n{len(large)} calls: {len(slow)} over {LIMIT_MS} ms, {len(growing)} whose queries grow"
    )
    return bool(slow or growing)


if __name__ == "__main__":
    sys.exit(main())
