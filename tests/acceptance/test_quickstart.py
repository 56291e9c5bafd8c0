"""The quickstart's commands, as it prints them."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.conftest import needs
from tests.unit.test_docs_yaml import PAGES, blocks


def test_the_quickstart_leads_to_a_served_agent(installation, tmp_path):
    def shell(script, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = installation.env | {"PATH": path, "no_proxy": "*"} | variables
        return subprocess.check_output(["bash", "-ec", script], cwd=folder, env=env, text=True)

    needs("curl")
    (folder := tmp_path / "empty").mkdir()
    run, release, call = blocks(PAGES["docs/quickstart.md"], "sh")
    installation.command("migrate")
    assert "Hello, Ada!" in shell(run)
    token = shell(release + "echo $TOKEN").split()[-1]
    installation.serve()
    answer = shell(call.replace(":8000", f":{installation.port}"), TOKEN=token)
    assert json.loads(answer)["output"] == {"greeting": "Hello, Grace!"}
