"""Asking a person: the run's side of an approval."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial

from harness import values
from harness.calls.context import Context, Pending
from harness.dsl import plan
from harness.dsl.expressions import Scope
from harness.errors import ErrorType, Failure
from harness.journal import state
from harness.journal.events import Kind
from harness.models import Approval, ids
from harness.models.runs import Reason
from harness.privacy.known import marked
from harness.values import Json, Mark


def answer_to(
    context: Context,
    address: str,
    question: plan.Question,
    scope: Scope,
    *,
    about: str,
    tool: str = "",
    tool_input: Json = None,
    marks: Sequence[Mark] = (),
) -> state.Question | None:
    """The approval, or None if none is needed. Raises Failure on a no, and Pending until then."""
    asked = context.state.questions.get(address)
    if asked is None:
        if question.when and not question.when(scope):
            return None
        payload = marked("input", tool_input, marks)
        _ask(context, address, tool, question, payload | _wording(question, scope, about, payload))
        asked = context.state.questions[address]
    if asked.status == "pending":
        if context.now < asked.expires_at:
            raise Pending(Reason.APPROVAL.value, asked.expires_at)
        close(context, [address], Approval.Status.EXPIRED)
    if asked.status == "expired":
        raise Failure(ErrorType.EXPIRED, "nobody decided before the approval expired")
    if asked.status != "approved":
        raise Failure(ErrorType.REJECTED, f"rejected by {asked.by}: {asked.comment}")
    return asked


def close(context: Context, addresses: Sequence[str], status: Approval.Status) -> None:
    """The fence makes this safe: if a decision got in first, none of it is stored."""
    for address in addresses:
        context.record(Kind.APPROVAL_DECIDED, address, status=status.value)
    asked = [context.state.questions[address].id for address in addresses]
    for start in range(0, len(asked), 500):
        rows = Approval.objects.filter(pk__in=asked[start : start + 500])
        update = partial(rows.update, status=status, decided_at=ids.moment(context.now))
        context.journal.also.append(update)


def _wording(
    question: plan.Question, scope: Scope, about: str, payload: dict[str, Json]
) -> dict[str, Json]:
    fields = payload["input"] if isinstance(payload["input"], dict) else {}
    amount = question.amount.render(scope) if question.amount else fields.get("amount")
    show = marked("show", question.show.render(scope), question.show.marks)
    return {
        "title": question.title.render(scope) if question.title else about,
        "show": show["show"],
        "amount": _as_number(amount),
        "currency": values.as_text(fields.get("currency")),
        "marks": [*payload.get("marks", ()), *show.get("marks", ())],
    }


def _as_number(amount: Json) -> Decimal | None:
    with suppress(ValueError):
        return values.number(values.as_text(amount))
    return None


def _ask(
    context: Context, address: str, tool: str, question: plan.Question, wording: dict[str, Json]
) -> None:
    approval_id, expires_at = ids.new_id(), context.now + int(question.expires * 1000)
    groups = question.approvers or ("approver",)
    context.record(
        Kind.APPROVAL_ASKED,
        address,
        tool,
        id=approval_id,
        approvers=groups,
        expires_at=expires_at,
        **wording,
    )
    summary = context.state.known.mask(wording, wording["marks"])
    del summary["marks"]
    run, journal, rows = context.identity, context.journal, context.new_approvals
    if not rows:
        journal.also.append(partial(Approval.objects.bulk_create, rows, batch_size=500))
    rows.append(
        Approval(
            id=approval_id,
            run_id=run.id,
            address=address,
            tenant=run.tenant,
            agent=run.agent,
            version_id=run.version_id,
            tool=tool,
            groups=f"|{'|'.join(groups)}|",
            principal=run.principal,
            requested_by=context.state.accepted.get("requested_by", "").lower(),
            summary=journal.cipher.seal(values.encode(summary), approval_id),
            created_at=ids.moment(context.now),
            expires_at=ids.moment(expires_at),
        )
    )
