"""A fault drill: trainers log while a test breaks things, and then everything is accounted for."""

import json
import math
import random
import subprocess
import sys
import time

from tests.faults import trainers
from tests.support.commands import stepwatch
from tests.support.server import clean_environment
from tests.support.waiting import wait_for

PATIENCE = 180


class Drill:
    """`server` is asked for the results, and the trainers send to `url`. `hook` stands in for Slack."""

    def __init__(self, folder, hook, server, url, seed):
        self.random = random.Random(seed)
        self._server, self._hook, self._seed = server, hook, seed
        self._spool = folder / "spool"
        channel = {"name": "drill", "kind": "webhook", "url": hook.url, "projects": ["default"]}
        server.api.post("/channels", json=channel).raise_for_status()
        with (folder / "trainers.log").open("wb") as log:
            self._trainers = subprocess.Popen(
                [sys.executable, trainers.__file__, str(seed)],
                env=clean_environment(STEPWATCH_URL=url, STEPWATCH_DIR=self._spool),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def close(self):
        self._trainers.kill()
        self._trainers.communicate()

    def _await_progress(self, server, of):
        """Wait until `any` or `all` of the trainers have got further."""

        def steps():
            reply = server.api.get("/runs")
            return {run["id"]: run["step"] or 0 for run in reply.json()["runs"]} if reply.is_success else {}

        def have_moved():
            now = steps()
            return of(now.get(run_id, 0) > before.get(run_id, 0) for run_id in trainers.RUN_IDS)

        before = wait_for(steps, "the trainers to appear", PATIENCE)
        wait_for(have_moved, "data to flow", PATIENCE)

    def await_random_moment(self, server=None):
        """Return while data is flowing, at a moment that the seed chooses."""
        self._await_progress(server or self._server, of=any)
        time.sleep(self.random.uniform(0, 0.6))

    def account_for_everything(self):
        # Each must recover by itself, since `sync` would hide one that does not.
        self._await_progress(self._server, of=all)
        steps = int(self._trainers.communicate(timeout=PATIENCE)[0])
        if self._spool.exists():
            stepwatch("sync", self._spool)
        for number, run_id in enumerate(trainers.RUN_IDS):
            rows = [(step, trainers.metrics(self._seed, number, step)) for step in range(steps)]
            self._check_points(run_id, rows)
            self._check_alerts(run_id, rows)
        self._check_notices()

    def _check_points(self, run_id, rows):
        assert self._server.get(f"/runs/{run_id}")["status"] == "finished"
        exported = map(json.loads, self._server.api.get(f"/runs/{run_id}/export").text.splitlines())
        stored = [(row["step"], *point) for row in exported for point in row["metrics"].items()]
        logged = [
            (step, name, "NaN" if math.isnan(v) else v) for step, row in rows for name, v in row.items()
        ]
        assert sorted(stored, key=str) == sorted(logged, key=str), "every point is stored exactly once"

    def _check_alerts(self, run_id, rows):
        twin = f"{run_id}-undisturbed"
        self._server.api.put(f"/runs/{twin}", json={"project": "twins"}).raise_for_status()
        for start in range(0, len(rows), 100):
            self._server.log(twin, rows[start : start + 100])
        self._server.api.put(f"/runs/{twin}", json={"status": "finished"}).raise_for_status()

        def alerts_of(run):
            fields = ("rule", "severity", "metric", "onset_step", "step", "state")
            alerts = self._server.get("/alerts", run=run, limit=1000)["alerts"]
            return sorted((tuple(alert[field] for field in fields) for alert in alerts), key=str)

        assert alerts_of(run_id) == alerts_of(twin), "the same alerts as with no fault"

    def events(self):
        """What the channel was told, in order. A message sent again after a crash has the same ids."""
        return list({event["id"]: event for sent in self._hook.messages for event in sent["events"]}.values())

    def _check_notices(self):
        wait_for(lambda: not self._server.get("/channels")["channels"][0]["waiting"], "the outbox", PATIENCE)
        events = self.events()
        paged = 0
        for run_id in trainers.RUN_IDS:
            for incident in self._server.get("/incidents", run=run_id, limit=1000)["incidents"]:
                told = [event["event"] for event in events if event["incident"] == incident["id"]]
                critical = [alert for alert in incident["alerts"] if alert["severity"] == "critical"]
                assert bool(told) == bool(critical), f"no notification is lost or made up: {incident}"
                assert told == (["firing", "resolved"] * len(told))[: len(told)], "each once, and in order"
                is_open = any(alert["state"] == "firing" for alert in critical)
                assert len(told) % 2 == is_open, f"the last word is how it stands: {told}, {incident}"
                paged += bool(told)
        assert paged >= 6
