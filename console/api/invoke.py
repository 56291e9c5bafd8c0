import re

from django.http import HttpResponse, HttpResponseBase
from ninja import Router

from console.api.base import Request, answer, responses, stream
from console.api.runs import RunOut, Wait
from harness.engine import accept, requests, streams
from harness.engine.requests import Invocation
from harness.outbox import callbacks

router = Router(tags=["Agents"])

# 424, not a 5xx: clients and proxies retry those, and the run may have moved money.
_STATUSES = {"completed": 200, "queued": 202, "running": 202, "waiting": 202}
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat with the same key gets the same run.",
    "schema": {"type": "string", "maxLength": 255},
}


@router.post(
    "/agents/{name}/invoke",
    response=responses(RunOut, 202, 424),
    openapi_extra={"parameters": [_KEY]},
)
def invoke(request: Request, name: str, body: Invocation, wait: Wait = 30) -> HttpResponseBase:
    """Start a run, and wait until it ends or waits for something.

    With `Accept: text/event-stream`, its progress and its answer's text are streamed.
    """
    key = request.META.get("HTTP_IDEMPOTENCY_KEY")
    parent = _TRACEPARENT.fullmatch(request.META.get("HTTP_TRACEPARENT", ""))
    wanted = requests.Request.of(body, key, parent[1] if parent else None)
    if "text/event-stream" in request.META.get("HTTP_ACCEPT", ""):
        return stream(
            streams.invoke(request.auth, name, wanted, wait if "wait" in request.GET else 3600)
        )
    run = accept.invoke(request.auth, name, wanted, wait).present(request.auth.name)
    response = answer(run, _STATUSES.get(run["status"], 424))
    if response.status_code == 202:
        response["Location"] = f"/api/v1/runs/{run['run_id']}"
    return response


@router.get("/callback-secret", response=responses(dict[str, str]))
def callback_secret(request: Request) -> HttpResponse:
    """The secret that this account's callbacks are signed with, as Standard Webhooks says."""
    return answer({"secret": callbacks.secret_of(request.auth.name)})
