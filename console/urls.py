from django.urls import include, path

from console.api import health, metrics

urlpatterns = [
    path("api/", include("console.api.urls")),
    path("health", health.health, name="health"),
    path("health/live", health.live, name="live"),
    path("health/ready", health.ready, name="ready"),
    path("metrics", metrics.metrics, name="metrics"),
    path("", include("console.pages.urls")),
]

handler400 = "console.pages.errors.bad_request"
handler404 = "console.pages.errors.not_found"
handler500 = "console.pages.errors.server_error"
