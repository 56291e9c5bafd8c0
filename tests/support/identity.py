"""An OpenID provider on loopback, and the trail as the tests of identity read it."""

import json
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import httpx

from harness.models import Action

ROLES = {"it": ["admin"], "desk": ["caller", "support"], "money": ["finance"], "ops": ["operator"]}


class Provider:
    def __init__(self, url):
        self.url, self.http = url, httpx.Client(base_url=url, trust_env=False)

    def knows(self, subject, **claims):
        """These claims replace the provider's own, which is how a test gets a wrong token signed."""
        self.http.put(f"/users/{subject}", json=claims).raise_for_status()

    def authorize(self, url, subject):
        """Sign in there. Returns the address that the browser is sent back to."""
        return self.http.post(url, data={"sub": subject}).headers["location"]

    def token(self, subject, audience, **claims):
        """A signed JWT. This provider's access tokens are opaque, so it is an ID token."""
        self.knows(subject, **claims)
        client = {"client_id": audience, "redirect_uri": "http://localhost/"}
        asked = httpx.URL(
            "/oauth2/authorize",
            params=client | {"response_type": "code", "scope": "openid profile email"},
        )
        form = client | {
            "grant_type": "authorization_code",
            "code": query_of(self.authorize(asked, subject))["code"],
        }
        return self.http.post("/oauth2/token", data=form, auth=(audience, "s")).json()["id_token"]


@contextmanager
def provider():
    from oidc_provider_mock import run_server_in_thread

    with run_server_in_thread() as server:
        made = Provider(f"http://localhost:{server.server_port}")
        yield made
        made.http.close()


def query_of(url):
    return {name: value for name, [value] in parse_qs(urlsplit(url).query).items()}


def acts(*kinds):
    rows = Action.objects.filter(kind__in=kinds).order_by("seq")
    return [{**vars(row), **json.loads(row.detail)} for row in rows]


def brief(*kinds):
    return [(act["kind"], act["actor"], act["target"]) for act in acts(*kinds)]
