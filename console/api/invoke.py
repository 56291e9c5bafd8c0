import re
from typing import Any

from django.http import HttpResponse
from ninja import Router
from pydantic import Field

from console.api.base import Body, Label, Request, answer, responses
from console.api.runs import RunOut, Wait
from harness.engine import accept
from harness.errors import Invalid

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


class Invocation(Body):
    input: dict[str, Any] = {}
    subject: Label | None = Field(None, description="The customer whom the run is about.")
    session: Label | None = Field(None, description="The conversation that the run belongs to.")
    requested_by: Label | None = Field(
        None, description="The person asking, who then can't approve."
    )
    permissions: list[Label] | None = Field(None, description="Narrows the caller's permissions.")


@router.post(
    "/agents/{name}/invoke",
    response=responses(RunOut, 202, 424),
    openapi_extra={"parameters": [_KEY]},
)
def invoke(request: Request, name: str, body: Invocation, wait: Wait = 30) -> HttpResponse:
    """Start a run, and wait until it ends or waits for something."""
    key = request.META.get("HTTP_IDEMPOTENCY_KEY")
    if key is not None and not 0 < len(key) <= 255:
        raise Invalid("An Idempotency-Key has from 1 to 255 characters.", "Idempotency-Key")
    parent = _TRACEPARENT.fullmatch(request.META.get("HTTP_TRACEPARENT", ""))
    wanted = accept.Request(
        body.input,
        key,
        body.subject,
        body.session,
        body.requested_by,
        body.permissions,
        parent[1] if parent else None,
    )
    run = accept.invoke(request.auth, name, wanted, wait).present(request.auth.name)
    response = answer(run, _STATUSES.get(run["status"], 424))
    if response.status_code == 202:
        response["Location"] = f"/api/v1/runs/{run['run_id']}"
    return response
