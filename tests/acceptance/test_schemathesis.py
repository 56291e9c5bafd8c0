"""Generated and odd input for every call and every form of a real server.

FUZZ_EFFORT=10 tries ten times as much.
"""

import json
import random
import re
from collections import Counter, defaultdict
from html.parser import HTMLParser
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi import checks

from tests.integration.test_access import CALLS
from tests.support import shop
from tests.support.installation import Installation
from tests.support.odd import EFFORT, ODD_TEXT, encoded
from tests.support.stub import HANG_UP, Stub

PATIENCE = 20
ADMIN = "frances.admin"
NAMED = re.compile(r"[^/]*\d[^/]*|(?:(?<=^/people/)|(?<=^/agents/)|(?<=^/tools/))[^/]+(?=/)")
CSRF = "csrfmiddlewaretoken"
CHECKS = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
# These end what other requests need, so they come last.
FINAL = ("decide", "decision", "cancel", "discard", "circuit", "active", "rollback", "retire")
ODD_JSON = [*ODD_TEXT, None, True, -1, 0, 0.5, 2**31, 2**63, 10**40, 1e300, [], {}, [None], [""]]
ODD_JSON += [["\0"], ["\ud800"], {"\0": "\0"}, {"\ud800": "\ud800"}, "x" * 200_000]
FILES = {
    "agents/send.yaml": """
        agent: {name: send}
        steps: [{id: send, type: tool_call, tool: wire, input: {amount: 5}}]
        """,
}
WHY = {"reason": "A test"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    stub = Stub()
    installation = Installation(tmp_path_factory.mktemp("site"), BIZBUDDY_VAR_SHOP=stub.url)
    installation.shop = shop.open_shop(stub)
    try:
        yield filled(installation)
    finally:
        installation.close()
        stub.close()


@pytest.fixture(scope="module", params=[False, True], ids=["most", "those that end things"])
def final(request):
    return request.param


def filled(site):
    """A server with something of every kind in it. `ids` has real values for its addresses."""
    site.env["BIZBUDDY_CONFIG_URL"] = str(site.config)
    site.set_up(FILES, people=["adam"])
    site.serve()
    roles = ["admin", "caller", "support", "finance"]

    def made(path, body=None, who=ADMIN):
        response = site.post(who, path, body)
        assert response.status_code < 300, response.text
        return response.data

    person = {"name": ADMIN, "roles": roles, "email": "f@example.com", "password": shop.PASSWORD}
    made("/people", person, "adam")
    site.tokens[ADMIN] = made(f"/people/{ADMIN}/tokens", {"name": "t"}, "adam")["token"]
    site.shop.on("/wires", HANG_UP)
    runs = [site.invoke("refund", {"order_id": x}, subject="c-1") for x in ("small", "A-1", "A-2")]
    runs += [site.invoke("send"), made(f"/runs/{runs[0]['run_id']}/replay")]
    tool = shop.CONFIG["tools/issue_refund.yaml"]
    site.release({"tools/issue_refund.yaml": tool.replace("> 100", "> 110")})
    shop.commit(site.config, {"tools/issue_refund.yaml": tool.replace("> 100", "> 120")})
    site.command("sync", site.config)
    made("/agents/refund/quotas", {"quotas": {"connections": 7}, **WHY}, "olivia")
    made("/silences", {"duration": "1h", **WHY})
    made("/audit/holds", {"subject": "c-2", **WHY})
    made("/masking/rules", {"path": "$..address", "strategy": "redact"})
    site.ids = defaultdict(
        lambda: [1],
        name=["refund", "get_order"],
        account=["cody"],
        run_id=[run["run_id"] for run in runs],
        approval_id=[each["id"] for each in site.pending(2)],
        change_id=[each["id"] for each in site.get(ADMIN, "/changes")["items"][:2]],
        snapshot_id=[made("/agents/refund/snapshots")["id"]],
        draft_id=[made("/drafts", {"agent": "refund"})["id"]],
        token_id=[made("/people/cody/tokens", {"name": "spare"})["id"]],
    )
    return site


def in_turn(targets, final, address=str):
    def rank(target):
        return max((n for n, word in enumerate(FINAL, 1) if word in address(target)), default=0)

    return sorted((x for x in sorted(targets, key=address) if bool(rank(x)) == final), key=rank)


def assert_unharmed(site, faults):
    assert not faults, "\n".join(f"{where}: {what}" for where, what in faults.items())
    assert not [line for line in site.log.read_text().splitlines() if "Traceback" in line]


def test_every_call_answers_generated_input_as_the_document_says(site, final):
    document = site.get(None, "/openapi.json")
    # The server would connect to a generated address.
    invocation = document["paths"]["/api/v1/agents/{name}/invoke"]["post"]["requestBody"]
    del invocation["content"]["application/json"]["schema"]["properties"]["callback_url"]
    schema = schemathesis.openapi.from_dict(document)
    operations = in_turn([x.ok() for x in schema.get_all_operations()], final, lambda x: x.label)
    session, faults, answered = requests.Session(), {}, set()
    session.trust_env = False

    def send(case):
        query = case.query if isinstance(case.query, dict) else {}
        if "callback_url" in repr(case.body):
            return
        if case.path.endswith(("/invoke", "/continue", "/stream", "/replay")) or "wait" in query:
            case.query = query | {"wait": 0}  # a long wait that was asked for is no hang
        response = case.call(
            site.url,
            session=session,
            headers={"Authorization": f"Bearer {site.token(ADMIN)}"},
            timeout=PATIENCE,
            allow_redirects=False,
        )
        if response.status_code < 300:
            answered.add(case.operation.label)
        try:
            case.validate_response(response, checks=CHECKS)
        except FailureGroup as group:
            sent = ascii((case.path_parameters, case.query, case.body))[:300]
            first = group.exceptions[0]
            faults[case.operation.label, response.status_code] = f"{sent} {first.message[:300]}"

    def explore(operation):
        modes = (
            schemathesis.GenerationMode if EFFORT > 1 else [schemathesis.GenerationMode.POSITIVE]
        )
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes])
        chance = random.Random(operation.label)

        @settings(
            max_examples=5 * EFFORT, phases=[Phase.generate], suppress_health_check=HealthCheck
        )
        @given(cases)
        def attempt(case):
            if chance.random() < 0.8:
                names = case.path_parameters or ()
                case.path_parameters = {name: chance.choice(site.ids[name]) for name in names}
            send(case)

        attempt()

    for operation in operations:
        explore(operation)
    assert_unharmed(site, faults)
    assert len(answered) > len(operations) / 3  # it got past the door


