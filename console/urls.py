from django.urls import include, path

from console.api.health import health

urlpatterns = [
    path("api/", include("console.api.urls")),
    path("health", health),
]
