"""Tell a caller that their run has ended, signed as Standard Webhooks says."""

import base64
import time
from datetime import UTC, datetime

from standardwebhooks import Webhook

from harness import values
from harness.engine import outcomes
from harness.errors import ErrorType, Failure
from harness.journal import events, reader
from harness.models import Letter, connections
from harness.net import http
from harness.net.keys import keyring
from harness.net.pool import pool_for
from harness.versions import plans

TIMEOUT = 15


def secret_of(account: str) -> str:
    """Each account has its own, so one caller can't forge a callback to another."""
    halves = (keyring().digest(f"callback{half}", account.encode()) for half in (1, 2))
    return "whsec_" + base64.b64encode(b"".join(halves)).decode()


def send(letter: Letter) -> None:
    run, outcome = letter.run, outcomes.of([letter.run])[0]
    if not outcome.ended:
        return  # it was retried, and its next ending has a letter of its own
    accepted = events.unseal(
        reader.stored([run.id], seq=1)[run.id][0], reader.cipher_of(run)
    ).payload
    body, now = values.encode(outcome.present(run.principal)), datetime.now(UTC)
    headers: dict[str, str] = {
        "Content-Type": "application/json",
        "webhook-id": letter.pk,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret_of(run.principal)).sign(letter.pk, now, body.decode()),
    }
    rules = plans.compiled(run.version_id).plan.egress
    connections.give_back()
    reply = http.send(
        http.Request(
            "POST",
            accepted["callback_url"],
            time.time() + TIMEOUT,
            pool_for("callbacks", 100, TIMEOUT),
            rules,
            headers,
            body,
            reviewed_host=False,
        )
    )
    if not reply.ok:
        raise Failure(ErrorType.SERVER_ERROR, f"{reply.host} answered {reply.status}")
