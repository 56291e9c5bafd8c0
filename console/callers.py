"""What the trail is told of a request."""

import re
from contextlib import suppress
from ipaddress import ip_address

from django.conf import settings
from django.http import HttpRequest

from harness.access import visits
from harness.access.principals import Principal

_ARGUMENT = re.compile(r"<(?:\w+:)?(\w+)>")


def address(request: HttpRequest) -> str:
    """Behind a proxy, the last entry is the one that it wrote. The rest is the visitor's word."""
    if settings.BEHIND_PROXY:
        with suppress(ValueError):
            forwarded = request.headers.get("X-Forwarded-For", "")
            # An IPv6 address may end in a zone, which is any text.
            return str(ip_address(forwarded.rpartition(",")[2].partition("%")[0].strip()))
    return str(request.META.get("REMOTE_ADDR", ""))


def summary(request: HttpRequest) -> str:
    """The method and path. A query, or a subject in the path, may be personal data."""
    match = request.resolver_match
    assert match
    shown = {k: v for k, v in match.kwargs.items() if "subject" not in k}
    path = _ARGUMENT.sub(lambda found: str(shown.get(found[1], found[0])), match.route)
    return f"{request.method} /{path}"


def denied(request: HttpRequest, who: Principal | None, reason: object) -> None:
    visits.denied(who, summary(request), str(reason), address(request))


def used_lent_token(request: HttpRequest, who: Principal) -> None:
    """Reading is no act, and invoking is what such tokens are for: each run has its own trail."""
    assert request.resolver_match
    if request.method != "GET" and request.resolver_match.url_name != "invoke":
        visits.acted_with_lent_token(who, summary(request), address(request))
