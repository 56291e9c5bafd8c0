from django.http import HttpResponse, HttpResponseBase
from ninja import Router

from console.api.base import Request, answer, responses, stream, text_of
from console.api.runs import RunOut, Wait
from harness.engine import accept, requests, streams
from harness.engine.requests import Invocation
from harness.outbox import callbacks

router = Router(tags=["Agents"])

# 424, not a 5xx: clients and proxies retry those, and the run may have moved money.
_STATUSES = {"completed": 200, "queued": 202, "running": 202, "waiting": 202}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat with the same key gets the same run.",
    "schema": {"type": "string", "maxLength": 255},
}
_TRACEPARENT = {
    "name": "traceparent",
    "in": "header",
    "description": "W3C Trace Context. The run takes its trace id, unless it is malformed.",
    "schema": {"type": "string"},
}


@router.post(
    "/agents/{name}/invoke",
    response=responses(RunOut, 202, 424),
    openapi_extra={"parameters": [_KEY, _TRACEPARENT], **text_of("text/event-stream")},
)
def invoke(request: Request, name: str, body: Invocation, wait: Wait = 30) -> HttpResponseBase:
    """Start a run, and wait until it ends or waits for something.

    With `Accept: text/event-stream`, its progress and its answer's text are streamed.
    """
    key = request.META.get("HTTP_IDEMPOTENCY_KEY")
    wanted = requests.Request.of(body, key, request.META.get("HTTP_TRACEPARENT", ""))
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
