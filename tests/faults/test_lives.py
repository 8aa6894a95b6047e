"""However a job breaks or dies, and whatever else writes to its run, somebody is paged."""

import pytest

from stepwatch_server.detect.liveness import KILLS_COUNTED_FOR
from stepwatch_server.ingest import judging
from tests.faults.world import GRACE, LOST_AFTER, TICK

SILENCE = LOST_AFTER + TICK
CLIENTS = pytest.mark.parametrize("states_clock", [True, False], ids=["client", "first client"])


def two_live_jobs(world):
    older = world.launch()
    older.log(50)
    world.tick(alive=[older])
    newer = world.launch()
    newer.log(10, loss=0.9)
    world.tick(alive=[older, newer])
    return older, newer


def status_texts(world):
    return [event["text"] for event in world.timeline()["events"] if event["kind"] == "status"]


def test_two_live_jobs_are_both_warned_until_one_ends(world):
    jobs = older, newer = two_live_jobs(world)
    assert [[warning["code"] for warning in job.beat()["warnings"]] for job in jobs] == [["shared_id"]] * 2
    world.tick(15, alive=jobs)
    assert world.firing() == [("shared_id", "warning")]
    older.end("stopped", stop_cause="signal")
    world.tick(GRACE + TICK, alive=[newer])
    assert (newer.beat()["warnings"], world.firing(), world.paged()) == ([], [], [])


def test_the_older_jobs_nan_pages_is_charted_and_outlasts_a_replay(world):
    older, newer = two_live_jobs(world)
    older.log(5, loss="NaN")
    newer.log(1, loss=0.9)
    world.call("PATCH", "/runs/a", role_changes={"other": "reward"})
    [alert] = world.alerts()
    assert (alert["attempt"], alert["state"], world.paged()) == (1, "firing", ["nonfinite"])
    assert world.values() == [0.9] * 11 + ["NaN"] * 5


def test_a_rules_stop_reaches_only_the_job_that_broke_it(world):
    world.call("PUT", "/rules/nonfinite", action="stop")
    jobs = older, _ = two_live_jobs(world)
    older.log(5, loss="NaN")
    assert [len(job.beat()["requests"]) for job in jobs] == [1, 0]


@pytest.mark.parametrize("dying", [0, 1], ids=["older", "newer"])
@pytest.mark.parametrize("rule", ["run_failed", "lost"])
def test_either_jobs_death_pages_while_the_other_goes_on(world, dying, rule):
    jobs = list(two_live_jobs(world))
    dead = jobs.pop(dying)
    if rule == "run_failed":
        dead.end("failed")
    world.tick(SILENCE, alive=jobs)
    jobs[0].log()
    assert (world.run()["status"], world.firing()) == ("running", [(rule, "critical")])
    world.tick(SILENCE)
    assert world.paged() == [rule, "lost"]


def test_a_job_that_was_killed_and_requeued_is_no_rival(world):
    first = world.launch(ranks=2)
    first.log(50)
    unsent = first.rows(3, loss="NaN")
    world.tick()
    second = world.launch(ranks=2, step=40)
    second.log(20, loss=0.9)
    first.post(unsent)
    world.tick(3 * SILENCE, alive=[second])
    assert (world.firing(), world.paged(), second.beat()["warnings"]) == ([], [], [])
    assert [(alert["rule"], alert["ending"]) for alert in world.alerts()] == [("nonfinite", "restarted")]
    assert world.values() == [1.0] * 40 + [0.9] * 20


