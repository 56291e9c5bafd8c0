from django.db import Error
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from console.api.base import Token, answer
from harness.access.principals import May
from harness.engine.sweeper import live_workers
from harness.errors import Unavailable
from harness.insights.workers import certificates


@require_safe
def health(request: HttpRequest) -> HttpResponse:
    """200 while runs can be accepted. With no worker they are still accepted, and wait."""
    try:
        workers, viewer = live_workers().count(), Token()(request)
    except (Error, Unavailable):
        return answer({"status": "down"}, 503)
    body: dict[str, object] = {"status": "ok" if workers else "degraded"}
    if viewer and viewer.may(May.READ):
        body["checks"] = {"database": "ok", "workers": workers}
        if not viewer.tenant and (
            expiries := dict(certificates().values_list("tool", "expires_at"))
        ):
            body["certificates"] = expiries
    return answer(body)
