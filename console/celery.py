from celery import Celery

app = Celery("bizbuddy", include=["harness.tasks"], fixups=[])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()
