"""The effect that really calls a tool, whatever its kind."""

from importlib import import_module

from harness.calls.context import Attempt
from harness.dsl import plan
from harness.plugins import pool
from harness.tools import http
from harness.values import Json


def call(tool: plan.Tool, tool_input: Json, attempt: Attempt) -> Json:
    """Other kinds load when first used, because some need a library that is optional."""
    if tool.plugin:
        assert tool.config.python
        return pool.call(tool.plugin, tool.config.python.function, tool_input, attempt, 10, 512)
    kind = http if tool.kind == "http" else import_module(f"harness.tools.{tool.kind}")
    return kind.call(tool, tool_input, attempt)
