"""The viewer's time zone: the one that they chose, or else their browser's, or else UTC."""

from functools import cache
from urllib.parse import unquote
from zoneinfo import ZoneInfo, available_timezones

from django.http import HttpRequest

CHOSEN, DETECTED = "bizbuddy_zone", "bizbuddy_browser_zone"

names = cache(available_timezones)


def of(request: HttpRequest) -> ZoneInfo:
    given = (unquote(request.COOKIES.get(cookie, "")) for cookie in (CHOSEN, DETECTED))
    return ZoneInfo(next((name for name in given if name and name in names()), "UTC"))
