"""Tools of the kind `python`: functions that this process has registered."""

from collections.abc import Callable

from harness.calls.context import Attempt
from harness.dsl import plan
from harness.errors import ErrorType, Failure
from harness.values import Json

registered: dict[str, Callable[[Json, Attempt], Json]] = {}


def call(tool: plan.Tool, tool_input: Json, attempt: Attempt) -> Json:
    assert tool.config.python
    name = tool.config.python.function
    if name not in registered:
        raise Failure(
            ErrorType.INTERNAL, f"this process has no function '{name}' marked with @tool"
        )
    return registered[name](tool_input, attempt)
