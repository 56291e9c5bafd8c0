"""The how-to's files and commands, as it prints them, and then the plugin on a real server."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import plugins
from tests.unit.test_docs_yaml import PAGES, blocks

pytestmark = plugins.needs_confinement


def test_the_how_to_leads_from_an_empty_folder_to_a_released_plugin(installation, tmp_path):
    def shell(script, folder):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        author = {
            f"GIT_{role}_{key}": value
            for role in ("AUTHOR", "COMMITTER")
            for key, value in (("NAME", "Erin"), ("EMAIL", "erin@example.com"))
        }
        env = installation.env | author | {"PATH": path}
        return subprocess.check_output(["bash", "-ec", script], cwd=folder, env=env, text=True)

    page, config = PAGES["docs/how-to/write-a-plugin.md"], tmp_path / "config"
    start, finish = blocks(page, "sh")
    assert "Hello, Ada!" in shell(start, tmp_path)
    files = {re.match(r"# (\S+)", x)[1]: x for x in blocks(page, "(?:yaml|py)")}
    plugins.write(config, {path: x for path, x in files.items() if "bizbuddy" not in path})
    installation.command("migrate")
    printed = shell(finish, config)
    assert '"price": 5.90' in printed and re.search("postage v1.*released by olivia", printed)

    installation.command("user", "add", "carl", "--role", "caller", "--email", "c@example.com",
                         "--password-stdin", stdin="choose a password")  # fmt: skip
    installation.tokens["carl"] = installation.command("token", "add", "carl").stdout.strip()
    installation.serve()
    with ThreadPoolExecutor(8) as callers:
        runs = list(callers.map(lambda n: installation.invoke("postage", {"kilos": n}), range(32)))
    assert [float(run["output"]["price"]) for run in runs[:31]] == [4.9 + n / 2 for n in range(31)]
    assert runs[31]["error"]["type"] == "CLIENT_ERROR"