def test_a_job_that_is_killed_and_relaunched_too_fast_to_turn_lost_pages_as_one_loop(world):
    def relaunch(times):
        for _ in range(times):
            job = world.launch()
            job.log(5)
            world.tick(alive=[job])
        world.tick(SILENCE, alive=[job])
        return job

    relaunch(3)
    assert world.paged() == []
    job = relaunch(1)
    assert world.paged() == ["kill_loop"]
    assert "3 launches went silent" in world.alerts()[0]["message"]
    world.restart()
    world.tick(SILENCE, alive=[job])
    assert [alert["state"] for alert in world.alerts()] == ["firing"]

    job = relaunch(20)
    assert world.paged() == ["kill_loop"] * 2
    assert len(world.call("GET", "/incidents")["incidents"]) == 1
    world.now += KILLS_COUNTED_FOR - TICK
    job.log(5)
    world.restart()
    world.tick(SILENCE, alive=[job])
    assert world.firing() == []


def test_launches_that_say_how_they_end_or_live_side_by_side_are_no_kill_loop(world):
    for _ in range(4):
        world.launch().end("stopped", stop_cause="preemption")
    jobs = [world.launch() for _ in range(4)]
    world.restart(downtime=100)
    world.tick()
    world.tick(2 * SILENCE, alive=jobs)
    assert world.paged() == []


def test_a_crash_that_the_restart_overtakes_is_told_and_over(world):
    first = world.launch()
    world.launch()
    first.end("failed")
    assert (world.paged(), world.firing(), world.run()["status"]) == (["run_failed"], [], "running")


def test_workers_restarted_under_their_old_key_are_a_new_attempt(world):
    first = world.launch(ranks=2, states_clock=False)
    first.log(50)
    first.send("PUT", "", 0, status="stopped", status_reason="Received SIGTERM")
    world.tick()
    second = world.launch(key=first.key, ranks=2, states_clock=False, step=40)
    second.log(5, loss=0.9)
    assert [attempt["first_step"] for attempt in world.timeline()["attempts"]] == [0, 40]
    world.tick(SILENCE, alive=[second])
    assert (world.run()["status"], world.paged()) == ("running", [])
    second.end("finished")
    assert world.run()["status"] == "finished"


@CLIENTS
@pytest.mark.parametrize("skews", [(600, 0), (0, -600)], ids=["first fast", "second slow"])
def test_a_requeued_job_is_the_newest_whatever_the_clocks(world, skews, states_clock):
    first = world.launch(skew=skews[0], states_clock=states_clock, description={"config": {"lr": 1}})
    first.log(50)
    first.end("stopped")
    world.tick()
    second = world.launch(
        skew=skews[1], states_clock=states_clock, step=40, description={"config": {"lr": 2}}
    )
    second.log(5, loss=0.9)
    run = world.run()
    assert (run["status"], run["step"], run["config"]) == ("running", 44, {"lr": 2})
    assert world.values() == [1.0] * 40 + [0.9] * 5


def test_a_fast_clocks_spool_that_is_synced_late_stays_the_older(world):
    first = world.offline(skew=600)
    spooled = first.rows(50)
    world.tick()
    world.launch(step=40).log(5, loss=0.9)
    first.post(spooled)
    assert world.values() == [1.0] * 40 + [0.9] * 5


@CLIENTS
@pytest.mark.parametrize("skew", [600, -600])
def test_only_fresh_points_bring_a_lost_job_back_whatever_its_clock(world, skew, states_clock):
    job = world.launch(skew=skew, states_clock=states_clock)
    spooled = job.rows(5)
    world.tick(SILENCE)
    assert job.post(spooled)["status"] == "lost"
    assert job.log()["status"] == "running"


def test_an_import_neither_mutes_nor_ends_nor_overwrites_a_live_run(world):
    job = world.launch(description={"name": "mine"})
    job.log(5)
    world.import_log("a", [(step, {"loss": 9.0, "eval": 1.0}) for step in range(3)])
    run = world.run()
    assert (run["name"], run["source"], run["status"]) == ("mine", "client", "running")
    assert (world.values(), world.values("eval")) == ([1.0] * 5, [1.0] * 3)
    assert "import reported finished; still running" in status_texts(world)[-1]
    world.tick(SILENCE)
    assert world.paged() == ["lost"]


