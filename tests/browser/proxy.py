"""A reverse proxy that serves one of the tests' servers under a path prefix, and nothing outside it."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/proxy/5000"


class _Handler(BaseHTTPRequestHandler):
    def _forward(self):
        if not self.path.startswith(f"{PREFIX}/"):
            self.send_error(404)
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        with contextlib.closing(upstream), contextlib.suppress(OSError, http.client.HTTPException):
            upstream.request(self.command, self.path.removeprefix(PREFIX), body, dict(self.headers))
            reply = upstream.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            while chunk := reply.read1():
                self.wfile.write(chunk)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _forward

    def log_message(self, *_):
        pass


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 64
    block_on_close = False


@contextlib.contextmanager
def prefix_proxy(server):
    """Yields the URL at which the server's root appears."""
    with _Proxy(("127.0.0.1", 0), _Handler) as proxy:
        proxy.upstream_port = server.port
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}{PREFIX}"
        finally:
            proxy.shutdown()
