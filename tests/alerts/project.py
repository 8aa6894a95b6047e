"""A project of its own on a server that other tests share."""

import math

from tests.support.server import new_id


def healthy(first, last):
    return [(step, {"loss": 1 + step % 3 / 100}) for step in range(first, last)]


def broken(first, last):
    return [(step, {"loss": math.nan}) for step in range(first, last)]


class Project:
    def __init__(self, server):
        self.server = server
        self.name = new_id()
        self._made = []

    def call(self, method, path, body=None, status=200):
        reply = self.server.api.request(method, path, json=body)
        assert reply.status_code == status, reply.text
        return reply.json() if reply.content else None

    def run(self, **fields):
        run_id = new_id()
        self.call("PUT", f"/runs/{run_id}", {"project": self.name, **fields})
        return run_id

    def failed_run(self, **fields):
        run_id = self.run(**fields)
        self.server.log(run_id, healthy(0, 50) + broken(50, 80), launch="first", launch_time=1)
        return run_id

    def channel(self, url, **fields):
        channel = self.call(
            "POST", "/channels", {"name": "team", "url": url, "projects": [self.name], **fields}
        )
        self._made.append(f"/channels/{channel['id']}")
        return channel

    def rule(self, name, **definition):
        self._made.append(f"/rules/{name}")
        return self.call("PUT", f"/rules/{name}", {"scope": {"project": self.name}, **definition})

    def listed(self, what, **filters):
        return self.server.get(f"/{what}", project=self.name, **filters)[what]

    def clean_up(self):
        for path in self._made:
            self.server.api.delete(path)
