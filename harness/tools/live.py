"""The effect that really calls a tool, whatever its kind, within its agent's quotas."""

import time
from importlib import import_module

from harness.calls.context import Attempt
from harness.dsl import plan
from harness.errors import ErrorType, Failure
from harness.guards import places, quotas
from harness.models import connections
from harness.tools import http
from harness.values import Json


def call(tool: plan.Tool, tool_input: Json, attempt: Attempt) -> Json:
    allowed = places.for_connections(attempt.agent)
    try:
        limits = quotas.plugin_limits(attempt.agent) if tool.plugin else None
        # The call needs time too, or the wait would become a timeout that the tool is blamed for.
        allowed.wait_for_one(until=(time.time() + attempt.deadline) / 2)
    except connections.OUTAGE:
        raise Failure(ErrorType.RATE_LIMITED, "the agent's quotas couldn't be read") from None
    try:
        if limits:
            return _call_plugin(tool, tool_input, attempt, *limits)
        return by_kind(tool, tool_input, attempt)
    finally:
        allowed.give_back()


def by_kind(tool: plan.Tool, tool_input: Json, attempt: Attempt) -> Json:
    """Other kinds load when first used, because some need a library that is optional."""
    kind = http if tool.kind == "http" else import_module(f"harness.tools.{tool.kind}")
    return kind.call(tool, tool_input, attempt)


def _call_plugin(
    tool: plan.Tool, tool_input: Json, attempt: Attempt, cpu_seconds: int, memory_mb: int
) -> Json:
    from harness.plugins import pool

    assert tool.plugin and tool.config.python
    function, usage = tool.config.python.function, attempt.usage
    try:
        return pool.call(tool.plugin, function, tool_input, attempt, cpu_seconds, memory_mb)
    finally:
        quotas.note_plugin_call(
            attempt.agent, round(usage.get("cpu_ms", 0)), usage.get("memory_kb", 0)
        )
