from harness.calls.context import Attempt
from harness.dsl import plan
from harness.values import Json


def call(
    plugin: plan.Plugin,
    function: str,
    given: Json,
    attempt: Attempt,
    cpu_seconds: float,
    memory_mb: int,
) -> Json:
    raise NotImplementedError
