"""Every call to a model passes here: mask, record, call, record."""

from collections.abc import Callable, Sequence

from harness.calls import attempts
from harness.calls.context import Attempt, Context
from harness.dsl import plan
from harness.dsl.expressions import Scope
from harness.dsl.templates import ON_PIECE, Template
from harness.gateway.messages import Message, Prompt
from harness.guards import circuits
from harness.journal.events import Entry, Kind
from harness.journal.state import Call
from harness.values import Json

_CHARACTERS_PER_TOKEN = 3  # errs on the high side for English


def prompt_text(context: Context, model: plan.Model, template: Template, scope: Scope) -> str:
    """An untrusted model gets placeholders. The template's own words were reviewed, and stay."""
    if not model.config.trusted:
        scope = {**scope, ON_PIECE: context.state.known.mask}
    text: str = template.render(scope)
    return text


def ask(
    context: Context,
    address: str,
    step: plan.Step,
    action: plan.LlmCall,
    earlier: Sequence[str],
    new_messages: Callable[[], list[Message]],
) -> Message:
    """One turn. The journal holds each message once, so `earlier` names the turns before it."""
    model, calls = action.model, context.state.calls

    def prepare(call: Call | None) -> tuple[dict[str, Json], attempts.Perform]:
        said = call.input if call else {"messages": new_messages()}
        history = [
            m for turn in earlier for m in (*calls[turn].input["messages"], calls[turn].output)
        ]
        prompt = Prompt(
            messages=history + said["messages"],
            schema=action.schema.json if action.schema else None,
            options=dict(action.options),
        )

        def perform(attempt: Attempt) -> Entry:
            reply = context.effects.model(model, prompt, attempt)
            if "input_tokens" not in attempt.usage:
                attempt.usage.update(_estimate(prompt["messages"], reply))
            return Entry(Kind.CALL_SUCCEEDED, payload={"output": reply})

        return {} if call else {"input": said}, perform

    first = earlier[0] if earlier else address
    terms = attempts.Terms(
        model.name,
        circuits.Key(f"model:{model.name}", model.endpoint),
        step.attempts,
        model.config.timeout,
        step.timeout,
        first,
    )
    reply: Message = attempts.result_of(context, address, terms, prepare)
    return reply


def _estimate(sent: list[Message], reply: Message) -> dict[str, Json]:
    """A server that reports no usage is not free."""
    read, written = sum(len(m["text"].encode()) for m in sent), len(reply["text"].encode())
    return {
        "input_tokens": read // _CHARACTERS_PER_TOKEN + 1,
        "output_tokens": written // _CHARACTERS_PER_TOKEN + 1,
        "estimated": True,
    }
