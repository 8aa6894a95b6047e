"""A reverse proxy on loopback in front of a real server, which misbehaves on demand."""

import http.client
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Relay:
    """Set `fault` to a function of (method, path, body) that returns None to pass the request on, or:

    "down" to hang up, "silent" to never answer, "lose reply" to pass it on and then hang up,
    or (status, headers, body) to answer in the server's place.
    """

    def __init__(self, server, prefix=""):
        self.fault = None
        self.seen = []
        self._target = server.port
        self._prefix = prefix
        self._released = threading.Event()
        relay = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            wbufsize = -1

            def answer(self):
                with suppress(OSError):
                    relay._handle(self)

            do_GET = do_PUT = do_POST = answer

            def log_message(self, *arguments):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}{prefix}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()

    def always(self, fault):
        self.fault = lambda *request: fault

    def heal(self):
        self.fault = None
        self._released.set()

    def count(self, suffix):
        return sum(path.endswith(suffix) for _, path, _ in self.seen)

    def close(self):
        self._released.set()
        self._http.shutdown()
        self._http.server_close()

    def _handle(self, request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        fault = self.fault and self.fault(request.command, request.path, body)
        self.seen.append((request.command, request.path, body))
        if not request.path.startswith(f"{self._prefix}/api/"):
            fault = (404, {}, b"no such place")
        if fault == "silent":
            self._released.wait()
        reply = self._forward(request, body) if fault in (None, "lose reply") else fault
        if isinstance(fault, str):
            request.close_connection = True
            return
        status, headers, content = reply
        request.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            request.send_header(name, str(value))
        request.end_headers()
        request.wfile.write(content)

    def _forward(self, request, body):
        headers = {name: value for name, value in request.headers.items() if name != "Host"}
        with closing(http.client.HTTPConnection("127.0.0.1", self._target)) as connection:
            connection.request(request.command, request.path.removeprefix(self._prefix), body, headers)
            reply = connection.getresponse()
            return reply.status, {}, reply.read()
