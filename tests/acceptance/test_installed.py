"""The package as people install it, run from an empty folder. Chosen with `-m installed`."""

import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import shop

pytestmark = [pytest.mark.installed, pytest.mark.timeout(1200)]

PROJECT = Path(__file__).parents[2]


@pytest.fixture
def install(installation, tmp_path_factory, monkeypatch):
    """Installs into a new environment, whose `bizbuddy` the installation then runs."""

    def from_source(source):
        venv = tmp_path_factory.mktemp("venv")
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        pinned = ["--constraint", PROJECT / "constraints.txt"]
        subprocess.run([venv / "bin/pip", "install", "-q", *pinned, source], check=True, cwd=venv)
        monkeypatch.setattr("tests.support.installation.COMMAND", [venv / "bin/bizbuddy"])
        installation.env.pop("PYTHONPATH", None)

    return from_source


def assert_sign_in_page_is_whole(installation):
    page = installation.http.get("/login/")
    assert 'name="password"' in page.text
    linked = re.findall(r'(?:href|src)="(/static/[^"]+)"', page.text)
    served = [installation.http.get(url).raise_for_status() for url in linked]
    assert any(file.headers["content-type"].startswith("text/css") for file in served)


def test_the_main_job_runs_from_a_wheel(installation, install, stub, tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--wheel-dir", dist, PROJECT]
    subprocess.run(build, check=True)
    install(*dist.glob("*.whl"))
    command = installation.command

    command("init", "config")
    shop.commit(installation.config, shop.CONFIG)
    assert "2 agents" in command("check", "config").stdout
    command("migrate")
    for name in ("carl", "fiona", "olivia", "audrey"):
        command("user", "add", name, "--role", *shop.CAST[name], "--email", f"{name}@example.com")
        installation.tokens[name] = command("token", "add", name).stdout.strip()
    command("sync", "config", "--release", "--as", "olivia")
    installation.serve()
    assert_sign_in_page_is_whole(installation)

    run = installation.invoke("refund", {"order_id": "W1"})
    assert run["status"] == "waiting"
    assert stub.calls("/refunds") == []
    assert installation.decide(*installation.pending()).status_code == 200
    assert installation.until(run, status="completed")["output"] == {"refund_id": "re_1"}
    paid = [request.json for request in stub.calls("/refunds")]
    assert paid == [{"order_id": "W1", "amount": Decimal("129.90")}]


def test_the_demo_runs_from_an_install_of_the_last_commit(installation, install):
    install(f"git+{PROJECT.as_uri()}")
    installation.serve(command="demo")
    assert_sign_in_page_is_whole(installation)
    assert "7 agents" in installation.command("check", installation.home / "config").stdout
