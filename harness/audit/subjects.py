"""The runs that were about a subject, and the legal holds on them."""

from django.db.models import Q, QuerySet

from harness.models import Event, Hold, Mention, Run


def runs_about(digest: str, tenant: str = "") -> QuerySet[Run]:
    """With their parents and children, since data passes between those."""
    named = set(
        Event.objects.exclude(subject="").filter(subject=digest).values_list("run", flat=True)
    )
    named |= set(Mention.objects.filter(subject=digest).values_list("run", flat=True))
    found, new = set(named), named
    while new:
        kin = Run.objects.filter(Q(pk__in=new) | Q(parent__in=new)).values_list("pk", "parent")
        new = {run_id for pair in kin for run_id in pair if run_id} - found
        found |= new
    return Run.objects.filter(Q(tenant=tenant) if tenant else Q(), pk__in=found)


def under_hold(runs: QuerySet[Run]) -> QuerySet[Run]:
    held = Q(pk__in=[])
    for hold in Hold.objects.all():
        if hold.subject:
            held |= Q(pk__in=runs_about(hold.subject, hold.tenant))
        else:
            held |= Q(tenant=hold.tenant) if hold.tenant else Q(pk__isnull=False)
    return runs.filter(held)
