from django.urls import include, path

from console.api.health import health

urlpatterns = [
    path("api/", include("console.api.urls")),
    path("health", health),
    path("", include("console.pages.urls")),
]

handler400 = "console.pages.errors.bad_request"
handler404 = "console.pages.errors.not_found"
handler500 = "console.pages.errors.server_error"
