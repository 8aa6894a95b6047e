"""Jobs on a real Slurm, from the launcher to the page."""

import shlex
import sys

import pytest

from tests.support.client import attempts, cli, points, write_script
from tests.support.server import STEPWATCH, free_port
from tests.support.slack import Slack
from tests.support.waiting import wait_for

pytestmark = pytest.mark.long

TRAINER = """
    import os, pathlib, time, stepwatch
    is_second = "SLURM_RESTART_COUNT" in os.environ
    with stepwatch.init(id=os.environ.get("RUN"), total_steps=1000) as run:
        for step in range(80 * is_second, 1000 if is_second else 81):
            run.log({"launch": 1 + is_second}, step)
        while not pathlib.Path("end").exists():
            time.sleep(0.05)
"""
PRINTER = """
    import os, pathlib, time
    is_second = "SLURM_RESTART_COUNT" in os.environ
    for step in range(80 * is_second, 1000 if is_second else 81):
        print(f'{{"step": {step}, "launch": {1 + is_second}}}', flush=True)
    while not pathlib.Path("end").exists():
        time.sleep(0.05)
"""
# How a batch script starts the training, and the ranks that then report.
LAUNCHERS = {
    "batch script": ("{python} {trainer}; echo done", [0]),
    "srun": ("srun {python} {trainer}", [0, 1]),
    "torchrun": ("srun -n1 {torchrun} {trainer}", [0, 1]),
    "stepwatch run": ("{stepwatch} run --id $RUN -- {python} {printer}", [0]),
    "stepwatch run around srun": ("{stepwatch} run --id $RUN -- srun {python} {trainer}", [0, 1]),
}
with_each_launcher = pytest.mark.parametrize("launcher", LAUNCHERS)


class Site:
    """A cluster, and a server that pages Slack for its jobs."""

    def __init__(self, slurm, server, slack, folder):
        self.slurm, self.server, self.slack, self.folder = slurm, server, slack, folder

    def submit(self, script, *options, run_id="job", **sources):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        words = {
            "python": [sys.executable],
            "stepwatch": STEPWATCH,
            "torchrun": [*torchrun, "--master-addr=127.0.0.1", f"--master-port={free_port()}"],
        }
        for name, source in {"trainer": TRAINER, "printer": PRINTER, **sources}.items():
            words[name] = [str(write_script(self.folder, source, f"{name}.py"))]
        script = script.format(**{name: shlex.join(command) for name, command in words.items()})
        return self.slurm.submit(
            script, *options, folder=self.folder, STEPWATCH_URL=self.server.url, RUN=run_id
        )

    def train(self, launcher, *options):
        """Gives the job's id once it has come to step 80 of 1,000, where it stays."""
        job = self.submit(LAUNCHERS[launcher][0], "-n2", *options)
        self.wait_for_point((80, 1), launcher)
        return job

    def wait_for_point(self, point, launcher):
        for rank in LAUNCHERS[launcher][1]:
            wait_for(lambda rank=rank: point in points(self.server, "job", "launch", rank=rank), timeout=180)

    def allow_to_return(self, seconds):
        self.server.api.put("/rules/not_resumed", json={"when": {"seconds": seconds}}).raise_for_status()

    def complete(self, job):
        self.slurm.wait_for_state(job, "COMPLETED", "FAILED")
        assert self.slurm.state(job) == "COMPLETED", (self.folder / f"slurm-{job}.out").read_text()

    def runs(self):
        return self.server.get("/runs")["runs"]

    def ranks(self, run_id):
        return [attempt["ranks"] for attempt in attempts(self.server, run_id)]

    def alerts(self):
        return [(alert["rule"], alert["severity"]) for alert in self.server.get("/alerts")["alerts"]]


@pytest.fixture
def site(slurm, start_server, tmp_path):
    with Slack() as slack:
        server = start_server("--lost-after", 30, STEPWATCH_SLACK_WEBHOOK=slack.url)
        yield Site(slurm, server, slack, tmp_path)


TASK = """
    import os, sys, stepwatch
    task = int(os.environ["SLURM_PROCID"])
    if "group" in sys.argv:
        import torch.distributed as dist
        dist.init_process_group("gloo", f"file://{os.getcwd()}/group", rank=task, world_size=3)
    with stepwatch.init(name=sys.argv[1].format(task), config={"seed": task}) as run:
        run.log({"task": task})
    if "group" in sys.argv:
        dist.barrier()
"""


def test_packed_seeds_are_runs_of_their_own(site):
    site.complete(site.submit("srun {python} {task} 'seed {{}}'", "-n3", task=TASK))
    found = {run["name"]: (run["status"], run["summary"]["task"]["last"]) for run in site.runs()}
    assert found == {f"seed {task}": ("finished", task) for task in range(3)}


@pytest.mark.parametrize("arguments", ["same", "'rank {{}}' group"], ids=["one name", "a process group"])
def test_ranks_are_one_run_though_their_configs_differ(site, arguments):
    site.complete(site.submit(f"srun {{python}} {{task}} {arguments}", "-n3", task=TASK))
    (run,) = site.runs()
    assert (run["status"], site.ranks(run["id"])) == ("finished", [[0, 1, 2]])


