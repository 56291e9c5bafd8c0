"""Real runs, made through the API, so that the first page of each list has journals behind it."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

# More than a page of each, for the caller in a tenant alone.
ORDERS = {"large": 220, "wire": 110, "small": 110}


def make_real_runs(site, names):
    """Returns the ids that the pages about one thing are asked for."""
    busy = names[0]
    with ThreadPoolExecutor(8) as pool:
        made = {
            order: list(pool.map(lambda o: site.invoke(busy, {"order_id": o}), [order] * count))
            for order, count in ORDERS.items()
        }
        pending = site.pending(ORDERS["large"])
        decided, pending = pending[::2], pending[1::2]
        for response in pool.map(site.decide, decided):
            response.raise_for_status()
    paid = site.ended({"run_id": decided[-1]["run_id"]})
    snapshot = site.post("tina", f"/agents/{busy}/snapshots").raise_for_status().data
    circuit = {"open": True, "reason": "The shop is down."}
    site.call("olivia", "PUT", f"/agents/{names[3]}/circuit", circuit).raise_for_status()
    return {
        "run": paid["run_id"],
        "version": paid["version"],
        "trace": paid["trace_id"],
        "in_doubt": made["wire"][0]["run_id"],
        "approval": pending[0]["id"],
        "several": "&".join(f"id={each['id']}" for each in pending[:50]),
        "snapshot": snapshot["id"],
        "change": site.get("olivia", "/changes", status="pending")["items"][0]["id"],
    }


@contextmanager
def flowing(site, names, per_second):
    """Runs keep ending meanwhile, so readers pay for bringing counts and scores up to date."""
    stop, lots = threading.Event(), random.Random(1)

    def flow():
        while not stop.wait(1 / per_second):
            site.invoke(names[int(len(names) * lots.random() ** 3)], {"order_id": "small"})

    with ThreadPoolExecutor(1) as pool:
        flowed = pool.submit(flow)
        try:
            yield
        finally:
            stop.set()
        flowed.result()
