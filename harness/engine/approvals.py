"""A person's side of an approval: deciding it."""

from django.db import transaction
from django.utils import timezone

from harness import values
from harness.access import visibility
from harness.access.principals import Principal
from harness.engine import signals
from harness.errors import Conflict, Denied, Invalid
from harness.journal import actions, reader
from harness.journal.events import Kind
from harness.models import Approval

MAX_COMMENT = 2000


def decide(person: Principal, approval_id: str, *, approve: bool, comment: str = "") -> Approval:
    approval = visibility.approval(person, approval_id)
    if why_not := why_not_decidable(person, approval):
        raise Denied(why_not)
    return record_decision(approval, person.name, approve, comment, own=_is_own(person, approval))


def why_not_decidable(person: Principal, approval: Approval) -> str:
    if visibility.decidable(person).filter(pk=approval.pk).exists():
        return ""
    if _is_own(person, approval):
        return "You made this request, so someone else must decide it."
    return f"Only members of {' or '.join(approval.groups.strip('|').split('|'))} decide this."


def _is_own(person: Principal, approval: Approval) -> bool:
    names = {person.name.lower(), person.email.lower()} - {""}
    return approval.principal == person.name or approval.requested_by in names


def record_decision(
    approval: Approval, by: str, approve: bool, comment: str, *, own: bool
) -> Approval:
    comment, run = comment.strip(), approval.run
    if approval.status != Approval.Status.PENDING:
        raise Conflict(_too_late(approval))
    if not approve and not comment:
        raise Invalid("Say why you reject it: a rejection needs a comment.", "comment")
    if len(comment) > MAX_COMMENT:
        raise Invalid(f"A comment is limited to {MAX_COMMENT:,} characters.", "comment")
    status = Approval.Status.APPROVED if approve else Approval.Status.REJECTED
    masked = (
        reader.fold(run.trace_id, reader.entries(run)).known.mask_text(comment) if comment else ""
    )
    sealed = reader.cipher_of(run).seal(values.encode(masked), f"{approval.pk} comment")
    with transaction.atomic():
        signals.nudge(run.id)
        now = timezone.now()
        still_open = Approval.objects.filter(pk=approval.pk, status="pending", expires_at__gt=now)
        decided = still_open.update(status=status, decided_by=by, decided_at=now, comment=sealed)
        approval.refresh_from_db(fields=["status", "decided_by", "decided_at", "comment"])
        if not decided:
            raise Conflict(_too_late(approval))
        answer = {"id": approval.pk, "status": status.value, "comment": comment}
        signals.send(run, Kind.APPROVAL_DECIDED, approval.address, by, **answer)
        actions.record(
            f"approval_{status.value}",
            by,
            target=run.id,
            agent=run.agent,
            tenant=run.tenant,
            approval=approval.pk,
            own_request=own,
        )
    return approval


def _too_late(approval: Approval) -> str:
    if approval.decided_by:
        return f"This was already decided by {approval.decided_by}, who {approval.status} it."
    if approval.status == Approval.Status.WITHDRAWN:
        return "This request was withdrawn, because its run has stopped."
    return "This request has expired."
