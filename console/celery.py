import logging

from celery import Celery
from celery.worker.consumer import consumer

app = Celery("bizbuddy", include=["harness.tasks"], fixups=[])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()

_QUOTING = {
    getattr(consumer, name)
    for name in (
        "UNKNOWN_TASK_ERROR",
        "INVALID_TASK_ERROR",
        "MESSAGE_DECODE_ERROR",
        "UNKNOWN_FORMAT",
    )
}


def _without_the_message(record: logging.LogRecord) -> bool:
    """Celery quotes a message that it can't use, and a caller's holds a token and an input."""
    if isinstance(record.msg, str) and record.msg in _QUOTING:
        error = record.exc_info[1] if record.exc_info else None
        task = (
            f" for the unknown task {error}"
            if isinstance(error, KeyError)
            else " that can't be read"
        )
        record.msg, record.args, record.exc_info = "A message%s was discarded.", (task,), None
    return True


logging.getLogger(consumer.__name__).addFilter(_without_the_message)
