"""A scripted model behind a real socket, and a loop for it to drive."""

import json
import re

from tests.support.stub import chat

CHAT = "/v1/chat/completions"
PLACEHOLDER = re.compile(r"\[REDACTED_[A-Z]+_[0-9a-f]{6}_\d+\]")
ORDER = ("get_order", {"order_id": "A"})


def refund(amount, order_id="A"):
    return "issue_refund", {"order_id": order_id, "amount": amount}


def wire(amount):
    return "wire", {"amount": amount}


def calls(*wanted, id="same", finish="tool_calls"):
    """A reply that asks for tools. Arguments given as text are sent as they are."""
    made = [
        {
            "id": id,
            "type": "function",
            "function": {"name": name, "arguments": x if isinstance(x, str) else json.dumps(x)},
        }
        for name, x in wanted
    ]
    reply = chat(None, tool_calls=made)
    reply["choices"][0]["finish_reason"] = finish
    return reply


def by_turn(*replies):
    """Answers by how far the conversation has got, so a turn that is sent again gets the same."""

    def answer(request):
        turn = sum(message["role"] == "assistant" for message in request.json["messages"])
        reply = replies[min(turn, len(replies) - 1)]
        return reply(request) if callable(reply) else reply

    return answer


def loop(tools="get_order, issue_refund, wire", more="", id="help", model="main"):
    return (
        f"- {{id: {id}, type: agent_loop, model: {model}, user_prompt: \"{{{{input.say ?? 'Help'}}}}\", "
        f"tools: [{tools}], {more}}}\n"
    )


def models(**entries):
    """bizbuddy.yaml. `main` is at /v1 and any other model under its name; each has more keys."""
    lines = "".join(
        f'  {name}: {{base_url: "{{{{var.SHOP}}}}/{"v1" if name == "main" else name}", '
        f"model: stand-in, {'' if 'protocol' in more else 'protocol: openai-chat, '}{more}}}\n"
        for name, more in ({"main": ""} | entries).items()
    )
    return {"bizbuddy.yaml": f"models:\n{lines}roles:\n  support: [erp:read, erp:refund]\n"}


def prompts(world, path=CHAT):
    return [request.json["messages"] for request in world.shop.calls(path)]


def told(world):
    """The results that the model had been given when it was last asked."""
    return [message["content"] for message in prompts(world)[-1] if message["role"] == "tool"]


def go_on(world, run, who="olivia", **more):
    response = world.post(who, f"/runs/{run['run_id']}/continue", more, wait=30)
    assert response.status_code == 200, response.text
    return response.data


def retry(world, run):
    response = world.post("olivia", f"/runs/{run['run_id']}/retry")
    assert response.status_code == 200, response.text
    return world.ended(run)


def set_limits(world, tenant="*", **limits):
    response = world.call("adam", "PUT", "/limits", {"tenant": tenant, **limits})
    assert response.status_code == 200, response.text
    return response.data["items"]
