import time
from decimal import Decimal

import pytest

from harness.models import Meter, Run
from tests.integration.pages.visitor import visit
from tests.support.loops import CHAT, ORDER, calls, go_on, loop, models, prompts, set_limits
from tests.support.stub import Answer, Gate, chat
from tests.support.waiting import eventually

ASK = "- {id: ask, type: llm_call, model: main, user_prompt: Well, max_tokens: 100, %s}"
PRICED = models(main="price: {input: 1000, output: 1000}")  # a thousand tokens cost 1


def using(reply, tokens):
    return reply | {"usage": {"prompt_tokens": 1, "completion_tokens": tokens - 1}}


def greedy(request):
    return using(chat("Yes"), request.json["max_tokens"] + 1)


def used(world, name):
    return world.get("adam", "/limits")["items"][0]["used"][name]


@pytest.mark.parametrize("budget", ["tokens: 1000", "cost: 1"])
def test_a_loop_stops_at_its_runs_budget_and_goes_on_with_as_much_again(world, budget):
    world.release(PRICED)
    world.shop.on(CHAT, using(calls(ORDER), 950), chat("Done"))
    world.agent(loop("get_order"), f"budget: {{{budget}}}")
    run = world.invoke("a")
    assert (run["reason"], len(prompts(world))) == ("limit_reached", 1)
    assert world.shop.calls(CHAT)[0].json["max_tokens"] < 1000
    assert go_on(world, run)["output"] == {"text": "Done"}
    assert len(world.shop.calls("/orders/")) == 1


def test_an_answer_that_the_budget_cut_short_is_asked_for_again_once_there_is_more(world):
    world.shop.on(CHAT, calls(ORDER, finish="length"), chat("Done"))
    world.agent(loop(), "budget: {tokens: 1000}")
    run = world.invoke("a")
    assert run["reason"] == "limit_reached"
    assert go_on(world, run, tokens=10_000)["output"] == {"text": "Done"}
    assert prompts(world)[0] == prompts(world)[1]


def test_calls_at_once_cannot_overspend_a_runs_budget(world):
    world.shop.on(CHAT, greedy)
    world.agent(ASK % "for_each: [1, 2, 3, 4, 5, 6]", "budget: {tokens: 350}")
    assert world.invoke("a")["error"]["type"] == "BUDGET_EXCEEDED"
    assert 300 < Run.objects.get().tokens <= 350


def test_a_model_without_a_price_or_usage_is_not_free(world):
    world.shop.on(CHAT, {"choices": chat("word " * 60)["choices"]})
    world.agent(ASK % "for_each: [1, 2, 3, 4, 5, 6], concurrency: 1", "budget: {cost: 0.01}")
    assert world.invoke("a")["error"]["type"] == "BUDGET_EXCEEDED"
    assert 0 < len(prompts(world)) < 6


@pytest.mark.parametrize(
    ("name", "most"), [("tokens_per_day", 110), ("cost_per_month", Decimal("0.11"))]
)
def test_of_fifty_runs_with_budget_for_one_only_one_calls(world, name, most):
    world.release(PRICED)
    world.shop.on(CHAT, gate := Gate(greedy))
    world.agent(ASK % "")
    set_limits(world, "", **{name: most})
    for _ in range(50):
        world.invoke("a", wait=0)
    eventually(lambda: Run.objects.filter(error_type="BUDGET_EXCEEDED").count() == 49)
    gate.open()
    eventually(Run.objects.filter(status="completed").exists)
    assert (len(prompts(world)), used(world, name)) == (1, most * 101 / Decimal(110))
    assert world.get("audrey", "/costs")["items"][0]["calls"] == 1


def test_a_budget_counts_what_was_spent_before_it_was_set_and_not_what_failed(world):
    world.shop.on(CHAT, chat("Yes"), Answer({}, 500), chat("Yes"))
    world.agent(ASK % "")
    world.invoke("a")
    set_limits(world, "", tokens_per_day=1000)
    world.invoke("a")
    assert used(world, "tokens_per_day") == 30


def test_each_tenant_has_its_own_budget_and_a_stopped_loop_goes_on_once_it_is_raised(world):
    world.shop.on(CHAT, using(chat("Yes"), 990))
    world.agent(loop())
    for name, tenant in (("tom", "north"), ("sue", "south")):
        world.add(name, ["caller"], tenant)
    set_limits(world, tokens_per_day=1000)
    _, stopped, other = (world.invoke("a", who=name) for name in ("tom", "tom", "sue"))
    assert (stopped["reason"], other["status"]) == ("limit_reached", "completed")
    assert go_on(world, stopped, tokens=10**6)["reason"] == "limit_reached"
    set_limits(world, "north", tokens_per_day=5000)
    assert go_on(world, stopped)["status"] == "completed"
    set_limits(world)
    assert used(world, "tokens_per_day") == 1980


def test_a_rate_limit_lets_a_minutes_worth_through_and_raising_it_helps_at_once(world):
    world.release(models(main="timeout: 50s"))
    world.agent(ASK % "retry: {attempts: 1}")
    set_limits(world, calls_per_minute=2)
    errors = [world.invoke("a")["error"] for _ in range(3)]
    assert [error and error["type"] for error in errors] == [None, None, "RATE_LIMITED"]
    set_limits(world, tokens_per_minute=1)
    assert world.invoke("a")["status"] == "completed"  # and its 15 tokens are 15 minutes' worth
    set_limits(world, tokens_per_minute=100_000)
    assert world.invoke("a")["status"] == "completed"


def test_a_call_waits_for_its_turn_in_the_bucket(world):
    world.agent(ASK % "")
    set_limits(world, calls_per_minute=6000)
    world.invoke("a")
    Meter.objects.update(used=(emptied := time.time_ns() // 1000 + 300_000))
    run = world.invoke("a")
    assert (run["status"], world.events(run, "call_failed")) == ("completed", [])
    assert time.time_ns() // 1000 > emptied


def test_limits_are_set_on_the_page_and_bad_ones_are_refused(world):
    page = visit(world, "adam", "/costs/")
    for typed in ({"cost_per_day": "1,5"}, {"calls_per_minute": "0"}, {"tenant": "two words"}):
        assert page.press("Set the limits", **typed).status == 422, typed
    assert "Saved" in page.press("Set the limits", tenant="north", cost_per_day="12.50")
    [limit] = world.get("audrey", "/limits")["items"]
    assert (limit["tenant"], limit["cost_per_day"]) == ("north", Decimal("12.5"))
    world.add("tina", ["admin"], "south")
    assert world.get("tina", "/limits")["items"] == []


def test_the_form_starts_from_the_limits_that_are_set_so_changing_one_keeps_the_rest(world):
    set_limits(world, "north", tokens_per_day=5000, cost_per_month=12)
    visit(world, "adam", "/costs/").follow("Edit").press("Set the limits", tokens_per_day="6000")
    (limit,) = world.get("adam", "/limits")["items"]
    assert (limit["tenant"], limit["tokens_per_day"], limit["cost_per_month"]) == (
        "north",
        6000,
        12,
    )