def test_programs_in_turn_are_separate_runs_in_one_step_and_in_the_next(site):
    script = "srun sh -c '{python} {task} stage; {python} {task} stage'; srun {python} {task} stage"
    site.complete(site.submit(script, "-n2", task=TASK))
    assert [(run["status"], site.ranks(run["id"])) for run in site.runs()] == [("finished", [[0, 1]])] * 3


@with_each_launcher
def test_a_requeued_job_is_one_new_attempt_and_pages_nobody(site, launcher):
    job = site.train(launcher)
    site.slurm.requeue(job)
    site.wait_for_point((999, 2), launcher)
    assert site.server.get("/runs/job")["status"] == "running"
    (site.folder / "end").touch()
    site.complete(job)

    assert site.ranks("job") == [LAUNCHERS[launcher][1]] * 2
    assert points(site.server, "job", "launch") == [(step, 1 + (step >= 80)) for step in range(1000)]
    assert [run["status"] for run in site.runs()] == ["finished"]
    assert (site.alerts(), site.slack.texts) == ([], [])


CHAIN = """
    import os, pathlib, shlex, subprocess, sys, stepwatch
    link = pathlib.Path("next-job")
    is_second = link.exists() and link.read_text().strip() == os.environ["SLURM_JOB_ID"]
    with stepwatch.init(id=os.environ["RUN"] or None, name="chain") as run:
        run.log({"launch": 1 + is_second}, step=int(is_second))
        assert not is_second, "the second job broke"
        if run.rank == 0:
            command = shlex.join([*sys.argv[1:], sys.executable, *sys.argv])
            after = f"--dependency=afterany:{os.environ['SLURM_JOB_ID']}"
            submit = ["sbatch", "--parsable", "-n2", after, f"--wrap={command}"]
            link.write_bytes(subprocess.check_output(submit))
"""


@pytest.mark.parametrize("run_id", ["job", ""], ids=["with an id", "without"])
@pytest.mark.parametrize(("srun", "ranks"), [("", [0]), ("srun", [0, 1])], ids=["batch script", "srun"])
def test_a_job_that_resubmits_itself_is_a_new_attempt_whose_crash_pages(site, srun, ranks, run_id):
    site.complete(site.submit(f"{srun} {{python}} {{chain}} {srun}", "-n2", run_id=run_id, chain=CHAIN))
    site.slurm.wait_for_state((site.folder / "next-job").read_text().strip(), "FAILED")
    (run,) = site.runs()
    assert (run["status"], site.ranks(run["id"])) == ("failed", [ranks, ranks])
    assert "the second job broke" in str(site.slack.wait_for(1))


@with_each_launcher
def test_a_cancelled_job_that_does_not_return_warns(site, launcher):
    site.allow_to_return(2)
    site.slurm.run("scancel", site.train(launcher))
    assert wait_for(site.alerts) == [("not_resumed", "warning")]
    assert site.server.get("/runs/job")["status"] == "stopped"


@with_each_launcher
def test_a_preempted_job_that_does_not_return_pages(site, launcher):
    site.allow_to_return(2)
    site.train(launcher)
    site.submit("true", "--partition=urgent", f"-n{site.slurm.CPUS}")
    assert "was pre-empted at step 80" in str(site.slack.wait_for(1))
    assert site.alerts() == [("not_resumed", "critical")]


@with_each_launcher
def test_a_job_that_reaches_its_time_limit_and_does_not_return_pages(site, launcher):
    site.allow_to_return(2)
    job = site.train(launcher, "--time=1")
    site.slurm.wait_for_state(job, "TIMEOUT")
    assert "reached its time limit at step 80" in str(site.slack.wait_for(1))
    assert site.alerts() == [("not_resumed", "critical")]


def test_a_watched_log_that_slurm_cuts_off_fails_with_its_notice(site):
    job = site.submit("{python} {printer}")
    log = site.folder / f"slurm-{job}.out"
    wait_for(lambda: log.exists() and '"step": 80' in log.read_text())
    site.slurm.run("scancel", job)
    site.slurm.wait_for_state(job, "CANCELLED")
    cli("import", log, "--url", site.server.url)
    (run,) = site.runs()
    assert (run["status"], run["step"]) == ("failed", 80)
    assert "CANCELLED" in run["status_reason"]


def test_a_task_that_is_killed_pages_though_srun_stops_the_others_politely(site):
    killed = """
        import os, time, stepwatch
        with stepwatch.init(id="job") as run:
            run.log({"launch": 1}, 80)
            while not (run.rank and os.path.exists("kill")):
                time.sleep(0.05)
            os.kill(os.getpid(), 9)
    """
    site.submit("srun --kill-on-bad-exit {python} {trainer}", "-n2", trainer=killed)
    site.wait_for_point((80, 1), "srun")
    (site.folder / "kill").touch()
    site.slack.wait_for(1, timeout=120)
    assert site.alerts() == [("lost", "critical")]
