"""`python -m benchmarks.chaos`. Exits 1 if a promise was broken."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos.run import Size, run

TAKEOVER_LIMIT = 15


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=Size.seed)
    parser.add_argument("--refunds", type=int, default=Size.refunds)
    parser.add_argument("--faults", type=int, default=Size.faults)
    parser.add_argument(
        "--seconds", type=int, default=Size.seconds, help="the least that the refunds take"
    )
    parser.add_argument("--lease", type=int, default=Size.lease)
    size = Size(**vars(parser.parse_args()))
    folder = Path(tempfile.mkdtemp(prefix="bizbuddy-chaos-"))
    print(f"{size}\nEach process's log is in {folder}.", flush=True)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it stops what it started
    report = run(size, folder)

    for title, counts in report.figures.items():
        print(f"\n{title}")
        for name, count in sorted(counts.items()):
            print(f"  {count:>7,}  {name}")
    times = " and ".join(f"{seconds:.1f} s" for seconds in report.takeovers)
    print(f"\nA killed worker's runs moved on after {times}, with a lease of {size.lease} s.")
    broken = dict(report.broken)
    if max(report.takeovers) > TAKEOVER_LIMIT:
        broken[f"takeover slower than {TAKEOVER_LIMIT} s"] = [times]
    for promise, cases in broken.items():
        print(f"FAILED, {promise}: {len(cases):,}, such as {', '.join(cases[:3])}")
    if not broken:
        print("Every promise was kept.")
    return bool(broken)


sys.exit(main())
