import csv
import io
import re
from datetime import date, timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from harness.releases.git import open_branch
from tests.integration.pages.scenes import control, log, lookup, start, threshold
from tests.integration.pages.visitor import visit
from tests.support import shop


@pytest.fixture
def story(world):
    """Mateo's change to `lookup` goes out, and comes back."""
    shop.commit(world.folder, shop.CONFIG)
    shop.git(world.folder, "remote", "add", "origin", "git@git.example.com:shop/agents.git")
    start(world)
    (change,) = world.propose(lookup("new"), "mateo", "Ask the new index").new
    world.post("adam", f"/changes/{change.pk}/release", {"percent": 10, "reason": "Reviewed"})
    control(world, "lookup", "gray", percent=50, reason="Looks fine")
    control(world, "lookup", "rollback", reason="It wasn't")
    return change


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


def test_the_log_tells_who_changed_what_who_allowed_it_and_why(world, story):
    page = visit(world, "audrey", "/changes/?agent=lookup")

    commit = story.commit[:8]
    for line in (
        f"Rolled back v2 → v1 It wasn't olivia {commit} Mateo adam",
        f"Share changed v2 10% → 50% Looks fine olivia {commit} Mateo adam",
        f"Released v2 10% Reviewed adam {commit} Mateo adam",
    ):
        assert re.search(rf"\d\d:\d\d:\d\d\.\d{{3}} lookup {line}", page.text), page
    assert f"https://git.example.com/shop/agents/commit/{story.commit}" in page.addresses("https:")
    change = page.follow("Rolled back v2")
    assert "Approved by adam" in change
    assert "<del>old</del>" in change.html and "<ins>new</ins>" in change.html


def test_the_page_its_export_and_the_api_filter_alike(world, story):
    page = visit(world, "audrey", "/changes/")
    first, last = (date.fromisoformat(log(world)[i]["at"][:10]) for i in (-1, 0))
    theirs = ["rolled_back", "gray_set", "released", "change_proposed"]
    for wanted, kinds in (
        ({"agent": "refund"}, ["released", "change_proposed"]),
        ({"person": "mateo"}, theirs),
        ({"person": "Mateo@example.com"}, theirs),
        ({"person": "adam", "kind": "gray_set"}, ["gray_set"]),
        ({"person": "nobody"}, []),
        ({"since": first, "until": last, "kind": "rolled_back"}, ["rolled_back"]),
        ({"since": last + timedelta(1)}, []),
        ({"until": first - timedelta(1)}, []),
    ):
        filtered = page.press("Filter", **wanted)
        assert ("No change matches" in filtered) == (not kinds)
        assert [row["kind"] for row in rows_of(filtered.follow("Export").html)] == kinds
        query = {{"since": "start", "until": "end"}.get(k, k): str(v) for k, v in wanted.items()}
        assert [entry["kind"] for entry in log(world, **query)] == kinds

    assert "Write the date as 2027-01-31" in page.press("Filter", since="yesterday")
    assert "before the first" in page.press("Filter", since="2027-02-01", until="2027-01-01")


def test_an_exported_cell_is_never_a_formula(world):
    world.release()
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)"]
    texts = ['退款, "paused"\nfor now', "1=1"]
    for reason in formulas + texts:
        control(world, "refund", "guard", on=True, reason=reason)

    exported = world.call("audrey", "GET", "/changes/log", format="csv", kind="guard_set")

    rows = rows_of(exported.text)[::-1]
    assert [row["reason"] for row in rows] == [f"'{cell}" for cell in formulas] + texts
    assert re.fullmatch(r"[-\d]{10}T[:\d]{8}\.\d{3}\+00:00", rows[0]["at"])


def test_the_diff_includes_changed_tools_and_models(world):
    world.release()
    models = {"bizbuddy.yaml": shop.CONFIG["bizbuddy.yaml"].replace("stand-in", "larger")}
    world.propose(threshold(500) | models)

    page = visit(world, "olivia", "/changes/").follow("Review")

    assert "Approval threshold raised from 100 to 500" in page
    assert "tools/issue_refund.yaml" in page and "<ins>500</ins>" in page.html
    assert "bizbuddy.yaml" in page and "<ins>larger</ins>" in page.html
    assert "agents/refund.yaml" not in page


def test_a_commit_links_to_its_host_without_credentials(tmp_path):
    shop.commit(tmp_path, {})
    for remote, page in {
        "https://ci:t0ken@git.example.com/a/b.git": "https://git.example.com/a/b/commit/{commit}",
        "ssh://git@git.example.com:2222/a/b/c": "https://git.example.com/a/b/c/commit/{commit}",
        "git@bitbucket.org:a/b.git": "https://bitbucket.org/a/b/commits/{commit}",
        "/srv/git/agents": "",
    }.items():
        shop.git(tmp_path, "config", "remote.origin.url", remote)
        with open_branch(str(tmp_path)) as branch:
            assert branch.commit_url() == page


def test_listing_changes_does_not_load_the_commits_that_each_holds(world):
    start(world)
    with CaptureQueriesContext(connection) as queries:
        assert world.get("audrey", "/changes")["items"]
    read = [query["sql"] for query in queries if "harness_change" in query["sql"]]
    assert read and not any('"commits"' in sql for sql in read)
