from collections.abc import Callable

from harness.calls.context import Context
from harness.dsl import plan
from harness.dsl.expressions import Scope
from harness.gateway import door
from harness.values import Json


def run(context: Context, address: str, step: plan.Step, scope: Scope) -> dict[str, Json]:
    action = step.action
    assert isinstance(action, plan.Embed)
    found = vector_of(
        context,
        address,
        step,
        action.model,
        lambda: door.prompt_text(context, [action.model], action.text, scope),
    )
    return {"output": {"vector": found}}


def vector_of(
    context: Context, address: str, step: plan.Step, model: plan.Model, text: Callable[[], str]
) -> Json:
    turn = door.Turn([model], lambda: {"texts": [text()]}, lambda said: said)
    return door.ask(context, address, step, turn)["vectors"][0]
