"""A stand-in for Slack that notes when each message came."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Slack(NamedTuple):
    url: str
    messages: list[tuple[float, bytes]]

    def paged_at(self, run: str) -> float | None:
        return next((when for when, body in self.messages if run.encode() in body), None)


@contextmanager
def listening() -> Iterator[Slack]:
    messages: list[tuple[float, bytes]] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            messages.append((time.time(), self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"ok")

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Slack(f"http://127.0.0.1:{server.server_port}/hook", messages)
        server.shutdown()
