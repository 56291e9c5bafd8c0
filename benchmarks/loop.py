"""Our CPU for a loop's turn with one tool call, and the size of its journal.

    TEST_BACKEND=servers python -m benchmarks.loop [--callers 8]

It starts a real `serve`, with PostgreSQL and Redis. The model and the tool answer at once, from
this process. CPU is that of the `serve` processes, read from /proc, so it needs Linux.
"""

import argparse
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psycopg

from tests import environment
from tests.support.installation import Installation
from tests.support.loops import CHAT, calls, loop
from tests.support.shop import open_shop
from tests.support.stub import Stub, chat

AGENT = "agent: {name: a}\nsteps:\n" + loop("get_order", "max_turns: 60")
JOURNAL = """
    SELECT count(*), sum(octet_length(payload)), sum(pg_column_size(e.*))
    FROM harness_event e WHERE run_id = %s
"""


def model(request):
    """Looks up a new order in each turn, until it has had as many as it was asked to."""
    messages = request.json["messages"]
    turn = len(messages) // 2 + 1
    if turn == int(messages[0]["content"]):
        return chat("Done.")
    return calls(("get_order", {"order_id": f"A{turn}"}), id=f"call{turn}")


def cpu_ms(group):
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has just ended
            fields = path.read_text().rpartition(")")[2].split()
            ticks += int(fields[11]) + int(fields[12]) if int(fields[2]) == group else 0
    return 1000 * ticks / os.sysconf("SC_CLK_TCK")


def measure(site, server, turns, runs, callers):
    """The CPU of one run, and the last run's id."""
    before = cpu_ms(server.pid)
    with ThreadPoolExecutor(callers) as pool:
        ended = list(pool.map(lambda _: site.invoke("a", {"say": str(turns)}), range(runs)))
    assert {run["status"] for run in ended} == {"completed"}, ended
    return (cpu_ms(server.pid) - before) / runs, ended[-1]["run_id"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callers", type=int, nargs="+", default=[1, 8])
    options = parser.parse_args()
    if not environment.ON_SERVERS:
        parser.error("set TEST_BACKEND=servers")
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(open_shop(Stub())) as stub,
        closing(Installation(Path(folder), BIZBUDDY_VAR_SHOP=stub.url)) as site,
    ):
        del site.env["BIZBUDDY_LEASE"]  # the tests' short one beats more often
        stub.on(CHAT, model)
        server = site.set_up({"agents/a.yaml": AGENT}).serve("--processes", "1")
        measure(site, server, 5, 24, 8)
        for callers in options.callers:
            alone, _ = measure(site, server, 1, 200, callers)
            for turns in (5, 50):
                whole, run_id = measure(site, server, turns, 800 // turns, callers)
                with psycopg.connect(site.env["BIZBUDDY_DATABASE_URL"]) as database:
                    events, payloads, rows = database.execute(JOURNAL, [run_id]).fetchone()
                print(
                    f"{callers} callers, {turns} turns: {(whole - alone) / (turns - 1):.2f} ms a "
                    f"turn ({alone:.1f} ms for a run of one); {events} events, {payloads:,} bytes "
                    f"of payload, {rows:,} with their headers",
                    flush=True,
                )
                stub.received.clear()


if __name__ == "__main__":
    main()
