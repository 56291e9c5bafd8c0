import logging
from decimal import Decimal

import pytest

from console.celery import app
from harness.models import Action, Run
from tests.support import shop
from tests.support.waiting import eventually

WIRE = '- {id: pay, type: tool_call, tool: wire, input: {amount: "{{input.amount}}"}}'


@pytest.fixture
def send(world):
    world.agent(WIRE, "input_schema: {amount: number, email: string?}\npersonal: [email]")
    usual = {"token": world.token("carl"), "agent": "a", "input": {"amount": 5}}

    def through_the_broker(task_id=None, **fields):
        app.send_task("harness.invoke", kwargs=usual | fields, task_id=task_id)

    return through_the_broker


def paid(world, count=1):
    """What the bank got, once that many runs have completed."""
    eventually(lambda: Run.objects.filter(status="completed").count() >= count or refusals())
    assert not refusals()
    return sorted(request.body.decode() for request in world.shop.calls("/wires"))


def refusals():
    return list(Action.objects.filter(kind="message_refused"))


def test_a_message_starts_a_run_that_belongs_to_the_tokens_account(world, send):
    send(subject="customer-1")
    assert paid(world) == ['{"amount":5}']
    assert len(world.get("carl", "/runs")["items"]) == 1


@pytest.mark.parametrize("same", [{"task_id": "m-1"}, {"idempotency_key": "order-1"}])
def test_a_message_that_is_delivered_again_starts_no_second_run(world, send, same):
    for _ in range(3):
        send(**same)
    send(input={"amount": 6})
    assert paid(world, 2) == ['{"amount":5}', '{"amount":6}']
    assert Run.objects.count() == 2


def test_a_message_and_a_request_share_their_idempotency_keys(world, send):
    send(idempotency_key="order-1")
    paid(world)
    body, key = {"input": {"amount": 5}}, {"Idempotency-Key": "order-1"}
    again = world.call("carl", "POST", "/agents/a/invoke", body, key)
    assert again.data["run_id"] == Run.objects.get().pk


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"amount": 0.1}, "0.1"),
        ({"amount": 1e-8}, "0.00000001"),
        ({"amount": 9007199254740993}, "9007199254740993"),
        ({"amount": Decimal("129.90")}, "129.90"),
        ({"amount": Decimal("12345678901234567890.10")}, "12345678901234567890.10"),
        ('{"amount": 12345678901234567890.10}', "12345678901234567890.10"),
    ],
)
def test_numbers_arrive_exactly(world, send, given, sent):
    send(input=given)
    assert paid(world) == [f'{{"amount":{sent}}}']


def test_half_an_emoji_does_not_lose_the_message(world, send):
    send(input={"amount": 5, "email": "a\ud83d\0"})
    assert paid(world) == ['{"amount":5}']


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"token": "bb_wrong"}, "no valid token"),
        ({"token": None}, "no valid token"),
        ({"token": ["密"]}, "no valid token"),
        ({"agent": "b"}, "no agent named 'b'"),
        ({"agent": "b\ud83d\0"}, "no agent named"),
        ({"input": {"amount": shop.EMAIL}}, "amount"),
        ({"input": {"amount": float("nan")}}, "can't be read"),
        ({"input": {"amount": Decimal("1e999999999")}}, "can't be read"),
        ({"input": {"amount": 5, "email": b"bytes"}}, "can't be read"),
        ({"input": f'{{"email": "{shop.EMAIL}"'}, "can't be read"),
        ({"input": {"email": "x" * 2**21}}, "larger than the limit"),
        ({"inptu": {}}, "inptu"),
        ({"idempotency_key": "k" * 256}, "255 characters"),
        ({"idempotency_key": ""}, "255 characters"),
    ],
)
def test_a_refusal_is_on_the_record_with_no_token_or_personal_data(
    world, send, caplog, fields, why
):
    caplog.set_level(logging.INFO)
    send("m-1", **{"input": {"amount": 5, "email": shop.EMAIL}} | fields)
    (refusal,) = eventually(refusals)
    assert (why in refusal.reason, refusal.target) == (True, "m-1")
    assert why in caplog.text
    for private in (world.token("carl"), "bb_wrong", shop.EMAIL):
        assert private not in caplog.text + str(vars(refusal))
    assert not Run.objects.exists()


def test_an_account_that_may_not_invoke_is_refused(world, send):
    send(token=world.token("fiona"))
    (refusal,) = eventually(refusals)
    assert (refusal.actor, "the role caller" in refusal.reason) == ("fiona", True)


def test_a_message_waits_while_the_queue_is_full(world, send, settings, caplog):
    caplog.set_level(logging.INFO)
    world.worker.stop()
    settings.BIZBUDDY = settings.BIZBUDDY | {"queue_limit": 1}
    send()
    send(input={"amount": 6, "email": shop.EMAIL})
    eventually(lambda: "Retry in" in caplog.text)
    world.start_worker()
    assert paid(world, 2) == ['{"amount":5}', '{"amount":6}']
    assert world.token("carl") not in caplog.text
    assert shop.EMAIL not in caplog.text


def test_a_message_with_a_misspelt_task_does_not_put_its_token_in_the_log(world, caplog):
    message = {"token": world.token("carl"), "input": {"email": shop.EMAIL}}
    app.send_task("harness.invok", kwargs=message)
    eventually(lambda: "harness.invok" in caplog.text)
    assert world.token("carl") not in caplog.text
    assert shop.EMAIL not in caplog.text
