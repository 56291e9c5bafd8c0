"""Requests that no browser sends, through the whole WSGI application."""

import pytest
from axes.models import AccessAttempt

from harness.telemetry.logs import TextFormatter

FORM, PARTS = "application/x-www-form-urlencoded", "multipart/form-data; boundary=b"


def part(header, content="olivia"):
    return f"--b\r\nContent-Disposition: form-data; {header}\r\n\r\n{content}\r\n--b--\r\n"


REQUESTS = {
    "too large": (FORM, "password=" + "x" * 20_000_000, 400),
    "too many fields": (FORM, "a=b&" * 5000, 400),
    "not UTF-8": (FORM, b"username=\xff&password=\xfe", 200),
    "half a character": (f"{PARTS}; charset=utf-7", part('name="username"', "+2AA-"), 200),
    "no charset of text": (f"{PARTS}; charset=hex", part('name="username"'), 200),
    "an unknown encoding": (f"{FORM}; a*=unknown''%41", "username=a", 200),
    "an unknown encoding in a part": (PARTS, part("name*=unknown''%41"), 200),
    "no boundary": ("multipart/form-data", "x", 400),
    "cut short": (PARTS, part('name="username"')[:50], 200),
    "a file": (PARTS, part('name="username"; filename="a"'), 200),
    "JSON": ("application/json", '{"username": ["a"]}', 200),
}


def sign_in(world, body, headers):
    token = world.http.get("/login/").cookies["bizbuddy_csrf"]
    return world.http.post("/login/", content=body, headers=headers | {"X-CSRFToken": token})


@pytest.mark.parametrize("name", REQUESTS)
def test_a_malformed_form_gives_no_500_and_no_traceback(world, caplog, name):
    kind, body, status = REQUESTS[name]
    assert sign_in(world, body, {"Content-Type": kind}).status_code == status
    assert not [x for x in caplog.records if "Traceback" in TextFormatter().format(x)]


def test_a_forwarded_address_is_recorded_without_its_zone(world, settings):
    settings.BEHIND_PROXY = True
    headers = {"Content-Type": FORM, "X-Forwarded-For": "fe80::1%" + "x" * 100}
    assert sign_in(world, "username=a&password=b", headers).status_code == 200
    assert AccessAttempt.objects.get().ip_address == "fe80::1"


def test_a_cookie_that_spells_a_nul_is_refused(world):
    cookie = {"Cookie": r'bizbuddy_session="\000abcdefgh"'}
    assert world.http.get("/login/", headers=cookie).status_code == 400
