from harness.calls.context import Context
from harness.dsl import plan
from harness.dsl.expressions import Scope
from harness.errors import ErrorType, Failure
from harness.gateway import door, structured
from harness.gateway.messages import Message
from harness.values import Json


def run(context: Context, address: str, step: plan.Step, scope: Scope) -> dict[str, Json]:
    action, restore = step.action, context.state.known.restore
    assert isinstance(action, plan.LlmCall)
    reply = door.ask(context, address, step, action, (), lambda: opening(context, action, scope))
    if action.schema is None:
        if reply.get("truncated") and not reply["text"]:
            message = "the model reached its token limit before it began to answer"
            raise Failure(ErrorType.VALIDATION_ERROR, message)
        return {"output": {"text": restore(reply["text"])}}
    try:
        return {"output": structured.read(reply, action.schema, restore)}
    except structured.Misfit as misfit:
        correction = Message(role="user", text=structured.correction(misfit))
    reply = door.ask(context, f"{address}/2", step, action, [address], lambda: [correction])
    try:
        return {"output": structured.read(reply, action.schema, restore)}
    except structured.Misfit as misfit:
        message = (
            f"the model's answer didn't fit the output_schema, even when asked again: {misfit}"
        )
        raise Failure(ErrorType.VALIDATION_ERROR, message) from None


def opening(context: Context, action: plan.LlmCall, scope: Scope) -> list[Message]:
    system = []
    if action.system_prompt:
        system.append(door.prompt_text(context, action.model, action.system_prompt, scope))
    if action.schema:
        system.append(structured.instruction(action.schema))
    user = Message(
        role="user", text=door.prompt_text(context, action.model, action.user_prompt, scope)
    )
    return [Message(role="system", text="\n\n".join(system)), user] if system else [user]