def test_a_trainer_that_was_cut_off_takes_its_run_back_from_an_import(world):
    job = world.launch()
    job.log(5)
    world.tick(SILENCE)
    world.import_log("a", [(0, {"loss": 9.0})])
    assert world.run()["source"] == "import"
    world.tick()
    job.log(5, loss="NaN")
    assert (world.run()["status"], world.run()["source"]) == ("running", "client")
    assert world.paged() == ["lost", "nonfinite"]


@pytest.mark.parametrize("sign", ["beat", "log"])
@pytest.mark.parametrize("status", ["finished", "stopped", "failed", "lost"])
def test_a_live_trainer_outranks_a_status_that_someone_else_has_set(world, status, sign):
    job = world.launch()
    assert world.call("PUT", "/runs/a", status=status)["status"] == status
    world.tick(2 * TICK)
    assert getattr(job, sign)()["status"] == "running"
    assert ([text.partition(":")[0] for text in status_texts(world)], world.firing()) == (
        [status, "running"],
        [],
    )
    job.end("finished")
    assert getattr(job, sign)()["status"] == "finished", "its own word stands"


@pytest.fixture
def long_run(world, monkeypatch):
    """Its replays wait for the background, where they are held up."""
    monkeypatch.setattr(judging, "INLINE_REPLAY_POINTS", 0)
    job = world.launch()
    job.log(100, alarm=0)
    world.replays_are_held = True
    return job


def restarted(world, job):
    job.end("stopped")
    return world.launch(step=50)


UPSETS = {
    "tags": lambda world, job: world.call("PATCH", "/runs/a", tags=["x"]),
    "roles": lambda world, job: world.call("PATCH", "/runs/a", role_changes={"loss": "reward"}),
    "config": lambda world, job: job.send("PUT", "", config={"gamma": 0.9}),
    "rule": lambda world, job: world.call("PUT", "/rules/truncation", enabled=False),
    "late point": lambda world, job: job.post([{"step": 3, "metrics": {"loss": 1.0}}]),
    "restart": restarted,
}


@pytest.mark.parametrize("upset", UPSETS)
def test_a_short_episode_pages_once_and_waits_for_no_replay(world, long_run, upset):
    after = UPSETS[upset](world, long_run)
    job = after if upset == "restart" else long_run
    job.spike()
    assert world.paged() == ["alarm"]
    world.replays_are_held = False
    world.tick(2 * TICK, alive=[job])
    assert ([alert["ending"] for alert in world.alerts()], world.paged()) == (["recovered"], ["alarm"])


def test_a_short_episode_that_only_the_replay_can_see_pages_too(world, long_run):
    long_run.post([{"step": step, "metrics": {"alarm": 5}} for step in (20, 21)])
    assert world.alerts() == []
    world.replays_are_held = False
    world.tick(alive=[long_run])
    assert (world.paged(), world.firing()) == (["alarm"], [])


def test_a_short_episode_in_a_short_runs_first_batch_after_a_restart_pages(world):
    job = world.launch()
    job.log(100, alarm=0)
    restarted(world, job).spike()
    assert world.paged() == ["alarm"]


def stop_at_step_80(world, ranks=1, total_steps=1000):
    job = world.launch(ranks=ranks, description={"total_steps": total_steps})
    job.log(81)
    return job


@pytest.mark.parametrize(
    ("ending", "severity"),
    [
        ({"stop_cause": "preemption"}, "critical"),
        ({"stop_cause": "time_limit"}, "critical"),
        ({"stop_cause": "signal"}, "warning"),
        ({"status_reason": "Received SIGTERM"}, "warning"),
        ({"stop_cause": "interrupt"}, None),
        ({"stop_cause": "request"}, None),
        ({}, None),
    ],
)
def test_a_stopped_job_that_does_not_return_is_missed(world, ending, severity):
    stop_at_step_80(world).end("stopped", **ending)
    world.tick(GRACE - TICK)
    assert world.firing() == []
    world.tick(2 * TICK)
    assert world.firing() == ([("not_resumed", severity)] if severity else [])
    assert world.paged() == ["not_resumed"] * (severity == "critical")
    assert all("step 80 of 1,000" in alert["message"] for alert in world.alerts())
    world.launch()
    assert world.firing() == []


