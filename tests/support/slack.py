"""A stand-in for Slack's incoming webhooks, on a loopback port. It also serves as a generic webhook."""

import json
import threading
import time
import uuid
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block

from tests.support.waiting import wait_for


class Request(NamedTuple):
    time: float
    path: str
    headers: dict
    body: bytes
    status: int

    @property
    def json(self):
        return json.loads(self.body)


class Slack:
    """Use as `with Slack() as slack:`, and send to `slack.url`.

    `messages` holds the bodies that were accepted, and `requests` every try. Like Slack, it refuses a
    message with no text or with blocks that are past the limits in Slack's own SDK.
    """

    def __init__(self):
        self.requests = []
        self.secret = uuid.uuid4().hex  # the part of the URL that must never be shown
        self.port = 0
        self._replies = deque()
        self._refusal = None
        self._open = threading.Event()
        self._open.set()
        self._server = None
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/services/T0/B0/{self.secret}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Listen, on the same port as before a `stop`."""
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._server.slack = self
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.release()
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def answer(self, status, body="", headers=None, times=1):
        """Answer the next requests like this, then as usual."""
        self._replies.extend([(status, body, headers or {})] * times)

    def refuse(self, status, body="", headers=None, containing=""):
        """Answer like this until `mend`: every request, or those that hold some text."""
        self._refusal = containing.encode(), (status, body, headers or {})

    def mend(self):
        self._refusal = None

    def hold(self):
        """Take requests, but answer none until `release`."""
        self._open.clear()

    def release(self):
        self._open.set()

    @property
    def messages(self):
        return [request.json for request in self.requests if request.status == 200]

    @property
    def texts(self):
        return [message["text"] for message in self.messages]

    def wait_for(self, count, timeout=60):
        """The messages, once there are at least this many."""
        wait_for(lambda: len(self.messages) >= count, f"{count} Slack message(s)", timeout)
        return self.messages

    def _take(self, path, headers, body):
        reply = self._replies.popleft() if self._replies else _judge(body)
        if (refusal := self._refusal) and refusal[0] in body:
            reply = refusal[1]
        self.requests.append(Request(time.time(), path, headers, body, reply[0]))
        self._open.wait()
        return reply


def _judge(body):
    try:
        message = json.loads(body)
    except ValueError:
        return 400, "invalid_payload", {}
    if not message.get("text"):
        return 400, "no_text", {}
    return (200, "ok", {}) if blocks_are_valid(message.get("blocks", [])) else (400, "invalid_blocks", {})


def blocks_are_valid(blocks):
    try:
        for block in Block.parse_all(blocks):
            if block is None:
                return False
            block.to_dict()
    except SlackObjectFormationError:
        return False
    fields = [field["text"] for block in blocks for field in block.get("fields", [])]
    return len(blocks) <= 50 and all(len(text) <= 2000 for text in fields)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, text, extra = self.server.slack._take(self.path, headers, body)
        try:
            self.send_response(status)
            for name, value in {**extra, "Content-Length": len(text.encode())}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(text.encode())
        except ConnectionError:
            pass  # the sender gave up, or was killed

    do_GET = do_POST  # so that a redirect that is followed shows up

    def log_message(self, *_):
        pass
