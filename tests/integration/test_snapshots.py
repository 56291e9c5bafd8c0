import json

from tests.integration.pages.scenes import ask_refund, control, edited, log
from tests.integration.pages.visitor import visit
from tests.support.shop import EMAIL


def test_a_snapshot_keeps_each_unfinished_run_as_it_stood_masked(world):
    world.release(
        edited("agents/refund.yaml", "permissions:", "timeout: 5m\n          permissions:")
    )
    world.invoke("refund", {"order_id": "small"})
    run, approval = ask_refund(world, reason=f"Write to {EMAIL}")

    page = visit(world, "olivia", "/agents/refund/").press("Take a snapshot")
    world.decide(approval)
    world.ended(run)

    download = page.follow("Download")
    assert download.response["Content-Disposition"].startswith("attachment")
    (context,) = json.loads(download.html)["runs"]
    assert (context["run_id"], context["status"]) == (run["run_id"], "waiting")
    assert (context["steps"], context["principal"]) == (["pay"], "carl")
    assert 0 < context["seconds_left"] <= 300
    assert list(context["variables"]["steps"]) == ["order", "judge"]
    assert "1 run was unfinished" in page
    (listed,) = world.get("audrey", "/agents/refund/snapshots")["items"]
    for text in (
        page.html,
        download.html,
        world.call("audrey", "GET", f"/snapshots/{listed['id']}").text,
    ):
        assert EMAIL not in text and "[REDACTED_EMAIL_" in text
    assert page.follow("Dashboard").go("/changes/").follow("Snapshot taken").path == page.path


def test_a_snapshot_of_an_idle_agent_is_empty_and_one_of_no_agent_is_refused(world):
    world.release()
    assert control(world, "refund", "snapshots")["runs"] == []
    assert "0 runs were unfinished" in visit(world, "adam", "/agents/refund/").press("snapshot")
    for method in ("POST", "GET"):
        assert world.call("olivia", method, "/agents/refnud/snapshots").status_code == 404


def test_a_tenant_captures_and_sees_only_its_own_runs(world):
    world.release()
    world.add("ann", ["caller", "support", "operator"], "acme")
    ask_refund(world)
    hers, _ = ask_refund(world, who="ann")

    everyones, own = (control(world, "refund", "snapshots", who) for who in ("olivia", "ann"))

    assert everyones["count"] == 2
    assert [context["run_id"] for context in own["runs"]] == [hers["run_id"]]
    assert world.call("ann", "GET", f"/snapshots/{everyones['id']}").status_code == 404
    assert [entry["actor"] for entry in log(world, "ann", kind="snapshot_taken")] == ["ann"]
