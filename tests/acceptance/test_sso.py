"""Single sign-on as it is installed: by environment variables, in a real server."""

import json

import pytest

from console import sso
from harness.errors import SetupError
from tests.support import identity

GOOD = {
    "BIZBUDDY_OIDC_ISSUER": "https://login.example.com",
    "BIZBUDDY_OIDC_CLIENT_ID": "console",
    "BIZBUDDY_OIDC_CLIENT_SECRET": "s3cret",
    "BIZBUDDY_OIDC_AUDIENCE": "api",
    "BIZBUDDY_OIDC_TENANT_CLAIM": "org",
    "BIZBUDDY_OIDC_ROLES": json.dumps({"cn=it,dc=example": "admin"}),
}


def test_a_person_signs_in_at_the_provider_and_a_service_calls_with_its_token(installation):
    claims = {"groups": ["cn=it,dc=example"], "org": "north"}
    with identity.provider() as provider:
        installation.env |= GOOD | {"BIZBUDDY_OIDC_ISSUER": provider.url}
        if "BIZBUDDY_DATABASE_URL" in installation.env:
            installation.command("migrate")
        installation.serve()
        http = installation.http
        assert (
            'href="/login/sso/?next=%2Fpeople%2F"'
            in http.get("/people/", follow_redirects=True).text
        )
        provider.knows("u-17", preferred_username="ann", **claims)
        back = provider.authorize(http.get("/login/sso/?next=/people/").headers["location"], "u-17")
        page = http.get(back, follow_redirects=True)
        assert page.url.path == "/people/" and "ann (north)" in page.text
        assert http.get(back).status_code == 403
        installation.tokens["robot"] = provider.token("robot", "api", **claims)
    listed = installation.get("robot", "/people")["items"]
    assert [(x["name"], x["tenant"]) for x in listed] == [("robot", "north"), ("ann", "north")]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ISSUER", ""),
        ("ISSUER", "http://login.example.com"),
        ("ROLES", ""),
        ("ROLES", "it=admin"),
        ("ROLES", '{"it": "admin, auditor"}'),
        ("SCOPES", "profile"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(monkeypatch, name, value):
    for variable, given in (GOOD | {f"BIZBUDDY_OIDC_{name}": value}).items():
        monkeypatch.setenv(variable, given)
    with pytest.raises(SetupError, match=f"BIZBUDDY_OIDC_{name}"):
        sso.from_environment()