@pytest.mark.parametrize("excuse", ["returns", "was asked to", "was done", "Ctrl-C on one rank"])
def test_a_signal_that_is_accounted_for_is_quiet(world, excuse):
    job = stop_at_step_80(world, ranks=2, total_steps=81 if excuse == "was done" else 1000)
    if excuse == "was asked to":
        world.call("POST", "/runs/a/requests", action="stop")
    job.send("PUT", "", 1, status="stopped", stop_cause="interrupt" if "Ctrl-C" in excuse else "signal")
    job.send("PUT", "", 0, status="stopped", stop_cause="signal")
    world.tick(GRACE + TICK, alive=[world.launch()] if excuse == "returns" else [])
    assert world.alerts() == []


def test_a_trainer_that_stops_early_by_choice_stays_healthy(world):
    stop_at_step_80(world).end("finished")
    assert (world.firing(), world.run()["health"], world.paged()) == ([("ended_early", "info")], "ok", [])


def test_last_points_that_come_after_the_finish_end_its_warning(world):
    world.call("PUT", "/runs/a", total_steps=100, status="finished")
    assert world.firing() == [("ended_early", "warning")]
    world.call("POST", "/runs/a/points", rows=[{"step": 99, "metrics": {"loss": 1}}])
    assert world.firing() == []


def test_a_page_quotes_the_exit_code_and_output_of_a_program_that_seemed_to_finish(world):
    job = world.launch()
    job.end("finished")
    job.end("failed", exit_code=-11, output_tail="saving\nSegmentation fault")
    assert (world.paged(), world.run()["exit_code"]) == (["run_failed"], -11)
    [page] = world.accepted()
    assert ("-11" in page["message"], "Segmentation fault" in page["output"]) == (True, True)


def test_samples_of_the_machine_do_not_hide_a_hang(world):
    world.call("PUT", "/rules/no_progress", when={"seconds": 20, "factor": 2})
    job = world.launch()
    for _ in range(4):
        job.log()
        world.tick()
    for counter in range(6):
        job.post(
            [{"step": 100 + counter, "metrics": {"system/cpu": 1}}, {"step": 0, "metrics": {"gpu/0/x": 1}}]
        )
        world.tick()
    assert (world.run()["step"], world.firing()) == (3, [("no_progress", "warning")])


def test_a_deleted_live_run_stays_deleted_until_a_new_launch(world):
    job = world.launch()
    world.call("DELETE", "/runs/a")

    def refusals():
        sent = [("PUT", "", {}), ("POST", "/heartbeat", {}), ("POST", "/points", {"rows": job.rows(1)})]
        sent.append(("POST", "/events", {"kind": "checkpoint"}))
        return {job.request(method, path, **body).status_code for method, path, body in sent}

    assert refusals() == {410}
    assert "was deleted" in world.request("POST", "/runs/a/points", {"rows": []}).json()["detail"]
    assert world.request("GET", "/runs/a").status_code == 404
    world.launch().log(loss=0.9)
    assert (refusals(), world.values()) == ({410}, [0.9])


def test_a_deleted_run_that_had_ended_or_had_no_trainer_can_be_sent_again(world):
    job = world.launch()
    job.end("finished")
    world.call("DELETE", "/runs/a")
    assert job.log()["stored"] == 1
    for _ in range(2):
        world.call("POST", "/runs/curl/points", rows=[{"step": 1, "metrics": {"x": 1}}])
        world.call("DELETE", "/runs/curl")


def test_an_archived_run_that_resumes_is_shown_again(world):
    world.launch().end("stopped")
    world.call("PATCH", "/runs/a", archived=True)
    world.launch()
    assert world.run()["archived"] is False
