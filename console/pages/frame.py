"""What surrounds every page: the menu with its counts, and the banners."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from harness import conf
from harness.access.principals import May, Principal
from harness.audit import listing
from harness.engine.sweeper import any_worker_alive
from harness.guards import circuits as guards
from harness.models import Action, Change
from harness.versions import routing

MOST_COUNTED = 99


def context(request: HttpRequest) -> dict[str, Any]:
    viewer: Principal | None = getattr(request, "principal", None)
    if viewer is None:
        return {"demo": settings.DEMO}
    circuits = [
        opening for name in routing.open_circuits(None) if (opening := routing.open_circuit(name))
    ]
    return {
        "viewer": viewer,
        "may": {
            "read": viewer.may(May.READ),
            "audit": viewer.may(May.AUDIT),
            "operate": viewer.may(May.OPERATE),
            "control": viewer.may(May.OPERATE) and not viewer.tenant,
        },
        "menu": _menu(viewer, request.path),
        "no_worker": not any_worker_alive(None),
        "open_circuits": circuits,
        "cut_off": sorted(
            {c.name for c in guards.open_now(None).values() if c.target.startswith("tool:")}
        ),
        "alerts": viewer.may(May.AUDIT) and _recent_alerts(viewer),
        "shadow": conf.current().shadow,
        "solo": conf.current().solo,
        "demo": settings.DEMO,
    }


def _recent_alerts(viewer: Principal) -> int:
    alerts = Action.objects.filter(
        kind="security_alert", at__gte=timezone.now() - timedelta(days=1)
    )
    alerts = alerts.filter(tenant=viewer.tenant) if viewer.tenant else alerts
    return alerts[: MOST_COUNTED + 1].count()


def _menu(viewer: Principal, path: str) -> list[dict[str, Any]]:
    def item(
        name: str, label: str, waiting: Any = None, also: tuple[str, ...] = ()
    ) -> dict[str, Any]:
        url = reverse(name)
        count = 0 if waiting is None else waiting.values("pk")[: MOST_COUNTED + 1].count()
        here = path == url or path.startswith(also + (() if url == "/" else (url,)))
        return {
            "url": url,
            "label": label,
            "current": here,
            "count": f"{MOST_COUNTED}+" if count > MOST_COUNTED else count,
        }

    shared = [
        item("runs", _("Runs")),
        item("approvals", _("Approvals"), listing.approvals(viewer, "pending", mine=True)),
    ]
    if not viewer.may(May.READ):
        return shared[::-1]
    return [
        item("dashboard", _("Dashboard"), also=("/agents/", "/snapshots/")),
        *shared,
        item("attention", _("Needs attention"), listing.needing_attention(viewer)),
        item("changes", _("Changes"), Change.objects.filter(status="pending")),
        item("tools", _("Tools")),
        item("costs", _("Costs")),
        item("memories", _("Memories")),
        *([item("audit", _("Audit"))] if viewer.may(May.AUDIT) else []),
        *([] if viewer.tenant else [item("workers", _("Workers"))]),
        *([item("people", _("People"))] if viewer.may(May.ADMINISTER) else []),
    ]
