"""`set` and `stop` both give named values. Ending the run after a `stop` is the engine's part."""

from harness.calls.context import Context
from harness.dsl import plan
from harness.dsl.expressions import Scope
from harness.privacy.known import marked
from harness.values import Json


def run(context: Context, address: str, step: plan.Step, scope: Scope) -> dict[str, Json]:
    assert isinstance(step.action, plan.Set | plan.Stop)
    return marked("output", step.action.output.render(scope), step.action.output.marks)
