"""The agents as MCP tools, called by the official SDK's client."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from wsgiref.simple_server import WSGIRequestHandler, make_server

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from console.wsgi import application
from harness.models import Action, Run

SMALL = {"order_id": "small"}


@pytest.fixture
def ask(world, monkeypatch):
    """Calls one method of the SDK's client, and gives its result or its error."""
    world.release()
    monkeypatch.setattr(WSGIRequestHandler, "log_message", lambda *_: None)
    server = make_server("127.0.0.1", 0, application)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    async def session(token, method, *arguments, **options):
        url = f"http://127.0.0.1:{server.server_port}/api/v1/mcp"
        headers = {"Authorization": f"Bearer {token}"}
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=30) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            try:
                return await getattr(client, method)(*arguments, **options)
            except MCPError as error:
                return error

    with ThreadPoolExecutor(1) as loop:  # Playwright may have a loop in this thread
        yield lambda who, *arguments, **options: loop.submit(
            asyncio.run, session(world.token(who), *arguments, **options)
        ).result()
    server.shutdown()
    server.server_close()


def test_a_caller_sees_and_calls_only_the_agents_that_it_may_invoke(ask):
    refund, _ = ask("carl", "list_tools").tools
    assert (refund.name, refund.input_schema["required"]) == ("refund", ["order_id"])
    assert [tool.name for tool in ask("cody", "list_tools").tools] == ["bizbuddy_get_run"]
    assert isinstance(ask("cody", "call_tool", "refund", SMALL), MCPError)
    assert (Run.objects.count(), Action.objects.filter(kind="denied").count()) == (0, 1)


def test_a_call_is_one_run_however_often_its_key_is_sent(ask):
    meta = {"bizbuddy/idempotency-key": "k"}
    first, again = (ask("carl", "call_tool", "refund", SMALL, meta=meta) for _ in range(2))
    assert (first.is_error, first.structured_content["output"]) == (False, {"refund_id": "re_1"})
    assert again.structured_content["run_id"] == first.structured_content["run_id"]


def test_a_run_that_waits_is_followed_by_its_caller_alone(world, ask):
    result = ask("carl", "call_tool", "refund", {"order_id": "A-1"})
    run = result.structured_content
    assert (result.is_error, run["status"]) == (False, "waiting")
    world.decide(world.pending()[0], "reject")
    world.ended(run)
    follow = ("call_tool", "bizbuddy_get_run", {"run_id": run["run_id"]})
    result = ask("carl", *follow)
    assert (result.is_error, result.structured_content["status"]) == (True, "rejected")
    assert isinstance(ask("cody", *follow), MCPError)


def test_a_wrong_call_is_told_why_and_starts_nothing(world, ask):
    result = ask("carl", "call_tool", "refund", {})
    assert result.is_error and "'order_id' is required" in result.content[0].text
    assert "nobody" in str(ask("carl", "call_tool", "nobody", {}))
    call = {"id": 1, "method": "tools/call"}
    bodies = [
        b"{",
        [],
        call | {"params": 1},
        call | {"params": {"name": "\0"}},
        {"id": 1, "method": "x"},
    ]
    codes = [world.post("carl", "/mcp", body).data["error"]["code"] for body in bodies]
    assert codes == [-32700, -32600, -32602, -32602, -32601]
    assert Run.objects.count() == 0
