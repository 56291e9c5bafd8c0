"""Real servers on loopback, each in a folder of its own."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.waiting import eventually, free_port, is_listening


def program(name, *also_in):
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *map(str, also_in)]))
    if not found:
        raise RuntimeError(f"{name} is not installed, and this run needs it")
    return found


class Server:
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="bizbuddy-server-"))
        self.port = free_port()
        self.process = None
        self.options = {}
        self.databases = itertools.count()

    def start(self):
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command(),
                cwd=self.folder,
                stdout=log,
                stderr=log,
                process_group=0,
                **self.options,
            )
        eventually(lambda: self.process.poll() is not None or self.is_ready(), 120)
        assert self.process.poll() is None, (self.folder / "server.log").read_text()
        return self

    def is_ready(self):
        return is_listening(self.port)

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # as abrupt as a crash: it recovers from its log

    def __init__(self):
        super().__init__()
        folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self.bin = Path(program("initdb", *folders)).resolve().parent
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            account = pwd.getpwnam("nobody")
            os.chown(self.folder, account.pw_uid, account.pw_gid)
            self.options = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        command = [self.bin / "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "--no-sync"]
        command += ["--encoding=UTF8", "--locale=C"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **self.options)

    def command(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=300"]
        return [
            self.bin / "postgres",
            "-D",
            "data",
            "-p",
            str(self.port),
            *(f"--{s}" for s in settings),
        ]

    def url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def is_ready(self):
        return subprocess.call([self.bin / "pg_isready", "-qd", self.url("postgres")]) == 0

    def new_database(self):
        name = f"test_{next(self.databases)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Redis(Server):
    stop_signal = signal.SIGKILL

    def command(self):
        options = [
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--save",
            "",
            "--databases",
            "1000",
        ]
        return [program("redis-server"), *options]

    def new_database(self):
        return f"redis://127.0.0.1:{self.port}/{next(self.databases)}"
