"""The harness in other people's processes: scripts, test suites and Django projects."""

import json
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from tests import environment
from tests.conftest import needs
from tests.support import shop
from tests.support.servers import Redis
from tests.support.waiting import eventually

MANUAL = (Path(__file__).parents[2] / "docs/how-to/embed-in-python.md").read_text()
SCRIPTS = re.findall(r"```python\n((?:(?!```).)*)```\n\n```text\n(.*?)```", MANUAL, re.DOTALL)
TESTS = [x for x in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if "def test_" in x]

# The attempt is stopped before it leaves the process, and ends it.
NO_SOCKETS = """
import os, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("tried", arguments, file=sys.stderr, flush=True)
        os._exit(3)
sys.addaudithook(refuse)
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(dedent(text))


def python(installation, *arguments, expect=0, **variables):
    done = installation.program(sys.executable, *arguments, expect=expect, **variables)
    assert expect or not done.stderr, done.stderr
    return done.stdout + done.stderr


def script(installation, text, *arguments, **variables):
    write(installation.folder, {"script.py": text})
    return python(installation, "script.py", *arguments, **variables)


@pytest.fixture
def plain(installation):
    """With the embedded defaults, whatever the rest of the suite runs on."""
    for name in ("BIZBUDDY_DATABASE_URL", "BIZBUDDY_BROKER_URL"):
        installation.env.pop(name, None)
    return installation


def test_importing_the_package_loads_nothing_and_building_needs_no_django(plain):
    text = """
        import sys
        before = set(sys.modules)
        import harness
        print(set(sys.modules) - before)
        harness.Agent("a").step("s", tool=harness.tool(lambda: 1, name="t")).compile()
        print({"django", "celery"} & set(sys.modules))
        """
    assert script(plain, text) == "{'harness'}\nset()\n"


def test_the_manuals_scripts_print_what_it_says_and_open_no_socket(plain):
    assert len(SCRIPTS) + len(TESTS) == MANUAL.count("```python")
    assert len(SCRIPTS[0][0].splitlines()) <= 10
    each_alone = "".join(f"exec({text!r}, {{'__name__': '__main__'}})\n" for text, _ in SCRIPTS)
    assert script(plain, NO_SOCKETS + each_alone) == "".join(said for _, said in SCRIPTS)


def test_the_manuals_test_passes_in_a_throwaway_home_that_starts_empty(plain):
    again = """
        def test_nothing_is_left(offline):
            from harness.models import Run
            assert not Run.objects.exists()
            test_support_looks_the_order_up(offline)
        """
    write(plain.folder, {"test_support.py": NO_SOCKETS + TESTS[0] + dedent(again)})
    said = python(plain, "-m", "pytest", "-x", "-q", BIZBUDDY_DATABASE_URL="not to be read")
    assert "2 passed" in said and not plain.home.exists()


def test_a_scripts_end_cuts_no_write_short_and_the_next_script_carries_on(installation):
    text = """
        import sys, threading, time
        from harness import Agent, get_run, tool

        began = threading.Event()

        @tool
        def pay(n: int) -> int:
            began.set()
            time.sleep(0.3)
            print("paid", n)
            return n

        if sys.argv[1:]:
            print(get_run(sys.argv[1]).wait(60).output)
        else:
            agent = Agent("a").step("one", tool=pay, input={"n": 1}).step("two", tool=pay, input={"n": 2})
            print(agent.run(wait=0).run_id)
            began.wait()
        """
    if environment.ON_SERVERS:
        installation.command("migrate")
    run_id, first = script(installation, text).splitlines()
    assert (first, script(installation, text, run_id)) == ("paid 1", "paid 2\n2\n")


HOST = {
    "settings.py": """
        import os
        import dj_database_url

        SECRET_KEY = "the host's own"
        INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "store", "harness"]
        AUTH_USER_MODEL = "store.Member"
        DATABASES = {"default": dj_database_url.config("BIZBUDDY_DATABASE_URL", "sqlite:///host.sqlite3")}
        if "sqlite" in DATABASES["default"]["ENGINE"]:
            DATABASES["default"]["TEST"] = {"NAME": "test.sqlite3"}
        BIZBUDDY = {"home": "keys"}
        """,
    "store/__init__.py": "",
    "store/apps.py": """
        from django.apps import AppConfig

        class Store(AppConfig):
            name, default_auto_field = "store", "django.db.models.AutoField"

            def ready(self):
                import store.agents
        """,
    "store/models.py": """
        import uuid
        from django.contrib.auth.base_user import AbstractBaseUser
        from django.db import models

        class Member(AbstractBaseUser):
            id = models.UUIDField(primary_key=True, default=uuid.uuid4)
            handle = models.CharField(max_length=30, unique=True)
            contact = models.EmailField()
            USERNAME_FIELD, EMAIL_FIELD = "handle", "contact"

        class Credit(models.Model):
            to = models.CharField(max_length=30)
        """,
    "store/agents.py": """
        import os
        from harness import Agent, ToolContext, tool
        from store.models import Credit

        @tool(auth_level="WRITE_WITH_APPROVAL", approval={"when": "{{input.n > 100}}"})
        def credit(n: int, context: ToolContext) -> list[int]:
            Credit.objects.create(to=f"{context.principal}@{context.tenant}")
            return [n, os.getpid()]

        agent = Agent("credit").step("s", tool=credit, input={"n": "{{input.n}}"})
        """,
    "store/migrations/__init__.py": "",
    "prepare.py": """
        import json, django
        from django.core.management import call_command
        django.setup()
        call_command("makemigrations", "store", verbosity=0)
        call_command("migrate", verbosity=0)

        import harness
        from store.agents import agent
        from store.models import Member

        for name, role in [("carl", "caller"), ("april", "approver"), ("olivia", "operator")]:
            Member.objects.create(handle=name, contact=f"{name}@example.com")
            harness.set_roles(name, [role], tenant="acme" if name == "carl" else "")
        for member in Member.objects.filter(handle="carl").iterator(1):
            assert agent.run({"n": 1}, account=member.handle).status == "completed"
        print(json.dumps(agent.files()))
        """,
    "use.py": """
        import json, os, sys, django
        from concurrent.futures import ThreadPoolExecutor
        django.setup()
        import harness
        from store.models import Credit

        assert harness.release("config", account="olivia") == ["credit"]
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda n: harness.invoke("credit", {"n": n}, account="carl"), range(16)))
        large = harness.invoke("credit", {"n": 500}, account="carl")
        large.approvals[0].approve(by="april")
        numbers, pids = zip(*(each.output for each in [*results, large.wait()]))
        assert numbers == (*range(16), 500)
        assert Credit.objects.filter(to="carl@acme").count() == 18
        assert "gevent.monkey" not in sys.modules and "console" not in sys.modules
        print("here" if set(pids) == {os.getpid()} else "elsewhere" if os.getpid() not in pids else "both")
        """,
}
WITH_CELERY = {
    "store/__init__.py": "from store.celery import app",
    "store/celery.py": """
        import os
        from celery import Celery

        app = Celery("store", broker=os.environ["STORE_BROKER"])
        app.autodiscover_tasks()
        """,
}


def host(installation, more=None):
    write(installation.folder, HOST | (more or {}))
    installation.env["DJANGO_SETTINGS_MODULE"] = "settings"
    shop.commit(installation.config, json.loads(python(installation, "prepare.py")), "erin", "Add")


def test_a_project_with_its_own_users_and_no_celery_runs_agents_on_threads(installation):
    host(installation)
    guard = "" if environment.ON_SERVERS else NO_SOCKETS
    assert script(installation, guard + dedent(HOST["use.py"])) == "here\n"

    test = """
        import pytest
        from harness.testing import offline
        from store.agents import agent
        from store.models import Credit

        @pytest.mark.parametrize("n", [1, 2])
        def test_credit(offline, n):
            assert (agent.run({"n": n}).output[0], Credit.objects.count()) == (n, 1)
        """
    write(installation.folder, {"test_credit.py": test})
    said = python(installation, "-m", "pytest", "-x", "-q", "--reuse-db")
    assert "2 passed" in said and "warning" not in said, said
    credits = "import django; django.setup(); from store.models import Credit; print(Credit.objects.count())"
    assert python(installation, "-c", credits) == "18\n"  # the project's real rows are as they were


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_projects_own_celery_worker_takes_its_runs(installation, pool, request):
    needs("redis-server")  # Celery's transport of files can read a message that is half written
    request.addfinalizer((redis := Redis()).remove)
    installation.env["STORE_BROKER"] = redis.start().new_database()
    host(installation, WITH_CELERY)
    command = f"-m celery -A store worker -c 1 -P {pool} --without-mingle --without-gossip -l info"
    with installation.log.open("a") as log:
        worker = subprocess.Popen(
            [sys.executable, *command.split()],
            env=installation.env,
            cwd=installation.folder,
            stdout=log,
            stderr=log,
        )
    workers = "import django; django.setup(); from harness.models import Worker; print(Worker.objects.filter(general=True).count())"
    try:
        eventually(lambda: " ready." in installation.log.read_text())
        eventually(lambda: python(installation, "-c", workers) == "1\n")
        assert python(installation, "use.py") == "elsewhere\n"
        eventually(
            lambda: re.search(r"harness\.advance\S* succeeded", installation.log.read_text())
        )
    finally:
        worker.terminate()
        worker.wait(60)
    assert python(installation, "-c", workers) == "0\n"


def test_a_project_that_has_not_migrated_is_told_to(plain):
    write(
        plain.folder,
        {"settings.py": re.sub(r'"store", |AUTH_USER_MODEL.*', "", HOST["settings.py"])},
    )
    text = "import harness; harness.Agent('a').step('s', output=1).run()"
    said = python(plain, "-c", text, expect=1, DJANGO_SETTINGS_MODULE="settings")
    assert said.endswith("Run `manage.py migrate`.\n")
