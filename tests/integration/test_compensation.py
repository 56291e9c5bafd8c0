import pytest

from tests.support.agents import paths, read, release_saga, tool
from tests.support.stub import Answer, Gate
from tests.support.waiting import eventually

REFUSED = Answer({}, 400)
WOUND_UP = ["release", "release", "ticket"]


def act(world, run, verb, who="olivia", body=None):
    return world.post(who, f"/runs/{run['run_id']}/{verb}", body, wait=0)


def test_a_failure_undoes_the_writes_newest_first_and_then_runs_on_failure(world):
    world.shop.on("/refunds", REFUSED)
    release_saga(world)
    assert world.invoke("a")["status"] == "failed"
    assert paths(world.shop) == ["hold", "hold", "refunds", *WOUND_UP]
    assert [r.json["n"] for r in world.shop.received[3:]] == ["h2", "h1", "pay: CLIENT_ERROR"]


@pytest.mark.parametrize("status", ["rejected", "cancelled"])
def test_a_rejection_or_a_cancel_is_compensated_and_pays_nothing(world, status):
    release_saga(world)
    run = world.invoke("a", {"amount": 500})
    approval = world.pending()[0]
    world.decide(approval, "reject") if status == "rejected" else act(world, run, "cancel", "carl")
    assert world.ended(run)["status"] == status
    assert paths(world.shop) == ["hold", "hold", *WOUND_UP]
    assert world.decide(approval).status_code == 409


def test_a_run_that_times_out_is_compensated(world):
    world.shop.on("/", {})
    world.agent(
        """
        - {id: hold, type: tool_call, tool: hold, compensate: {tool: release}}
        - {id: nap, type: wait, duration: 1h}
        """,
        "timeout: 700ms",
        hold=tool("hold"),
        release=tool("release"),
    )
    error = world.ended(world.invoke("a"))["error"]
    assert (error["type"], error["step"], paths(world.shop)) == (
        "TIMEOUT",
        "nap",
        ["hold", "release"],
    )


def test_a_cancel_during_a_call_keeps_its_result_and_undoes_it(world):
    release_saga(world)
    world.shop.on("/hold", gate := Gate({"id": "late"}))
    run = world.invoke("a", wait=0)
    gate.wait()
    assert act(world, run, "cancel").status_code == 200
    gate.open()
    assert world.ended(run)["status"] == "cancelled"
    assert paths(world.shop) == ["hold", "release", "ticket"]
    assert world.shop.calls("/release")[0].json == {"n": "late"}
    assert act(world, run, "cancel").status_code == 409


@pytest.mark.parametrize(("by_hand", "releases"), [(True, 2), (False, 3)])
def test_a_compensation_that_fails_is_put_to_an_operator(world, by_hand, releases):
    release_saga(world)
    world.shop.on("/refunds", REFUSED)
    world.shop.on("/release", REFUSED, {})
    run = world.invoke("a")
    assert (
        world.get("olivia", "/attention")["items"][0]["reason"]
        == run["reason"]
        == "compensation_failed"
    )
    act(world, run, "settle", body={"happened": by_hand})
    assert world.ended(run)["status"] == "failed"
    assert len(world.shop.calls("/release")) == releases


def test_on_success_runs_after_the_caller_has_its_answer(world):
    release_saga(world)
    world.shop.on("/thank", gate := Gate({}))
    run = world.invoke("a")
    assert run["status"] == "completed"
    gate.wait()
    gate.open()
    eventually(lambda: world.events(run)[-1]["kind"] == "step_completed")
    assert world.run(run)["status"] == "completed"


def test_a_rejection_is_never_answered_by_a_fallback(world):
    world.agent(
        "- {id: pay, type: tool_call, tool: issue_refund, input: {order_id: A, amount: 500}, fallback: {tool: wire, input: {amount: 500}}}",
        "static_fallback: {message: Later}",
    )
    run = world.invoke("a")
    world.decide(world.pending()[0], "reject")
    ended = world.ended(run)
    assert (ended["status"], ended["output"], world.shop.received) == ("rejected", None, [])


