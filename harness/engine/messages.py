"""Runs that a caller starts by sending a message to the broker."""

import json
import logging

from harness import values
from harness.access import principals
from harness.engine import accept
from harness.engine.requests import read_request
from harness.errors import Denied, Invalid, Refusal, Unavailable
from harness.journal import actions
from harness.models import connections
from harness.values import Json

MAX_BYTES = 2 * 1024 * 1024

log = logging.getLogger(__name__)


def accept_message(message: dict[str, Json], message_id: str) -> None:
    """The broker may deliver it twice, so its id is its idempotency key unless it has one."""
    fields = dict(message)
    token, agent = fields.pop("token", ""), str(fields.pop("agent", ""))[:64].replace("\0", "")
    caller = principals.with_token(token) if isinstance(token, str) and token.isascii() else None
    try:
        if caller is None:
            raise Denied("The message has no valid token.")
        key = str(fields.pop("idempotency_key", None) or message_id)
        accept.invoke(caller, agent, read_request(_exact(fields), key))
    except Unavailable:
        raise
    except Refusal as refusal:
        # Nobody is waiting for an answer, so the refusal goes on the record.
        log.warning("A message for %r was refused: %s", agent, refusal)
        with connections.borrowed():
            who, tenant = (caller.name, caller.tenant) if caller else ("unknown", "")
            actions.record(
                "message_refused",
                who,
                target=message_id[:200],
                agent=agent,
                tenant=tenant,
                reason=str(refusal).replace("\0", ""),
            )


def _exact(fields: dict[str, Json]) -> Json:
    """Celery reads 129.90 as a float. Its shortest text is the number that the caller wrote."""
    try:
        text = json.dumps(fields, default=lambda decimal: values.as_text(decimal))
        if len(text) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        found = values.parse(text.encode())
        if isinstance(found.get("input"), str):  # as JSON text, it keeps every digit
            found["input"] = values.parse(found["input"].encode())
    except (ValueError, TypeError, RecursionError) as error:
        raise Invalid(f"The message can't be read: {error}.") from None
    return found
