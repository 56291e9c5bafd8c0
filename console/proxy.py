from contextlib import suppress
from ipaddress import ip_address

from django.http import HttpRequest


def visitor_address(request: HttpRequest) -> str:
    """The last entry is the one that our own proxy wrote."""
    with suppress(ValueError):
        return str(
            ip_address(request.headers.get("X-Forwarded-For", "").rpartition(",")[2].strip())
        )
    return str(request.META["REMOTE_ADDR"])
