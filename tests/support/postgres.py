"""A real PostgreSQL on a loopback port, started from its installed programs."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.support.programs import require_program
from tests.support.server import free_port
from tests.support.waiting import wait_for


def postgres_program(name):
    """Debian keeps the server's programs off the PATH, in a folder per version."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return require_program(name, search=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))


class Postgres:
    """Keeps its port and data across `stop`, `crash` and `start`; `close` removes them."""

    def __init__(self):
        initdb = postgres_program("initdb")
        self.port = free_port()
        self.process = None
        self.password = secrets.token_hex(8)
        # Not under pytest's folder, which only its owner may enter.
        self._folder = Path(tempfile.mkdtemp(prefix="stepwatch-postgres-"))
        self._options = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._options.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])
        (self._folder / "password").write_text(self.password)
        account = ["--username=stepwatch", "--pwfile=password", "--auth=scram-sha-256"]
        subprocess.run(
            [initdb, "--pgdata=data", "--encoding=UTF8", "--locale=C", "--no-sync", *account],
            check=True,
            stdout=subprocess.DEVNULL,
            **self._options,
        )

    def start(self, durable=False):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "on" if durable else "off",  # tests kill processes, never the machine
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        with (self._folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [postgres_program("postgres"), "-D", "data", *flags], stdout=log, stderr=log, **self._options
            )
        wait_for(self._answers, "PostgreSQL to start", timeout=120)
        return self

    def _answers(self):
        assert self.process.poll() is None, f"PostgreSQL exited:\n{(self._folder / 'log').read_text()}"
        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def stop(self):
        self._end(signal.SIGINT)

    def crash(self):
        """Stop with no checkpoint, so that the next start recovers from the write-ahead log."""
        self._end(signal.SIGQUIT)

    def fill_disk(self):
        """Make every write to a file fail, until the next `start`."""
        limit = require_program("prlimit")
        subprocess.run([limit, f"--pid={self.process.pid}", "--fsize=0"], check=True, **self._options)
        children = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True, check=True)
        for child in children.stdout.decode().split():
            # Unchecked, since the first to fail takes the others with it.
            subprocess.run([limit, f"--pid={child}", "--fsize=0"], stderr=subprocess.DEVNULL, **self._options)

    def _end(self, how):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
            self.process.wait(60)

    def close(self):
        self.crash()
        shutil.rmtree(self._folder, ignore_errors=True)

    def url(self, database):
        return f"postgresql://stepwatch:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)
