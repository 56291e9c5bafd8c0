"""Tell the workers that runs can advance. Losing or repeating the message is harmless."""

import logging

from celery import current_app

from harness.threads import Batcher

TASK = "harness.advance"
_MOST_PER_MESSAGE = 200

log = logging.getLogger(__name__)


def _publish(run_ids: list[str]) -> None:
    try:
        current_app.send_task(TASK, [run_ids], retry=False, ignore_result=True)
    except Exception as error:
        log.warning(
            "The broker is not answering (%s); the sweeper will wake the runs.",
            type(error).__name__,
        )


ring = Batcher(_publish, _MOST_PER_MESSAGE).add
"""Call it after the commit. It never blocks, and runs that ring together share one message."""
