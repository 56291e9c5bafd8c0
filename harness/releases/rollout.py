"""Release a change."""

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from harness import cache, conf
from harness.access.principals import May, Principal
from harness.errors import Conflict, Denied, NotFound
from harness.journal import actions
from harness.models import Agent, Change
from harness.versions import plans


def check_approver(approver: Principal, change: Change) -> bool:
    """Returns whether the approver is independent, which only solo mode lets them not be."""
    approver.require_for_everyone(May.OPERATE)
    authors = {email for commit in change.commits for email in commit["emails"]}
    if approver.email and approver.email.lower() not in authors:
        return True
    if conf.current().solo:
        return False
    if not approver.email:
        raise Denied(
            f"{approver.name} has no email, so nothing shows that they wrote none of this."
        )
    raise Denied(
        f"{approver.name} ({approver.email}) wrote part of change {change.pk}, so someone else must "
        "release it. To try BizBuddy alone, set BIZBUDDY_SOLO=1."
    )


def release(approver: Principal, change_id: int) -> Change:
    approver.require_for_everyone(May.OPERATE)
    change = Change.objects.filter(pk=change_id).first()
    if change is None:
        raise NotFound("There is no such change.")
    if change.version_id is None:
        raise Conflict("This commit doesn't compile, so it can't be released.")
    independent = check_approver(approver, change)
    version = plans.compiled(change.version_id)
    with transaction.atomic():
        Agent.objects.filter(pk=change.agent).update(
            stable=change, description=version.plan.config.description, revision=F("revision") + 1
        )
        released = Change.objects.filter(pk=change.pk, status=Change.Status.PENDING).update(
            status=Change.Status.RELEASED,
            approver=approver.name,
            independent=independent,
            released_at=timezone.now(),
        )
        change.refresh_from_db()
        if not released:
            raise Conflict(f"This change is {change.status}, not pending.")
        actions.record(
            "released",
            approver.name,
            target=str(change.pk),
            agent=change.agent,
            commit=change.commit,
            version=version.label,
            independent=independent,
        )
    cache.forget_all()
    return change
