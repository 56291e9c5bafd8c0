"""The Celery tasks. A message only says that runs can advance; the database says the rest."""

from celery import shared_task

from harness.engine import doorbell, worker


@shared_task(name=doorbell.TASK, ignore_result=True)
def advance(run_ids: list[str]) -> None:
    if here := worker.local():
        here.take(run_ids)
