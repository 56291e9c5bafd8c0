import pytest

from tests.support.agents import paths, tool
from tests.support.stub import HANG_UP, Answer, Gate

WIRE = """
    - {id: pay, type: tool_call, tool: wire, input: {amount: 9.90}, fallback: {tool: other, input: {}}}
    - {id: after, type: set, output: "{{steps.pay.output.id}}"}
    """
UNCLEAR = [HANG_UP, Answer({}, 500), Answer(b"<html>", 200), Answer({"wrong": 1})]


def settle(world, run, who="olivia", **body):
    return world.post(who, f"/runs/{run['run_id']}/settle", body)


def in_doubt(world, *answers):
    world.shop.on("/wires", *answers)
    world.agent(WIRE, other=tool("other"))
    run = world.invoke("a")
    assert (run["status"], run["reason"]) == ("waiting", "write_in_doubt")
    return run


@pytest.mark.parametrize("answer", UNCLEAR)
def test_an_unclear_answer_is_put_to_an_operator_and_no_fallback_pays(world, answer):
    run = in_doubt(world, answer)
    (item,) = world.get("olivia", "/attention")["items"]
    assert (item["run_id"], item["reason"]) == (run["run_id"], "write_in_doubt")
    assert str(item["calls"][0]["input"]["amount"]) == "9.90"

    assert settle(world, run, happened=True, output={"id": "found"}).status_code == 200

    assert world.ended(run)["output"] == "found"
    assert paths(world.shop) == ["wires"]
    assert not world.get("olivia", "/attention")["items"]


def test_sending_again_sends_the_same_bytes_and_key(world):
    run = in_doubt(world, HANG_UP, {"id": "second"})
    settle(world, run, happened=False)
    assert world.ended(run)["output"] == "second"
    assert len({(r.body, r.headers["idempotency-key"]) for r in world.shop.received}) == 1


def test_a_settlement_needs_an_operator_a_fitting_output_and_the_present_attempt(world):
    run = in_doubt(world, HANG_UP)
    assert settle(world, run, "carl", happened=False).status_code == 403
    assert settle(world, run, happened=True).data["field"] == "output"
    assert settle(world, run, happened=False, attempt=1).status_code == 200
    world.until(run, reason="write_in_doubt")
    assert settle(world, run, happened=False, attempt=1).status_code == 409
    assert len(world.shop.received) == 2


def test_an_idempotent_write_is_sent_again_by_itself_with_its_key(world):
    world.shop.on("/refunds", HANG_UP, Answer({}, 502), {"refund_id": "one"})
    world.release()
    assert world.invoke("refund", {"order_id": "small-1"})["output"] == {"refund_id": "one"}
    assert len({r.headers["idempotency-key"] for r in world.shop.calls("/refunds")}) == 1


def test_a_refusal_after_an_unclear_answer_does_not_clear_the_doubt(world):
    world.shop.on("/pay", Answer({}, 500), Answer({}, 409))
    world.agent(
        "- {id: pay, type: tool_call, tool: pay, retry: {attempts: 2}}",
        pay=tool("pay", more="idempotent: true"),
    )
    assert world.invoke("a")["reason"] == "write_in_doubt"


def test_past_its_window_an_idempotent_write_is_not_sent_again(world):
    world.shop.on("/pay", Answer({}, 500))
    world.agent(
        "- {id: pay, type: tool_call, tool: pay}",
        pay=tool("pay", more="idempotent: true\nidempotency_window: 100ms"),
    )
    assert world.invoke("a")["reason"] == "write_in_doubt"
    assert len(world.shop.received) == 1


def test_a_write_that_was_certainly_not_made_may_be_retried_and_fall_back(world):
    world.shop.on("/wires", Answer({}, 429))
    world.shop.on("/other", {"id": "other"})
    world.agent(
        WIRE.replace("tool: wire,", "tool: wire, retry: {attempts: 2},"), other=tool("other")
    )
    run = world.invoke("a")
    assert (run["output"], run["degraded"], paths(world.shop)) == (
        "other",
        True,
        ["wires", "wires", "other"],
    )


@pytest.mark.parametrize("happened", [True, False])
def test_a_cancelled_run_does_not_end_while_a_write_is_in_doubt(world, happened):
    run = in_doubt(world, HANG_UP)
    assert world.post("carl", f"/runs/{run['run_id']}/cancel").data["reason"] == "write_in_doubt"
    settle(world, run, happened=happened, output={"id": "x"})
    assert world.ended(run)["status"] == "cancelled"
    assert len(world.shop.received) == 1


def test_no_further_item_is_sent_while_one_is_in_doubt(world):
    world.shop.on("/wires", HANG_UP, {"id": "x"})
    world.agent(
        '- {id: pay, type: tool_call, tool: wire, for_each: [1, 2, 3], input: {amount: "{{item}}"}}'
    )
    run = world.invoke("a")
    assert len(world.shop.received) == 1
    settle(world, run, happened=True, output={"id": "first"})
    assert [item["id"] for item in world.ended(run)["output"]] == ["first", "x", "x"]


def test_a_circuit_that_closes_while_the_fallback_pays_does_not_pay_again(world):
    def set_circuit(is_open):
        body = {"open": is_open, "reason": "The bank's outage"}
        assert world.call("olivia", "PUT", "/tools/wire/circuit", body).status_code == 200

    world.shop.on("/other", gate := Gate({"id": "other"}))
    world.agent(WIRE, other=tool("other"))
    set_circuit(True)
    run = world.invoke("a", wait=0)
    gate.wait()
    set_circuit(False)
    gate.open()

    assert world.ended(run)["output"] == "other"
    assert paths(world.shop) == ["other"]