class Page(HTMLParser):
    """Its links within the site, and its forms with the values that a browser would send."""

    def __init__(self, path, text):
        super().__init__()
        self.path, self.targets, self.fields = path, [], {}
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        has = dict(attributes)
        if tag == "a":
            self.add("GET", has.get("href") or "")
        elif tag == "form":
            self.fields = self.add(has.get("method", "get").upper(), has.get("action") or self.path)
        elif tag in ("input", "select", "textarea", "button") and has.get("name"):
            self.fields.setdefault(has["name"], has.get("value") or "")
            self.field = has["name"]
        elif tag == "option" and ("selected" in has or not self.fields.get(self.field)):
            self.fields[self.field] = has.get("value") or ""

    def first_form(self):
        return next(fields for method, _, fields in self.targets if method == "POST")

    def add(self, method, address):
        parts, fields = urlsplit(address), {}
        if parts.path.startswith("/") and not parts.netloc:
            fields |= parse_qsl(parts.query)
            self.targets.append((method, parts.path, fields))
        elif address.startswith("?"):
            return self.add(method, self.path + address)
        return fields


def crawl(http):
    """One example of each link and form, by its method and its address without ids."""
    found, seen = {}, set()
    waiting = [("GET", "/", {})]
    while waiting:
        method, path, fields = waiting.pop()
        kind = method, NAMED.sub("*", path)
        if path.startswith(("/logout", "/static", "/api", f"/people/{ADMIN}")):
            continue
        known = found.setdefault(kind, (path, {}))[1]
        known |= fields | known
        if method == "GET" and path not in seen and "/events/" not in path:
            seen.add(path)
            response = http.get(path, params=fields)
            assert response.status_code < 500, path
            if "html" in response.headers.get("Content-Type", ""):
                waiting += Page(path, response.text).targets
    return [(method, *found[method, kind]) for method, kind in found]


