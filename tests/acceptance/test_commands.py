"""The `bizbuddy` command, as typed. Each takes a second to start, so a test follows one errand."""

import base64
import json
import os
import pty
import re
import socket
import stat
import subprocess
from xml.etree import ElementTree

import pytest

from tests import environment
from tests.support import shop
from tests.support.installation import COMMAND
from tests.support.waiting import free_port
from tests.unit.test_docs_yaml import PAGES, files_of

BROKEN = """
    agent: {name: broken}
    steps:
      - id: order
        type: tool_call
        tool: get_ordr
    """
WIRE = """
    agent: {name: pay}
    steps:
      - {id: sure, type: approval, title: "Send 5?"}
      - {id: send, type: tool_call, tool: wire, input: {amount: 5}}
    """
UNASKED_WIRE = """
    agent: {name: pay}
    steps: [{id: send, type: tool_call, tool: wire, input: {amount: 5}}]
    """


@pytest.fixture
def command(installation):
    if environment.ON_SERVERS:
        installation.command("migrate")
    return installation.command


def at_a_terminal(installation, arguments, *dialogue):
    """Types each answer once its prompt has shown. Returns the exit status, and what it printed."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, *arguments],
        env=installation.env,
        cwd=installation.folder,
        stdin=theirs,
        stdout=subprocess.PIPE,
        stderr=theirs,
        start_new_session=True,
    )
    installation.processes.append(process)
    os.close(theirs)
    with os.fdopen(ours, "r+b", buffering=0) as terminal:
        for prompt, answer in dialogue:
            shown = b""
            while not re.search(prompt.encode(), shown, re.DOTALL):
                shown += terminal.read(4096) or pytest.fail(f"never asked {prompt}: {shown}")
            terminal.write(f"{answer}\n".encode())
        printed, _ = process.communicate(timeout=60)
    return process.returncode, json.loads(printed[printed.index(b"{") :])


def test_init_makes_a_committed_repository_whose_agent_runs(installation, command):
    assert "bizbuddy check config" in command("init", "config").stdout
    assert shop.git(installation.config, "status", "--porcelain") == ""
    assert "agents/hello.yaml" in shop.git(installation.config, "ls-tree", "-r", "HEAD")
    assert "is not empty" in command("init", "config", expect=1).stderr

    run = json.loads(command("run", "hello", "--config=config", '--input={"name": "Ada"}').stdout)
    assert (run["status"], run["output"]) == ("completed", {"greeting": "Hello, Ada!"})
    assert "'hello'" in command("run", "helo", "--config=config", expect=1).stderr
    assert "not valid JSON" in command("run", "hello", "--input={name}", expect=1).stderr


def test_check_needs_no_database_and_gives_each_error_its_place(installation):
    shop.commit(installation.config, shop.CONFIG)
    assert "1 agent and 3 tools" in installation.command("check", "config").stdout

    shop.commit(installation.config, {"agents/broken.yaml": BROKEN, "tools/x.yaml": "tool: ["})
    errors = installation.command("check", "config", expect=1).stdout
    assert re.search(r"^agents/broken.yaml:5:11: .*get_ordr.*get_order", errors, re.MULTILINE)
    assert re.search(r"^tools/x.yaml:\d+:\d+: ", errors, re.MULTILINE)
    assert not installation.home.exists()


def test_run_asks_for_approval_only_on_a_terminal(installation, command, stub):
    shop.commit(installation.config, shop.CONFIG | {"agents/pay.yaml": WIRE})
    arguments, question = ("run", "pay", "--config", "config"), r"Send 5\?.*Approve\?"

    assert json.loads(command(*arguments).stdout)["status"] == "waiting"
    status, run = at_a_terminal(installation, arguments, (question, "n"), ("Why not", "Too much"))
    assert (status, run["status"]) == (1, "rejected")
    assert stub.calls("/wires") == []

    status, run = at_a_terminal(installation, arguments, (question, "y"))
    assert (status, run["output"]) == (0, {"id": "w_1"})
    assert [request.json for request in stub.calls("/wires")] == [{"amount": 5}]


def test_run_refuses_to_write_where_something_is_released(installation, stub):
    installation.set_up({"agents/pay.yaml": UNASKED_WIRE})
    refused = installation.command("run", "pay", "--config", "config", expect=1)
    assert "released" in refused.stdout + refused.stderr
    assert stub.calls("/wires") == []


def test_a_new_account_signs_in_and_its_token_works(installation, command):
    add = ("user", "add", "audrey", "--role", "auditor", "finance", "--password-stdin")
    assert "too short" in command(*add, stdin="short\n", expect=1).stderr
    assert "auditor, finance" in command(*add, stdin=f"{shop.PASSWORD}\n").stdout
    assert "already an account" in command(*add, stdin=shop.PASSWORD, expect=1).stderr
    assert "no account named 'nobody'" in command("token", "add", "nobody", expect=1).stderr
    (installation.tokens["audrey"],) = command("token", "add", "audrey").stdout.splitlines()

    installation.serve()
    assert installation.get("audrey", "/runs")["items"] == []
    form = installation.http.get("/login/").text
    fields = {"username": "audrey", "password": shop.PASSWORD}
    fields["csrfmiddlewaretoken"] = re.search(r'csrfmiddlewaretoken" value="(\w+)', form)[1]
    assert installation.http.post("/login/", data=fields).status_code == 302

    kept = [installation.home, *installation.home.rglob("*")]
    assert installation.home / "master.key" in kept
    assert [path for path in kept if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_an_author_releases_their_own_change_only_in_solo_mode(installation, command):
    command("user", "add", "erin", "--role", "operator", "--email", "Erin@example.com")
    commit = shop.commit(installation.config, shop.CONFIG, author="erin")
    (installation.config / "agents/draft.yaml").write_text("not committed")

    synced = command("sync", "config")
    assert synced.stdout == f"Change 1: refund v1, from {commit[:8]}, pending\n"
    assert re.search(r"uncommitted.*agents/draft.yaml", synced.stderr)

    release = ("sync", "config", "--release", "--as", "erin")
    assert "someone else must release it" in command(*release, expect=1).stderr
    assert "released by erin" in command(*release, BIZBUDDY_SOLO="1").stdout


def test_sync_reads_a_url_and_a_broken_commit_changes_nothing(installation, command):
    command("user", "add", "olivia", "--role", "operator", "--email", "olivia@example.com")
    release = ("sync", installation.config.as_uri(), "--release", "--as", "olivia")
    shop.commit(installation.config, shop.CONFIG)
    assert re.search("refund v1, .* released by olivia", command(*release).stdout)

    shop.commit(installation.config, {"agents/broken.yaml": BROKEN})
    assert command(*release, expect=1).stdout.startswith("agents/broken.yaml:5:11: ")
    shop.commit(installation.config, {"agents/broken.yaml": None})
    assert "Nothing new" in command(*release).stdout


def test_a_missing_or_wrong_master_key_stops_start_up_and_is_not_replaced(installation):
    installation.command("migrate")
    file, bind = installation.home / "master.key", f"--bind=127.0.0.1:{installation.port}"
    original = file.read_text()

    file.unlink()
    assert "master key is missing" in installation.command("serve", bind, expect=1).stderr
    assert not file.exists()

    file.write_bytes(wrong := base64.b64encode(bytes(32)))
    assert "is not the one" in installation.command("serve", bind, expect=1).stderr
    assert file.read_bytes() == wrong
    assert "up to date" in installation.command("migrate", BIZBUDDY_MASTER_KEY=original).stdout


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("SOLO", "maybe", "BIZBUDDY_SOLO must be 1 or 0"),
        ("BROKER_URL", "localhost:6379", "BIZBUDDY_BROKER_URL must be a URL that starts with"),
        ("DATABASE_URL", "mysql://me:hunter2@127.0.0.1/x", "starts with postgresql://"),
        ("DATABASE_URL", "postgresql://me:hunter2@127.0.0.1:{unused}/x", "Can't use the database"),
    ],
)
def test_a_bad_setting_is_explained_without_its_password(installation, name, value, complaint):
    setting = {f"BIZBUDDY_{name}": value.format(unused=free_port())}
    said = installation.command("migrate", expect=1, **setting).stderr
    assert complaint in said
    assert "hunter2" not in said


def test_serve_explains_an_address_that_it_cannot_use(command):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        bind = f"127.0.0.1:{busy.getsockname()[1]}"
        assert f"Can't listen on {bind}" in command("serve", "--bind", bind, expect=1).stderr
    assert "HOST:PORT" in command("serve", "--bind", "localhost", expect=1).stderr


def test_the_manuals_evals_pass_and_a_regression_fails_the_command(installation):
    files = {
        path: data.decode()
        for path, data in files_of(PAGES["docs/how-to/test-a-change.md"]).items()
    }
    installation.set_up(files)
    arguments = ("eval", "goodwill", "--config", installation.config, "--junit", "evals.xml")
    assert installation.command(*arguments).stdout.endswith("2 passed.\n")

    tool = installation.config / "tools/grant_credit.yaml"
    tool.write_text(tool.read_text().replace("> 50", "> 90"))
    printed = installation.command(*arguments, expect=1).stdout

    assert "[1/2] regressed     A long delay needs a person" in printed
    failures = ElementTree.parse(installation.folder / "evals.xml").findall(".//failure")
    assert failures[0].get("message") == "it asked for 0 approvals, not 1"
    shop.commit(installation.config, {})
    release = ("sync", installation.config, "--release", "--as", "olivia")
    assert "give a reason" in installation.command(*release, expect=1).stderr
    installation.command(*release, "--reason", "Agreed with finance")


def test_a_run_goes_to_another_installation_and_is_replayed_there(installation, tmp_path):
    installation.set_up().serve()
    run = installation.invoke("refund", {"order_id": "small"})
    (tmp_path / "run.json").write_text(installation.command("runs", "export", run["run_id"]).stdout)
    elsewhere = {"BIZBUDDY_HOME": str(tmp_path / "other"), "BIZBUDDY_DATABASE_URL": ""}

    imported = installation.command("runs", "import", "run.json", **elsewhere).stdout.strip()

    again = json.loads(installation.command("replay", imported, **elsewhere).stdout)
    assert (again["output"], again["differences"]) == (run["output"], [])
