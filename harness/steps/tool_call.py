from harness.calls.context import Context
from harness.dsl import plan
from harness.dsl.expressions import Scope
from harness.tools import door
from harness.values import Json


def run(context: Context, address: str, step: plan.Step, scope: Scope) -> dict[str, Json]:
    assert isinstance(step.action, plan.ToolCall)
    call(context, address, step, step.action, scope, step.question)
    return {}


def call(
    context: Context,
    address: str,
    step: plan.Step,
    wanted: plan.ToolCall,
    scope: Scope,
    question: plan.Question | None = None,
) -> None:
    if (made := context.state.calls.get(address)) and made.done:
        return
    template = wanted.input
    request = door.Request(
        wanted.tool, lambda: template.render(scope), template.marks, question, scope
    )
    door.call_tool(context, address, step, request)