def revision_for(site, path):
    """Only a draft's forms need one."""
    draft = re.match(r"/composer/(\d+)", path)
    return site.call(ADMIN, "GET", f"/drafts/{draft[1]}").data.get("revision", 1) if draft else ""


@pytest.fixture(scope="module", autouse=True)
def browser(site):
    """It finds the forms first, before any call has used up what they act on."""
    with httpx.Client(base_url=site.url, timeout=PATIENCE, trust_env=False) as http:
        form = Page("/login/", http.get("/login/").text).first_form()
        http.post("/login/", data=form | {"username": ADMIN, "password": shop.PASSWORD})
        http.headers["Content-Type"] = "application/x-www-form-urlencoded"
        http.headers["X-CSRFToken"] = Page("/", http.get("/").text).first_form()[CSRF]
        http.targets = crawl(http)
        yield http


def test_no_odd_value_in_a_link_or_a_form_breaks_a_page(site, browser, final):
    faults, chance, statuses = {}, random.Random(1), Counter()
    assert len(browser.targets) > 60
    for method, path, fields in in_turn(browser.targets, final, lambda each: each[1]):
        fields.pop(CSRF, None)
        if "reason" in fields:
            fields |= WHY
        names = {*fields, *(("cursor", "page") if method == "GET" else ())}
        trials = [(name, odd) for name in sorted(names) for odd in ODD_TEXT]
        for name, odd in chance.sample(trials, min(len(trials), 4 * EFFORT)):
            if "revision" in fields:  # a stale one is refused before anything else is read
                fields["revision"] = revision_for(site, path)
            sent = encoded(fields | {name: odd})
            if method == "GET":
                status = browser.get(f"{path}?{sent[:4000]}").status_code
            else:
                status = browser.post(path, content=sent).status_code
            statuses[method, status] += 1
            if status >= 500:
                faults.setdefault((method, path, name), []).append(ascii(odd[:24]))
    assert_unharmed(site, faults)
    assert statuses["POST", 302] and statuses["POST", 422]  # the forms were read
    assert browser.get("/people/").status_code == 200  # it was signed in throughout


def test_no_odd_value_in_an_otherwise_good_call_breaks_it(site, final):
    """Generated input is mostly refused for its first field, and never has half a character."""
    document, faults, chance = site.get(None, "/openapi.json"), {}, random.Random(1)
    for row in in_turn(CALLS.keys() - {"GET /openapi.json"}, final):
        method, path = row.split()
        described = document["paths"][f"/api/v1{path}"][method.lower()]
        good = {} if isinstance(CALLS[row], str) else CALLS[row][1]
        places = [(x["in"], x["name"]) for x in described.get("parameters", ())]
        places += [("body", x) for x in sorted({*good, *fields_of(described, document)})]
        trials = [
            (where, name, odd)
            for where, name in places
            if where != "header" and name not in ("callback_url", "wait")
            for odd in (ODD_JSON if where == "body" else ODD_TEXT)
        ]
        for where, name, odd in chance.sample(trials, min(len(trials), 5 * EFFORT)):
            ids = {x: chance.choice(site.ids[x]) for at, x in places if at == "path"}
            ids["name"] = "get_order" if "/tools/" in path else "refund"
            query = {"wait": 0} if ("query", "wait") in places else {}
            body = dict(good)
            if where == "path":
                ids[name] = encoded({"": odd})[1:]
            else:
                (body if where == "body" else query)[name] = odd
            response = site.http.request(
                method,
                f"/api/v1{path.format(**ids)}?{encoded(query)[:4000]}",
                content=None if method == "GET" else json.dumps(body),
                headers={"Authorization": f"Bearer {site.token(ADMIN)}"},
                timeout=PATIENCE,
            )
            if response.status_code >= 500:
                faults.setdefault((row, name), []).append(ascii(odd)[:24])
    assert_unharmed(site, faults)


def fields_of(described, document):
    body = described.get("requestBody", {}).get("content", {}).get("application/json", {})
    schema = body.get("schema", {})
    for each in (schema, *schema.get("anyOf", ()), *schema.get("allOf", ())):
        named = document["components"]["schemas"].get(each.get("$ref", "").rpartition("/")[2], each)
        yield from named.get("properties", ())
