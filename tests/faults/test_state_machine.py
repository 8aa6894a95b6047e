"""Seeded stories of all that befalls jobs and their server.

Every critical failure of a live process ends as an accepted page or a visible debt, and a healthy run pages
nobody. A failure prints the story that led to it.
"""

import math
import random
from collections import Counter
from dataclasses import dataclass

import pytest

from stepwatch_server.ingest import judging
from tests.faults.world import GRACE, LOST_AFTER, TICK, Job

SICK = ("sick-1", "sick-2")
HEALTHY = "healthy"
ALARMS = [f"alarm{number}" for number in range(12)]


@dataclass
class Failure:
    job: Job
    rule: str
    metric: str | None = None
    due: float = 0.0  # when the server must know; until then a new launch makes it good


class Story:
    def __init__(self, world, seed):
        self.world = world
        self.rng = random.Random(seed)
        self.alive = []
        self.spools = []
        self.silences = []
        self.failures = []
        self.kills = Counter()
        self.alarms = {run: list(ALARMS) for run in SICK}
        for run in (*SICK, HEALTHY):
            self.launch(run)

    def tell(self, turns):
        events = [self.spike, self.nan, self.crash, self.kill, self.preempt, self.finish, self.requeue]
        events += [self.launch] * 4 + [self.spike, self.hold_replays, self.switch_replica, self.restart]
        events += [self.import_log, self.overrule, self.edit, self.late_point, self.go_offline, self.sync]
        events += [self.silence, self.refuse, self.mend]
        for turn in range(turns):
            event = self.rng.choice(events)
            print(f"{self.world.now % 1e4:.0f}", event.__name__, end=" ")
            known = len(self.failures)
            event()
            print()
            if len(self.failures) > known or turn % 5 == 0:
                self.check(is_over=False)
            self.go_on()

    def wind_up(self):
        self.mend()
        self.world.replays_are_held = False
        while self.alive:
            self.finish()
        self.world.tick(GRACE + 2 * TICK)
        for _ in range(60):
            if self.world.owed():
                self.world.tick()
        assert not self.world.owed()
        self.check(is_over=True)

    def go_on(self):
        """A busy trainer sends no heartbeats, and one in an evaluation sends nothing else."""
        self.world.now += 0.6
        for job in self.alive:
            if self.rng.random() < 0.7:
                job.log(5, **dict.fromkeys(ALARMS, 0))
            else:
                job.beat()
        self.world.tick()

    def check(self, is_over):
        world = self.world
        accepted, owed = {event["incident"] for event in world.accepted()}, world.owed()
        for run in SICK:
            launches = {attempt["number"]: attempt["launch"] for attempt in world.timeline(run)["attempts"]}
            critical = {
                (launches[alert["attempt"]], alert["rule"], alert["metric"]): alert
                for alert in world.alerts(run)
                if alert["severity"] == "critical"
            }
            for failure in [one for one in self.failures if one.job.run == run]:
                told = f"{failure.rule} of {failure.job.key}"
                if alert := critical.get((failure.job.key, failure.rule, failure.metric)):
                    assert alert["incident"] in accepted | owed or self.was_silenced_throughout(alert), told
                else:
                    assert failure.due > (math.inf if is_over else world.now), f"no alert for {told}"
        assert [alert for alert in world.alerts(HEALTHY) if alert["severity"] == "critical"] == []
        assert HEALTHY not in [event["run"] for event in world.accepted()]

    def was_silenced_throughout(self, alert):
        """Whoever set a silence did not want to hear of what began and ended within it."""
        own = [silence for silence in self.silences if silence["run"] == alert["run"]]
        moments = alert["fired_at"], alert["resolved_at"] or math.inf
        # The end of a silence is noticed at the next tick.
        return all(any(s["created"] <= moment <= s["expires"] + TICK for s in own) for moment in moments)

    def pick(self, runs=SICK, ends=False):
        if not (jobs := [job for job in self.alive if job.run in runs]):
            return None
        job = self.rng.choice(jobs)
        print(job.run, job.key, end=" ")
        if ends:
            self.alive.remove(job)
        return job

    def any_run(self):
        print(run := self.rng.choice([*SICK, HEALTHY]), end=" ")
        return run

    def new_job(self, run):
        choose = self.rng.choice
        clock = {"skew": choose([0, 0, 600, -600]), "states_clock": choose([True, True, False])}
        job = self.world.offline(run, ranks=choose([1, 1, 2]), step=choose([0, 20, 60]), **clock)
        print(job.key, clock, end=" ")
        return job

    def excuse(self, run):
        """A job that is replaced before its silence is noticed has simply been restarted."""
        self.failures = [one for one in self.failures if one.job.run != run or one.due <= self.world.now]

    def launch(self, run=None):
        job = self.new_job(run or self.any_run())
        job.start()
        self.alive.append(job)
        self.excuse(job.run)

    def requeue(self):
        if job := self.pick([*SICK, HEALTHY], ends=True):
            # A third kill would make a loop of them, and the run no longer healthy.
            if self.rng.random() < 0.5 or (job.run == HEALTHY and self.kills[job.run] == 2):
                job.end("stopped", stop_cause="preemption")
            else:
                self.kills[job.run] += 1
            self.world.now += 2
            self.launch(job.run)

    def finish(self):
        if job := self.pick([*SICK, HEALTHY], ends=True):
            job.end(self.rng.choice(["finished", "stopped"]), stop_cause="interrupt")

    def spike(self):
        if (job := self.pick()) and self.alarms[job.run]:
            job.spike(metric := self.alarms[job.run].pop())
            self.failures.append(Failure(job, "alarm", metric))

    def nan(self):
        # Once in a run, since a later attempt may inherit the episode.
        if job := self.pick(set(SICK) - {one.job.run for one in self.failures if one.rule == "nonfinite"}):
            job.post(job.rows(10, loss="NaN"), rank=job.ranks - 1)
            self.failures.append(Failure(job, "nonfinite", "loss"))

    def crash(self):
        if job := self.pick(ends=True):
            job.send("PUT", "", job.ranks - 1, status="failed", status_reason="CUDA out of memory")
            self.failures.append(Failure(job, "run_failed"))

    def kill(self):
        if job := self.pick(ends=True):
            self.failures.append(Failure(job, "lost", due=self.world.now + LOST_AFTER + 2 * TICK))

    def preempt(self):
        if job := self.pick(ends=True):
            # Only the last job of a run is missed.
            is_alone = all(one.job.run != job.run or one.due <= self.world.now for one in self.failures)
            is_newest = self.world.timeline(job.run)["attempts"][-1]["launch"] == job.key
            job.end("stopped", stop_cause="preemption")
            if is_alone and is_newest and job.run not in [other.run for other in self.alive]:
                self.failures.append(Failure(job, "not_resumed", due=self.world.now + GRACE + 2 * TICK))

    def go_offline(self):
        """A job with no route to the server logs a little and is killed, and another takes its place."""
        job = self.new_job(self.any_run())
        self.spools.append((job, job.rows(30)))
        self.world.now += 2
        self.launch(job.run)

    def sync(self):
        if self.spools:
            job, rows = self.spools.pop(0)
            print(job.run, job.key, end=" ")
            job.send("PUT", "", source="client", environment={"rank": 0})
            job.post(rows)
            if job.skew > 0 and not job.states_clock:
                self.excuse(job.run)  # nothing can show that this is not a new launch

    def import_log(self):
        run = self.any_run()
        self.world.import_log(run, [(step, {"loss": 1.0, "eval/score": 0.5}) for step in range(40)])
        if self.world.run(run)["source"] == "import":
            self.excuse(run)

    def overrule(self):
        """Somebody's script, aimed at a run that is still training."""
        if job := self.pick([*SICK, HEALTHY]):
            fields = self.rng.choice([{"status": "finished"}, {"status": "stopped"}, {"source": "demo"}])
            print(fields, end=" ")
            self.world.call("PUT", f"/runs/{job.run}", **fields)
            if "status" in fields:
                self.excuse(job.run)

    def edit(self):
        run, number = self.any_run(), self.rng.randrange(100)
        other_rule = {"when": {"type": "threshold", "metric": "loss", "above": 10 + number}}
        method, path, body = self.rng.choice(
            [
                ("PATCH", f"/runs/{run}", {"tags": [f"tag-{number}"]}),
                ("PATCH", f"/runs/{run}", {"role_changes": {f"metric-{number}": "entropy"}}),
                ("PUT", f"/runs/{run}", {"config": {f"key-{number}": 1}}),
                ("PUT", "/rules/other", other_rule),
            ]
        )
        print(body, end=" ")
        self.world.call(method, path, **body)

    def late_point(self):
        if job := self.pick([*SICK, HEALTHY]):
            job.post([{"step": max(job.step - 8, 0), "metrics": {"loss": 1.0}}])

    def hold_replays(self):
        self.world.replays_are_held = not self.world.replays_are_held

    def switch_replica(self):
        self.world.switch_replica()

    def restart(self):
        self.world.restart(downtime=self.rng.choice([1, 100]))
        for failure in self.failures:
            if failure.due > self.world.now - 100:  # the count starts again
                failure.due = self.world.now + (LOST_AFTER if failure.rule == "lost" else GRACE) + 2 * TICK

    def silence(self):
        duration = self.rng.choice([10, 60])
        self.silences.append(self.world.call("POST", "/silences", run=self.any_run(), duration=duration))

    def refuse(self):
        self.world.slack.refuse(self.rng.choice([403, 410, 500]))

    def mend(self):
        self.world.slack.mend()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 60))])
def test_every_failure_is_paged_or_owed_and_a_healthy_run_pages_nobody(world_on_each, monkeypatch, seed):
    if seed % 2 == 0:
        monkeypatch.setattr(judging, "INLINE_REPLAY_POINTS", 0)  # as if every run were long
    story = Story(world_on_each, seed)
    story.tell(turns=50)
    story.wind_up()
    assert story.failures