@pytest.mark.parametrize(
    ("second", "static", "status", "output", "layer"),
    [
        ({"n": "second"}, ", static_fallback: {n: step}", "completed", "second", ["fallback"]),
        (Answer({}, 503), ", static_fallback: {n: step}", "completed", "step", ["static_fallback"]),
        (Answer({}, 503), "", "failed", "agent", []),
    ],
)
def test_each_layer_of_fallback_answers_in_turn(world, second, static, status, output, layer):
    world.shop.on("/first", Answer({}, 503))
    world.shop.on("/second", second)
    world.agent(
        f"- {{id: look, type: tool_call, tool: first, retry: {{attempts: 1}}, fallback: {{tool: second}}{static}}}",
        "static_fallback: {n: agent}",
        first=read("first"),
        second=read("second"),
    )
    run = world.invoke("a")
    assert (run["status"], run["output"], run["degraded"]) == (status, {"n": output}, bool(layer))
    assert [event["payload"]["layer"] for event in world.events(run, "step_completed")] == layer


def test_a_retry_repeats_no_finished_write_and_keeps_the_approval(world):
    world.shop.on("/refunds", REFUSED, {"refund_id": "at last"})
    world.agent("""
        - {id: fee, type: tool_call, tool: wire, input: {amount: 1}}
        - {id: pay, type: tool_call, tool: issue_refund, input: {order_id: A, amount: 500}}
        """)
    run = world.invoke("a")
    world.decide(world.pending()[0])
    assert world.ended(run)["status"] == "failed"
    assert act(world, run, "retry", "carl").status_code == 403

    assert act(world, run, "retry").status_code == 200

    assert world.ended(run)["output"] == {"refund_id": "at last"}
    assert paths(world.shop) == ["wires", "refunds", "refunds"]
    assert act(world, run, "retry").status_code == 409


def test_a_retry_makes_an_undone_write_anew_with_a_new_key_and_builds_on_that(world):
    world.shop.on("/hold", {"id": "old"}, {"id": "new"})
    world.shop.on("/release", {})
    world.shop.on("/ship", REFUSED, {})
    world.agent(
        """
        - {id: hold, type: tool_call, tool: hold, input: {n: 7}, compensate: {tool: release}}
        - {id: label, type: set, output: "box {{steps.hold.output.id}}"}
        - {id: ship, type: tool_call, tool: ship, input: {n: "{{steps.label.output}}"}}
        """,
        hold=tool("hold", more='idempotent: true\nidempotency_key: "hold-{{input.n}}"'),
        release=tool("release"),
        ship=tool("ship"),
    )
    run = world.invoke("a")
    act(world, run, "retry")
    assert world.ended(run)["status"] == "completed"
    assert paths(world.shop) == ["hold", "ship", "release", "hold", "ship"]
    assert [r.json["n"] for r in world.shop.calls("/ship")] == ["box old", "box new"]
    assert len({r.headers["idempotency-key"] for r in world.shop.calls("/hold")}) == 2
    assert b"Before the retry" in world.browser("olivia").get(f"/runs/{run['run_id']}/").content


def test_a_retried_loop_goes_on_from_its_failed_item(world):
    world.shop.on("/wires", {"id": "1"}, REFUSED, {"id": "x"})
    world.agent(
        '- {id: pay, type: tool_call, tool: wire, for_each: [1, 2, 3], input: {amount: "{{item}}"}}'
    )
    run = world.invoke("a")
    assert world.post("olivia", "/runs/retry", {"run_ids": [run["run_id"], "nonsense"]}).data[
        "retried"
    ] == [run["run_id"]]
    assert len(world.ended(run)["output"]) == 3
    assert [r.json["amount"] for r in world.shop.received] == [1, 2, 2, 3]


def test_a_run_that_a_later_one_has_overtaken_is_not_retried(world):
    world.shop.on("/wires", REFUSED, {"id": "paid"})
    world.agent(
        "- {id: pay, type: tool_call, tool: wire, input: {amount: 1}}",
        'one_at_a_time: "{{input.id}}"',
    )
    first = world.invoke("a", {"id": "A"})
    assert world.invoke("a", {"id": "A"})["status"] == "completed"
    assert act(world, first, "retry").status_code == 409


def test_the_waiting_runs_of_one_version_are_cancelled_together(world):
    world.agent("- {id: ask, type: approval}")
    old = [world.invoke("a") for _ in range(2)]
    world.agent("- {id: ask, type: approval, title: New}")
    new = world.invoke("a")
    assert world.post("olivia", "/runs/cancel", {"agent": "a", "version": "v1"}).data == {
        "cancelled": 2
    }
    assert [world.ended(run)["status"] for run in old] == ["cancelled"] * 2
    assert world.run(new)["status"] == "waiting"
