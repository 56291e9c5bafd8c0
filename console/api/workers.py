from typing import Any

from django.http import HttpResponse
from ninja import Router

from console.api.base import Request, answer, chosen_fields, responses
from harness.insights.workers import staffing

router = Router(tags=["Workers"])

_WORKER = ("id", "host", "pid", "alive", "started_at", "seen_at", "executing")
_LETTER = ("id", "kind", "run_id", "attempts", "error", "due_at")


@router.get("/workers", response=responses(dict[str, Any]))
def list_workers(request: Request, fields: str | None = None) -> HttpResponse:
    """The workers, the longest queues, and the mail and callbacks that aren't getting out."""
    found = staffing(request.auth)
    wanted = chosen_fields(fields, _WORKER)
    return answer(
        {
            "items": [{name: getattr(worker, name) for name in wanted} for worker in found.workers],
            "next": None,
            "queued": dict(found.queued),
            "certificates": [
                {"tool": x.tool, "expires_at": x.expires_at, "renews": x.renews}
                for x in found.certificates
            ],
            "feed": found.feed,
            "archive": found.archive,
            "undelivered": [
                {name: getattr(letter, name) for name in _LETTER} for letter in found.undelivered
            ],
        }
    )
