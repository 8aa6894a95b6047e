"""A node under `stepwatch run --recover`, as only the requests of its wrapper and its trainer."""

from tests.alerts.project import broken, healthy
from tests.support.server import new_id


class Node:
    def __init__(self, project, run=None, rank=0, tries=2, rules=()):
        self.project, self.run = project, run or project.run()
        self._standing = {"wrapper": new_id(), "rank": rank, "tries": tries, "grace": 5, "rules": rules}
        self.number = -1
        self.launch()

    @property
    def _sender(self):
        return {"launch": f"launch-{self.number}"}

    def launch(self):
        self.number += 1
        assert self.check_in()["order"] == "carry_on"

    def check_in(self, **told):
        body = {**self._standing, **self._sender, "number": self.number, **told}
        return self.project.call("POST", f"/runs/{self.run}/recoveries", body)

    def beat(self):
        sender = {**self._sender, "rank": self._standing["rank"]}
        return self.project.call("POST", f"/runs/{self.run}/heartbeat", sender)

    def log(self, rows):
        """With a checkpoint every ten steps. Gives the requests."""
        for step in (step for step, _ in rows if step % 10 == 0):
            saved = {"kind": "checkpoint", "step": step, "text": f"/{self.number}-{step}", **self._sender}
            self.project.call("POST", f"/runs/{self.run}/events", saved)
        return self.project.server.log(self.run, rows, **self._sender)["requests"]

    def fail(self):
        return self.log(healthy(1, 35) + broken(35, 50))

    def end(self, ending="stopped", missing=()):
        proposed = self.check_in(ending=ending)
        if proposed["order"] != "wait":
            return proposed
        return self.check_in(
            ending=ending, found=[one for one in proposed["checkpoints"] if one not in missing]
        )

    def answer(self, what, status=200, **body):
        incident = self.project.listed("incidents", run=self.run)[0]
        return self.project.call("POST", f"/incidents/{incident['id']}/{what}", body or None, status)

    def recoveries(self, *fields):
        stories = self.project.server.get(f"/runs/{self.run}/recoveries")["stories"]
        return [tuple(one[name] for name in fields) for story in stories for one in story["recoveries"]]
