"""Real servers, watched by a real Prometheus with the files in deploy/monitoring."""

import json
import math
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import yaml

from tests.conftest import needs
from tests.support.collector import Collector
from tests.support.loops import CHAT, models
from tests.support.metrics import Scraped, scrape
from tests.support.servers import Postgres, Redis, Server
from tests.support.stub import Answer
from tests.support.waiting import eventually, free_port

pytestmark = pytest.mark.deploy

PROJECT = Path(__file__).parents[2]
MONITORING = PROJECT / "deploy" / "monitoring"
DASHBOARD = json.loads((MONITORING / "grafana.json").read_text())


class Prometheus(Server):
    """The shipped configuration, with only its addresses and its pace changed."""

    def __init__(self, token, *ports):
        super().__init__()
        config = yaml.safe_load((MONITORING / "prometheus.yaml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        targets = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
        config["scrape_configs"][0] |= {"scheme": "http", "static_configs": targets}
        (self.folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        (self.folder / "bizbuddy.token").write_text(f"{token}\n")
        shutil.copy(MONITORING / "rules.yaml", self.folder)

    def command(self):
        address = f"--web.listen-address=127.0.0.1:{self.port}"
        return [
            needs("prometheus"),
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=data",
            address,
        ]

    def get(self, path, **query):
        return httpx.get(f"http://127.0.0.1:{self.port}{path}", params=query, trust_env=False)

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self.get("/-/ready").is_success

    def values(self, query):
        answer = self.get("/api/v1/query", query=query).json()
        assert answer["status"] == "success", (query, answer)
        return [float(row["value"][1]) for row in answer["data"]["result"]]


@pytest.fixture
def site(installation, request):
    installation.postgres, installation.redis = Postgres(), Redis()
    for server in (installation.postgres, installation.redis):
        request.addfinalizer(server.remove)
        server.start()
    installation.env["BIZBUDDY_DATABASE_URL"] = installation.postgres.new_database()
    installation.env["BIZBUDDY_BROKER_URL"] = installation.redis.new_database()
    return installation


def test_the_rules_pass_their_tests_and_each_has_a_runbook():
    command = [needs("promtool"), "test", "rules", "rules.test.yaml"]
    done = subprocess.run(command, cwd=MONITORING, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rules = yaml.safe_load((MONITORING / "rules.yaml").read_text())["groups"][0]["rules"]
    assert len(rules) == 3
    for rule in rules:
        page, anchor = rule["annotations"]["runbook"].split("#")
        assert f"\n### {anchor}\n" in (PROJECT / page).read_text().lower()
        assert f"alertname: {rule['alert']}\n" in (MONITORING / "rules.test.yaml").read_text()


def test_prometheus_counts_the_runs_of_two_processes_once_and_fills_the_dashboard(site, request):
    collector = Collector(site.shop)
    site.env["BIZBUDDY_OTLP_URL"] = site.shop.url
    server = site.set_up(models(main="price: {input: 100, output: 200}")).serve("--processes", "2")
    site.spawn("serve", "--no-worker", "--bind", f"127.0.0.1:{(other := free_port())}")
    prometheus = Prometheus(site.token("audrey"), site.port, other)
    request.addfinalizer(prometheus.remove)
    prometheus.start()
    eventually(lambda: prometheus.values("bizbuddy_workers") == [2, 2], 90)
    site.shop.on("/orders/lost", Answer({}, 404))

    def invoke(order_id):
        token = {"Authorization": f"Bearer {site.token('carl')}"}
        url, body = f"{site.url}/api/v1/agents/refund/invoke", {"input": {"order_id": order_id}}
        return httpx.post(url, json=body, headers=token, trust_env=False, timeout=60).status_code

    for wave in (1, 2):  # a rate needs a series to have grown
        with ThreadPoolExecutor(8) as callers:
            answers = sorted(callers.map(invoke, ["small"] * 20 + ["lost"] * 4 + ["large"]))
        assert answers == [200] * 20 + [202] + [424] * 4
        for query, each in {
            'bizbuddy_runs_total{status="completed"}': 20,
            'bizbuddy_runs_total{status="failed"}': 4,
            'bizbuddy_run_errors_total{step="order", error_type="CLIENT_ERROR"}': 4,
            "bizbuddy_run_duration_seconds_count": 20,
            "bizbuddy_calls_total": 25 + 21 + 20,
            "bizbuddy_tokens_total": 21 * 15,
            "bizbuddy_pending_approvals": 1,
            'django_http_responses_total_by_status_view_method_total{view="api:invoke"}': 25,
        }.items():
            by_server, expected = f"sum by (instance) ({query})", [each * wave] * 2
            eventually(lambda query=by_server, want=expected: prometheus.values(query) == want)
    assert len(site.shop.calls("/refunds")) == 40

    def filled(query):
        query = query.replace("$__rate_interval", "1m").replace("$job", "bizbuddy")
        return query.replace("$agent", ".*")

    queries = {x["title"]: filled(y["expr"]) for x in DASHBOARD["panels"] for y in x["targets"]}
    for title, query in queries.items():
        assert any(map(math.isfinite, prometheus.values(query))), title
    assert prometheus.values(queries["Workers"]) == [2]
    assert prometheus.values(queries["Pending approvals"]) == [2]
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        found = prometheus.get(f"/api/v1/label/{label}/values", **{"match[]": filled(series)})
        assert found.json()["data"] in (["bizbuddy"], ["refund"])
    eventually(lambda: prometheus.values('ALERTS{alertname="BizBuddyAgentFailing"}') == [1])
    (group,) = prometheus.get("/api/v1/rules").json()["data"]["groups"]
    assert [rule["health"] for rule in group["rules"]] == ["ok"] * 3

    lint = [needs("promtool"), "check", "metrics"]
    linted = subprocess.run(lint, input=scrape(site).text, capture_output=True, text=True)
    assert (linted.returncode, linted.stdout + linted.stderr) == (0, "")
    model = site.get("audrey", "/health")["checks"]["models"]["by_name"]["main"]
    assert model["calls"] == len(site.shop.calls(CHAT)) == 42
    eventually(lambda: sum(x.name == "invoke_agent refund" for x in collector.spans()) == 48)

    server.terminate()
    server.wait()
    site.serve()
    assert Scraped(site).total("runs_total") == 48


def test_no_outage_fails_liveness_only_the_databases_fails_readiness_and_the_log_is_json(site):
    site.set_up().serve()
    web = next(yaml.safe_load_all((PROJECT / "deploy/kubernetes/web.yaml").read_text()))
    (container,) = web["spec"]["template"]["spec"]["containers"]
    paths = [container[probe]["httpGet"]["path"] for probe in ("livenessProbe", "readinessProbe")]

    def probes():
        return [site.http.get(path).status_code for path in paths]

    assert site.get("audrey", "/health")["checks"]["broker"] == {"status": "ok", "kind": "redis"}
    site.redis.stop()
    assert site.get("audrey", "/health")["checks"]["broker"]["status"] == "down"
    assert probes() == [200, 200]
    site.redis.start()
    site.postgres.stop()
    assert probes() == [200, 503]
    assert scrape(site).status_code == site.http.get("/health").status_code == 503
    site.postgres.start()
    eventually(lambda: probes() == [200, 200])

    banner, *lines = site.log.read_text().splitlines()
    assert banner.startswith("BizBuddy is at")
    assert "psycopg.pool" in {json.loads(line)["logger"] for line in lines}
