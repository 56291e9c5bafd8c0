"""The Celery tasks."""

from typing import Any

from celery import shared_task

from harness.engine import doorbell, messages, worker
from harness.errors import Unavailable
from harness.models.connections import OUTAGE


@shared_task(name=doorbell.TASK, ignore_result=True)
def advance(run_ids: list[str]) -> None:
    """The message only says that runs can advance; the database says the rest."""
    if here := worker.local():
        here.hear(run_ids)


@shared_task(name="harness.invoke", bind=True, ignore_result=True, acks_late=True, max_retries=None)
def invoke(task: Any, /, *_: object, **message: Any) -> None:
    """Start a run. The message is acknowledged only once the run is stored."""
    try:
        messages.accept_message(message, task.request.id)
    except (Unavailable, *OUTAGE):
        raise task.retry(countdown=2) from None
