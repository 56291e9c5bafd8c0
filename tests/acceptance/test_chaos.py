"""The short form of the chaos run, and the audit that judges it."""

import pytest

from benchmarks.chaos.faults import SHARES
from benchmarks.chaos.run import Size, run
from benchmarks.chaos.shop import Order, audit

WELL_PAID = {
    "approved": True,
    "runs": {"r"},
    "holds": ["h"],
    "payments": [(200, True)],
    "closings": ["paid"],
}


@pytest.mark.chaos
def test_no_refund_is_lost_or_paid_twice_while_everything_fails(tmp_path):
    report = run(Size(refunds=800, faults=14, seconds=20, lease=3), tmp_path)

    assert not report.broken, f"the logs are in {tmp_path}"
    assert report.figures["Faults"].keys() == SHARES.keys()
    assert report.figures["The engine"]["runs taken over"]
    assert {"paid by card", "paid by bank"} <= report.figures["Refunds"].keys()


@pytest.mark.parametrize(
    ("entries", "broken"),
    [
        ({}, []),
        ({"closings": []}, ["lost"]),
        ({"runs": {"r", "another"}}, ["more than one run"]),
        ({"payments": [(200, True)] * 2}, ["paid twice"]),
        ({"payments": [(200, False)]}, ["paid without approval"]),
        ({"payments": [(201, True)]}, ["paid the wrong amount"]),
        ({"holds": ["h", "another"]}, ["stock held twice"]),
        ({"payments": [], "closings": ["unpaid"]}, ["stock still held after a failure"]),
        ({"releases": ["h"]}, ["stock released after a payment"]),
        ({"payments": []}, ["ended with the wrong story"]),
    ],
)
def test_the_audit_names_what_is_wrong_in_a_ledger(entries, broken):
    order = Order("o", "bank", 200, declined=False, deserved=True, **WELL_PAID | entries)
    assert list(audit([order], {"o": "r"}, with_operator=set())) == broken
