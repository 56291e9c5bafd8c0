"""Signing in, and the viewer's own language and time zone."""

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import LoginView
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils import translation
from django.utils.translation import gettext as _

from console.pages import zones
from console.pages.base import Request, action, page
from harness.errors import Invalid

A_YEAR = 365 * 86400

sign_in = LoginView.as_view(template_name="login.html")


@page
def preferences(request: Request) -> HttpResponse:
    context = {
        "languages": settings.LANGUAGES,
        "zones": sorted(name for name in zones.names() if "/" in name or name == "UTC"),
        "chosen_zone": request.COOKIES.get(zones.CHOSEN, ""),
    }
    return render(request, "preferences.html", context)


@action(back_to=preferences)
def save_preferences(request: Request) -> HttpResponse:
    language, zone = request.POST.get("language", ""), request.POST.get("zone", "")
    if language not in dict(settings.LANGUAGES) or (zone and zone not in zones.names()):
        raise Invalid(_("Choose a language and a time zone from the lists."))
    response = redirect("preferences")
    for name, value in ((settings.LANGUAGE_COOKIE_NAME, language), (zones.CHOSEN, zone)):
        response.set_cookie(
            name, value, A_YEAR, samesite="Lax", secure=settings.SESSION_COOKIE_SECURE
        )
    with translation.override(language):
        messages.success(request, _("Saved."))
    return response
