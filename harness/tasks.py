"""The Celery tasks."""

from typing import Any

from celery import concurrency, shared_task, signals

from harness.embedded import runtime
from harness.engine import doorbell, messages, worker
from harness.errors import Unavailable
from harness.models.connections import OUTAGE

_in_a_hosts_worker = False


@shared_task(name=doorbell.TASK, ignore_result=True)
def advance(run_ids: list[str]) -> None:
    """The message only says that runs can advance; the database says the rest."""
    if _in_a_hosts_worker:
        _start()  # in case the database was away when this process began
    if here := worker.local():
        here.hear(run_ids)


@shared_task(name="harness.invoke", bind=True, ignore_result=True, acks_late=True, max_retries=None)
def invoke(task: Any, /, *_: object, **message: Any) -> None:
    """Start a run. The message is acknowledged only once the run is stored."""
    try:
        messages.accept_message(message, task.request.id)
    except (Unavailable, *OUTAGE):
        raise task.retry(countdown=2) from None


@signals.celeryd_init.connect
def _join_a_hosts_worker(conf: Any, options: dict[str, Any], **_: object) -> None:
    """Only `celery worker` sends this. Each process that runs its tasks then executes runs too."""
    global _in_a_hosts_worker
    _in_a_hosts_worker = True
    pool = concurrency.get_implementation(options.get("pool_cls") or conf.worker_pool)
    if pool is concurrency.get_implementation("prefork"):
        signals.worker_process_init.connect(_start)
        signals.worker_process_shutdown.connect(_stop)
    else:
        signals.worker_ready.connect(_start)
        signals.worker_shutdown.connect(_stop)


def _start(**_: object) -> None:
    runtime.start(general=True)


def _stop(**_: object) -> None:
    runtime.stop()
