import re
from datetime import datetime

import pytest

from tests.support.shop import EMAIL
from tests.support.stub import Answer, chat

PATH = "/v1/chat/completions"
PLACEHOLDER = re.compile(r"\[REDACTED_EMAIL_[0-9a-f]{6}_\d\]")
SCHEMA = "output_schema: {approve: boolean}"


def ask(world, *answers, step=""):
    world.shop.on(PATH, *answers)
    world.agent(f"- {{id: m, type: llm_call, model: main, user_prompt: 'Well?', {step}}}")
    return world.invoke("a")


def cut_off(content):
    answer = chat(content)
    answer["choices"][0]["finish_reason"] = "length"
    return answer


def test_a_text_answer_completes_and_its_tokens_are_recorded(world):
    run = ask(world, chat("<think>Hm.</think>Yes \0\ufffd🎉"), step="temperature: 0.2")
    assert run["output"] == {"text": "Yes \0\ufffd🎉"}
    assert b'"temperature":0.2' in world.shop.received[0].body
    usage = world.events(run, "call_succeeded")[0]["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (10, 5)


def test_usage_that_cannot_be_true_is_estimated(world):
    run = ask(world, chat("Yes") | {"usage": {"prompt_tokens": 2**64}})
    usage = world.events(run, "call_succeeded")[0]["usage"]
    assert usage["estimated"]
    assert min(usage["input_tokens"], usage["output_tokens"]) > 0


def test_a_misfit_is_repaired_in_a_second_turn_that_says_what_was_wrong(world):
    run = ask(world, chat({"approve": "yes"}), chat('```json\n{"approve": true}\n```'), step=SCHEMA)
    assert run["output"] == {"approve": True}
    first, second = (request.json["messages"] for request in world.shop.received)
    assert '"approve"' in first[0]["content"]
    assert second[:-1] == [*first, {"role": "assistant", "content": '{"approve": "yes"}'}]
    assert "'approve' is not of type" in second[-1]["content"]


def test_there_is_only_one_repair_turn(world):
    run = ask(world, chat(None), cut_off({"approve": True}), step=SCHEMA)
    assert (run["error"]["type"], len(world.shop.received)) == ("VALIDATION_ERROR", 2)
    assert "token limit" in run["error"]["message"]


def test_a_model_that_only_thinks_until_its_limit_fails(world):
    assert "token limit" in ask(world, cut_off("<think>Let me"))["error"]["message"]


def test_an_error_inside_a_200_is_retried_only_if_it_is_an_outage(world):
    run = ask(world, {"error": {"code": 502}}, {"error": {"code": 401}}, chat("Yes"))
    assert (run["status"], len(world.shop.received)) == ("failed", 2)
    failed = [event["payload"]["error"]["type"] for event in world.events(run, "call_failed")]
    assert failed == ["SERVER_ERROR", "AUTH_FAILED"]


def test_the_retry_is_not_made_before_retry_after(world):
    run = ask(world, Answer({}, 429, {"Retry-After": "0.4"}), chat("Yes"))
    assert run["status"] == "completed"
    first, second = (datetime.fromisoformat(e["at"]) for e in world.events(run, "call_started"))
    assert (second - first).total_seconds() >= 0.4


def test_a_retry_after_beyond_the_deadline_fails_without_waiting(world):
    run = ask(world, Answer({}, 429, {"Retry-After": "300"}), step="timeout: 1m")
    assert (run["error"]["type"], len(world.shop.received)) == ("RATE_LIMITED", 1)


@pytest.mark.parametrize("trusted", [False, True])
def test_only_a_trusted_model_sees_personal_data_and_the_tool_gets_the_real_value(world, trusted):
    def pick_the_second(request):
        return chat({"to": request.json["messages"][1]["content"].split()[1]})

    world.shop.on(PATH, lambda r: chat(r.json["messages"][1]["content"]), pick_the_second)
    world.shop.on("/mail", {})
    world.agent(
        """
        - {id: order, type: tool_call, tool: get_order, input: {order_id: A}}
        - id: m
          type: llm_call
          model: main
          user_prompt: "{{input.email}} {{steps.order.output.email}} {{input.note}}"
          output_schema: {to: string}
        - {id: send, type: tool_call, tool: mail, input: {to: "{{steps.m.output.to}}"}}
        """,
        "input_schema: {email: string, note: string}\npersonal: [email]\noutput: {sent: true}",
        mail="""
            auth_level: WRITE
            sensitivity: PUBLIC
            input_schema: {to: string}
            http: {method: POST, url: "{{var.SHOP}}/mail", json: "{{input}}"}
            """,
    )
    if trusted:
        config = (world.folder / "bizbuddy.yaml").read_text()
        world.release({"bizbuddy.yaml": config.replace("model: ", "trusted: true, model: ")})

    run = world.invoke("a", {"email": "ann@example.com", "note": f"邮箱{EMAIL}谢谢"})

    assert world.shop.calls("/mail")[0].json == {"to": EMAIL}
    first, repair = world.shop.calls(PATH)
    prompt = first.json["messages"][1]["content"]
    if trusted:
        assert prompt == f"ann@example.com {EMAIL} 邮箱{EMAIL}谢谢"
    else:
        ann, li, li_again = PLACEHOLDER.findall(prompt)
        assert ann != li == li_again
        assert b"@example.com" not in first.body + repair.body
    assert "@example.com" not in str(world.events(run))
