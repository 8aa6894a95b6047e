"""A real nginx in front of one or more servers, set up by the recipe in the docs."""

import os
import subprocess
from contextlib import contextmanager

import httpx

from tests.support.manual import snippets
from tests.support.programs import require_program
from tests.support.server import free_port
from tests.support.waiting import wait_for


@contextmanager
def nginx(folder, servers):
    """Gives the URL, which has a path prefix. Requests go to the servers in turn."""
    program = require_program("nginx", search=f"{os.environ['PATH']}:/usr/sbin")
    [recipe] = snippets("deployment.md", "nginx")
    port = free_port()
    upstream = "".join(f"server 127.0.0.1:{server.port} max_fails=0;" for server in servers)
    scratch = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder := folder / "nginx").mkdir()
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {scratch}
            upstream stepwatch {{ {upstream} }}
            server {{ listen 127.0.0.1:{port}; {recipe} }}
        }}""")
    process = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "error.log"])
    url = f"http://127.0.0.1:{port}/stepwatch"

    def answers():
        assert process.poll() is None, (folder / "error.log").read_text()
        try:
            return httpx.get(f"{url}/healthz").is_success
        except httpx.TransportError:
            return False

    try:
        wait_for(answers, "nginx to start")
        yield url
    finally:
        process.kill()
        process.wait()
