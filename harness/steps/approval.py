from dataclasses import replace

from harness.calls import questions
from harness.calls.context import Context
from harness.dsl import plan
from harness.dsl.expressions import Scope
from harness.journal.state import Question
from harness.tools import door
from harness.values import Json


def run(context: Context, address: str, step: plan.Step, scope: Scope) -> dict[str, Json]:
    assert isinstance(step.action, plan.Ask)
    question = step.action.question
    if step.timeout:
        question = replace(question, expires=min(question.expires, step.timeout))
    answer = ask(context, address, step, question, scope)
    by, comment = (answer.by, answer.comment) if answer else (None, "")
    return {"output": {"approved": True, "by": by, "comment": comment}}


def ask(
    context: Context, address: str, step: plan.Step, question: plan.Question, scope: Scope
) -> Question | None:
    about = step.config.description or f"{context.plan.name}: {step.id}"
    return questions.answer_to(context, address, question, door.matter(context, step, about, scope))
