"""A real PgBouncer on a loopback port, in front of the tests' PostgreSQL."""

import os
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import require_program
from tests.support.server import free_port
from tests.support.waiting import wait_for


@contextmanager
def pgbouncer(postgres, pool_mode, pool_size):
    """Gives its port."""
    program = require_program("pgbouncer", search=f"/usr/sbin{os.pathsep}{os.environ['PATH']}")
    port = free_port()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)  # it refuses to run as root
        (folder / "users").write_text(f'"stepwatch" "{postgres.password}"\n')
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder / 'users'}\n"
            f"pool_mode = {pool_mode}\ndefault_pool_size = {pool_size}\nserver_round_robin = 1\n"
        )
        as_user = ["-u", "nobody"] if os.geteuid() == 0 else []
        with subprocess.Popen([program, "-q", *as_user, folder / "ini"]) as process:
            try:
                wait_for(lambda: _listens(port), "PgBouncer to start")
                yield port
            finally:
                process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
