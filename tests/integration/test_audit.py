import csv
import io
from datetime import date, timedelta

from harness.audit.search import COLUMNS
from tests.integration.pages.scenes import look_up, lookup
from tests.integration.pages.visitor import visit
from tests.support.shop import EMAIL
from tests.support.trail import exported, refunded, searched


def runs_in(items):
    return {item["run_id"] for item in items if "seq" in item or item["version"]}


def test_each_filter_finds_its_own_events(world):
    world.release(lookup("old"))
    refund = refunded(world, "A-1", subject="c-1")
    world.decide(world.pending()[0])
    world.ended(refund)
    (looked,) = look_up(world, who="frank", subject="c-2")
    one, other = {refund["run_id"]}, {looked["run_id"]}
    days = [date.fromisoformat(item["at"][:10]) for item in searched(world)]
    first, last = min(days), max(days)
    for filters, expected in (
        ({"agent": "lookup"}, other),
        ({"tool": "issue_refund"}, one),
        ({"tool": "main"}, one),
        ({"tool": "get_order"}, one | other),
        ({"person": "frank"}, other),
        ({"person": "fiona"}, one),
        ({"subject": "c-1"}, one),
        ({"subject": "c-1", "agent": "lookup"}, set()),
        ({"trace": looked["trace_id"]}, other),
        ({"trace": refund["run_id"]}, one),
        ({"kind": "approval_asked"}, one),
        ({"tenant": "north"}, set()),
        ({"start": first, "end": last}, one | other),
        ({"start": "0001-01-01", "end": "8999-01-01"}, one | other),
        ({"start": last + timedelta(1)}, set()),
        ({"end": first - timedelta(1)}, set()),
        ({"end": "1900-01-01"}, set()),
    ):
        assert runs_in(searched(world, **filters)) == expected, filters
    started, done = searched(world, tool="get_order", agent="refund")
    assert (started["status"], done["status"], done["step"]) == ("STARTED", "SUCCESS", "order")
    assert len(started["input_hash"]) >= 32 and "delivered" in done["summary"]
    assert done["resources"]["http_calls"] == 1
    assert searched(world, tool="main")[-1]["resources"]["tokens"] == 15


def test_pages_and_exports_hold_the_same_entries_and_each_export_is_recorded(world):
    world.release()
    for _ in range(3):
        refunded(world, reason="太晚了")
    everything, paged, cursor = [x["id"] for x in searched(world)], [], {}
    while cursor is not None:
        found = world.get("audrey", "/audit/events", limit=7, **cursor)
        paged += [item["id"] for item in found["items"]]
        cursor = found["next"] and {"cursor": found["next"]}
    assert paged == everything and len(set(paged)) == len(paged)

    lines, text = exported(world, "jsonl"), exported(world, "csv")

    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert tuple(rows[0]) == COLUMNS and "太晚了" in text and EMAIL not in text
    assert [x["id"] for x in lines[:-1]] == [x["id"] for x in rows[:-2]] == everything
    assert [x["actor"] for x in searched(world, kind="exported")] == ["audrey"] * 2


def test_a_formula_or_a_script_stays_text(world):
    world.agent('- {id: s, type: set, output: "{{input.say}}"}')
    world.invoke("a", {"say": "=1+1<script>alert(1)</script>"})
    page = visit(world, "audrey", "/audit/?kind=step_completed")
    assert "=1+1<script>" in page and "<script>alert" not in page.html
    (row,) = csv.DictReader(io.StringIO(page.follow("CSV").html))
    assert row["summary"].startswith("'=1+1")


def test_a_bad_filter_is_refused_with_its_cause(world):
    for field, filters in (
        ("end", {"start": "2027-02-01", "end": "2027-01-01"}),
        ("end", {"start": "2027-02-01", "end": "2027-01-01", "format": "csv"}),
        ("start", {"start": "2027-02-30"}),
        ("trace", {"trace": "3fa9", "format": "jsonl"}),
        ("cursor", {"cursor": "next"}),
        ("format", {"format": "xml"}),
    ):
        response = world.call("audrey", "GET", "/audit/events", **filters)
        assert response.status_code == 422, filters
        assert response.data["field"] == field
    page = visit(world, "audrey", "/audit/?since=2027-02-01&until=2027-01-01")
    assert "The last day is before the first" in page
    assert "Paste a whole trace id" in page.go("/audit/?trace=3fa9")
    assert searched(world, kind="exported") == []


def test_a_tenants_auditor_sees_nothing_of_another_tenant(world):
    world.release()
    world.add("nora", ["auditor", "caller", "support"], "north")
    world.add("sam", ["auditor", "caller", "support"], "south")
    hers, his = (refunded(world, who=who, subject="c-1") for who in ("nora", "sam"))
    assert world.call("sam", "GET", f"/runs/{his['run_id']}/evidence").status_code == 200

    for items in (searched(world, "nora", subject="c-1"), exported(world, "jsonl", "nora")):
        assert {x["tenant"] for x in items} == {"north"} and runs_in(items) == {hers["run_id"]}
    assert searched(world, "nora", tenant="south") == []
    assert searched(world, "nora", trace=his["run_id"]) == []
    assert world.call("nora", "GET", f"/runs/{his['run_id']}/evidence").status_code == 404
    html = visit(world, "nora", "/audit/").html
    assert hers["run_id"] in html and his["run_id"] not in html
    assert runs_in(searched(world, tenant="south")) == {his["run_id"]}
