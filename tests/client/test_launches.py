"""Which run and attempt a process takes itself for, when launches follow or overlap each other."""

import subprocess
import sys
import time
import uuid

import pytest

from stepwatch.client import torchrun
from tests.support.client import attempts, points, run_script, start_script, wait_for_script, write_script
from tests.support.server import free_port, new_id
from tests.support.waiting import wait_for

RESUBMITTING = """
    import os, subprocess, sys, stepwatch
    with stepwatch.init(id=sys.argv[1] or None, name="chain") as run:
        run.log({"x": 1}, step=len(sys.argv))
        print(run.id)
        if "NEXT" not in os.environ:
            raise RuntimeError("the second job broke")
        inherited = {**os.environ, "SLURM_JOB_ID": os.environ["NEXT"]}
        del inherited["NEXT"]
    subprocess.run([sys.executable, *sys.argv, "--resume"], env=inherited)
"""


@pytest.mark.parametrize(("has_id", "next_job"), [(True, 2), (False, 2), (True, 1)])
def test_a_job_that_starts_itself_again_is_a_new_attempt_whose_crash_shows(live, tmp_path, has_id, next_job):
    output, _ = run_script(tmp_path, RESUBMITTING, new_id() if has_id else "", SLURM_JOB_ID=1, NEXT=next_job)
    (run_id,) = set(output.split())
    assert len(attempts(live, run_id)) == 2
    assert live.get(f"/runs/{run_id}")["status_reason"].startswith("RuntimeError: the second job broke")


def test_a_requeued_job_is_the_newest_attempt_though_the_first_nodes_clock_was_fast(live, tmp_path):
    run_id = new_id()
    source = """
        import sys, time
        lead, true_time = float(sys.argv[2]), time.time
        time.time = lambda: true_time() + lead
        import stepwatch
        with stepwatch.init(id=sys.argv[1]) as run:
            run.log({"lead": lead}, step=0)
            assert lead, "broke on the second node"
    """
    run_script(tmp_path, source, run_id, 600)
    run_script(tmp_path, source, run_id, -0.0, expect=1)
    assert points(live, run_id, "lead") == [(0, 0.0)]
    assert live.get(f"/runs/{run_id}")["status"] == "failed"


def test_two_live_jobs_with_one_id_are_both_warned_once(live, init, warnings):
    run_id = new_id()
    runs = [init(id=run_id), init(id=run_id)]

    def both_are_warned():
        for run in runs:
            run.log({"x": 1})
        return len(warnings()) == 2

    wait_for(both_are_warned)
    assert all(" id" in warning for warning in warnings())


TASK = """
    import os, stepwatch
    rank = os.environ["SLURM_PROCID"]
    with stepwatch.init(name=os.environ["NAME"].format(rank), config={"rank": rank}) as run:
        print(run.id)
"""


@pytest.fixture
def step(live, tmp_path):
    """Runs one program on both tasks of the same Slurm step, and gives their runs' ids."""
    job = {
        "SLURM_JOB_ID": uuid.uuid4().int,
        "SLURM_STEP_ID": 0,
        "SLURM_STEP_NUM_TASKS": 2,
        "TMPDIR": tmp_path,
    }

    def run(**variables):
        tasks = [start_script(tmp_path, TASK, SLURM_PROCID=rank, **job, **variables) for rank in range(2)]
        return {wait_for_script(task)[0].strip() for task in tasks}

    return run


def test_tasks_with_different_names_are_packed_seeds_unless_they_form_a_group(step):
    assert len(step(NAME="seed {}")) == 2
    assert len(step(NAME="rank {}", MASTER_ADDR="127.0.0.1")) == 1


def test_programs_in_turn_are_separate_runs_and_their_ranks_are_not_though_configs_differ(step):
    (first,), (second,) = step(NAME="stage"), step(NAME="stage")
    assert first != second


class Rounds:
    """Workers entering a real store, each as (node, its agent's restart count, rank)."""

    def __init__(self, monkeypatch):
        from torch.distributed import HashStore

        self._store, self._monkeypatch = HashStore(), monkeypatch

    def enter(self, *workers):
        started = time.time()
        self._monkeypatch.setattr(torchrun.processes, "own_start_time", lambda: started)
        numbers = set()
        for node, failures, rank in workers:
            self._monkeypatch.setenv("GROUP_RANK", str(node))
            self._monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", str(failures))
            numbers.add(torchrun.enter_round(self._store, "run", rank))
        return numbers


@pytest.mark.parametrize(
    "launches",
    [
        [[(0, 0, 0), (1, 0, 1)], [(0, 0, 0), (1, 1, 1)], [(1, 2, 1), (0, 0, 0)]],
        [[(0, 0, 0)], [(0, 0, 0)], [(0, 0, 0)]],
        [[(0, 0, 0)], [(1, 1, 1), (0, 0, 0)]],
        [[(0, 0, 0)], [(0, 1, 1), (0, 1, 0)]],
        [[(0, 0, 0), (1, 3, 1)]],
    ],
    ids=[
        "all ranks",
        "rank 0 only",
        "a node died before init",
        "a rank died before init",
        "failures before any",
    ],
)
def test_torchruns_workers_agree_on_the_round_whatever_their_agents_counted(monkeypatch, launches):
    rounds = Rounds(monkeypatch)
    assert [rounds.enter(*workers) for workers in launches] == [{number} for number in range(len(launches))]


RESTARTED = """
    import os, pathlib, sys, time, stepwatch
    project, who, folder = sys.argv[1], sys.argv[2], pathlib.Path(sys.argv[3])
    rank, is_second = int(os.environ["RANK"]), (folder / "failed").exists()
    def wait_for(name):
        while not (folder / name).exists():
            time.sleep(0.05)
    if who == "all" or rank == 0:
        run = stepwatch.init(project=project)
        run.log({"launch": 1 + is_second}, step=0)
    if rank == 1 and not is_second:
        wait_for("fail")
        (folder / "failed").touch()
        raise RuntimeError("one node's worker broke")
    wait_for("end")
"""


@pytest.mark.long
@pytest.mark.parametrize("who", ["all", "first"])
def test_two_node_torchrun_restarts_as_one_new_attempt_that_is_watched(live, tmp_path, who):
    project, ranks = new_id(), [0, 1] if who == "all" else [0]
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=1"]
    command += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--local-addr=127.0.0.1"]
    command += [write_script(tmp_path, RESTARTED), project, who, tmp_path]
    agents = [subprocess.Popen(command) for _ in range(2)]

    def reach(launch):
        wait_for(
            lambda: all(points(live, run_id, "launch", rank=r) == [(0, launch)] for r in ranks), timeout=300
        )

    try:
        run_id = wait_for(lambda: live.get("/runs", project=project)["runs"], timeout=300)[0]["id"]
        reach(1)
        (tmp_path / "fail").touch()
        reach(2)
        assert live.get(f"/runs/{run_id}")["status"] == "running"
        (tmp_path / "end").touch()
        assert [agent.wait(120) for agent in agents] == [0, 0]
    finally:
        for agent in agents:
            agent.terminate()
    assert [attempt["ranks"] for attempt in attempts(live, run_id)] == [ranks, ranks]
    assert [run["status"] for run in live.get("/runs", project=project)["runs"]] == ["finished"]
