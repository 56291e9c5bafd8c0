import re

from tests.integration.pages.visitor import visit
from tests.support.loops import CHAT
from tests.support.stub import chat

NUMBERS = ["0.3", "129.90", "9007199254740993", "0.00000001"]


def test_exact_numbers_reach_a_prompt_and_a_page_in_plain_notation(world):
    world.shop.on(CHAT, chat("Fine"))
    world.agent(
        '- {id: ask, type: llm_call, model: main, user_prompt: "{{0.1 + 0.2}} {{input.n}}"}',
        'output: {sum: "{{0.1 + 0.2}}", n: "{{input.n}}"}',
    )
    body = b'{"input": {"n": [129.90, 9007199254740993, 1e-8]}}'
    run = world.call("carl", "POST", "/agents/a/invoke", body).data
    prompt = world.shop.calls(CHAT)[0].json["messages"][-1]["content"]
    page = visit(world, "audrey", f"/runs/{run['run_id']}/").text
    for text in (prompt, page):
        assert set(NUMBERS) <= set(re.findall(r"\d[\d.]*", text))
