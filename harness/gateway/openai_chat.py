"""The `openai-chat` protocol: OpenAI's chat completions, and the many servers that copy it."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

from harness import values
from harness.errors import ErrorType, Failure
from harness.gateway.messages import Message, Prompt, ToolRequest, without_thinking
from harness.net.reply import Reply, error_type
from harness.values import Json

Post: TypeAlias = Callable[[str, dict[str, str], Json], Reply]

_KEPT_IN_SCHEMAS = {"type", "properties", "required", "items", "enum", "description"}
_CUT_OFF = ("length", "model_length")
_BROKEN_OFF = ("error", "insufficient_system_resource")
_MOST_TOKENS = 10**9


def complete(connection: Json, prompt: Prompt, post: Post, usage: dict[str, Json]) -> Message:
    key = connection["api_key"]
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    body = {"model": connection["model"], "messages": [_outgoing(m) for m in prompt["messages"]]}
    body.update(prompt["options"])
    if prompt["schema"] is not None:
        wanted = {"name": "answer", "schema": reduced(prompt["schema"])}
        body["response_format"] = {"type": "json_schema", "json_schema": wanted}
    reply = post("/chat/completions", headers, body)
    while reply.status in (400, 422) and _give_way(body, reply):
        reply = post("/chat/completions", headers, body)
    return read(reply, usage)


def _give_way(body: Json, refusal: Reply) -> bool:
    """Servers differ on two fields, and say so. The prompt states the schema in any case."""
    complaint = refusal.failure().message
    if "max_tokens" in body and "max_completion_tokens" in complaint:
        body["max_completion_tokens"] = body.pop("max_tokens")
        return True
    named = "response_format" in complaint or "json_schema" in complaint
    return named and body.pop("response_format", None) is not None


def _outgoing(message: Message) -> Json:
    raw = message.get("raw")
    # Providers refuse their own message back if it has neither content nor calls.
    if raw and (raw.get("content") or raw.get("tool_calls")):
        return raw
    return {"role": message["role"], "content": message["text"]}


def reduced(schema: Json) -> Json:
    """The part of JSON Schema that every provider takes. The whole is checked here."""
    if not isinstance(schema, dict):
        return {}
    kept = {key: value for key, value in schema.items() if key in _KEPT_IN_SCHEMAS}
    if "properties" in kept:
        kept["properties"] = {name: reduced(child) for name, child in kept["properties"].items()}
    if "items" in kept:
        kept["items"] = reduced(kept["items"])
    return kept


def read(reply: Reply, usage: dict[str, Json]) -> Message:
    if not reply.ok:
        failure = reply.failure()
        if reply.status == 409 or "tool_use_failed" in failure.message:
            failure.type = ErrorType.SERVER_ERROR  # a passing state, or the model's own slip
        raise failure
    body = reply.json()
    try:
        choice = (body.get("choices") or [{}])[0]
        if error := body.get("error") or choice.get("error"):
            raise _error_in_body(reply, error)
        _count(body.get("usage"), usage)
        if (finish := choice.get("finish_reason")) in _BROKEN_OFF:
            raise _error_in_body(reply, f"the reply ended with finish_reason {finish}")
        if finish in _CUT_OFF:
            choice["message"].pop("tool_calls", None)  # half of the arguments must never run
        message = _incoming(choice["message"])
    except (AttributeError, LookupError, TypeError, ValueError):
        raise reply.unreadable("is not a chat completion; check the model's base_url") from None
    if finish in _CUT_OFF:
        message["truncated"] = True
    if refusal := choice["message"].get("refusal") or finish == "content_filter":
        reason = refusal if isinstance(refusal, str) else "its content filter stopped the reply"
        raise Failure(ErrorType.CLIENT_ERROR, f"the model refused: {reason}")
    return message


def _error_in_body(reply: Reply, error: Json) -> Failure:
    code = str(error.get("code") or error.get("type") or "") if isinstance(error, dict) else ""
    if code.isdecimal() and 400 <= int(code) < 600:
        kind = error_type(int(code))
    elif "rate_limit" in code:
        kind = ErrorType.RATE_LIMITED
    elif "api_key" in code or "authentication" in code:
        kind = ErrorType.AUTH_FAILED
    elif any(word in code for word in ("invalid", "context_length", "not_found")):
        kind = ErrorType.CLIENT_ERROR
    else:
        kind = ErrorType.SERVER_ERROR
    message = f"{reply.host} reported an error: {values.as_text(error)}"
    return Failure(kind, message, retry_after=reply.retry_after())


def _incoming(raw: Json) -> Message:
    content = raw.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    message = Message(role="assistant", text=without_thinking(content))
    if calls := raw.get("tool_calls"):
        message["tool_calls"] = [
            ToolRequest(
                id=call.get("id") or "",
                name=call["function"]["name"],
                arguments=values.as_text(call["function"].get("arguments")) or "{}",
            )
            for call in calls
        ]
    if raw != {"role": "assistant", "content": message["text"]}:
        message["raw"] = raw
    return message


def _count(reported: Json, usage: dict[str, Json]) -> None:
    """Counts that are missing or can't be true are left out, so that the door estimates them."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        read = int(reported["prompt_tokens"])
        # Google leaves thinking out of completion_tokens, but not out of the total or the bill.
        beyond_prompt = int(reported.get("total_tokens") or 0) - read
        written = max(0, int(reported.get("completion_tokens") or 0), beyond_prompt)
        if read > 0 and read + written < _MOST_TOKENS:
            usage.update(input_tokens=read, output_tokens=written)
            details = reported.get("prompt_tokens_details") or {}
            if 0 < (cached := int(details.get("cached_tokens") or 0)) <= read:
                usage["cached_tokens"] = cached
