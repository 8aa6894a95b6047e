import subprocess
import sys
import uuid
from collections import Counter

import pytest

from stepwatch.client import launch, launchers
from stepwatch.client.notices import Notices
from tests.support.client import (
    ask,
    attempts,
    cli,
    points,
    run_script,
    start_script,
    wait_for_script,
    write_script,
)
from tests.support.server import free_port, new_id
from tests.support.waiting import wait_for

TORCHRUN = {"TORCHELASTIC_RUN_ID": uuid.uuid4(), "TORCHELASTIC_RESTART_COUNT": 0}
SRUN = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 8, "SLURM_TASKS_PER_NODE": 8}
STATIC = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}


@pytest.fixture
def identify(monkeypatch):
    """What a fresh process with these variables takes itself to be."""

    def identify(variables, parent=1, **more):
        with monkeypatch.context() as patched:
            for name, value in {**variables, **more}.items():
                patched.setenv(name, str(value))
            patched.setattr(launch, "_opened", Counter())
            launchers.restart.cache_clear()
            launchers.turn.cache_clear()
            patched.setattr(launch.os, "getppid", lambda: parent)
            return launch.identify(None, {}, Notices())

    yield identify
    launchers.restart.cache_clear()


@pytest.mark.parametrize(
    ("variables", "rank_variable"),
    [
        (TORCHRUN, "RANK"),
        ({**STATIC, "TORCHELASTIC_RUN_ID": "none"}, "RANK"),
        (SRUN, "SLURM_PROCID"),
        ({**TORCHRUN, **SRUN, "SLURM_PROCID": 0}, "RANK"),
        ({"PMIX_NAMESPACE": "prterun-a-1@1", "OMPI_COMM_WORLD_SIZE": 8}, "OMPI_COMM_WORLD_RANK"),
        (STATIC, "RANK"),
        ({"STEPWATCH_LAUNCH": "pod-set-9"}, "RANK"),
    ],
    ids=["torchrun", "static torchrun", "srun", "torchrun in srun", "mpirun", "by address", "chosen"],
)
def test_ranks_of_a_launch_share_a_run_and_an_attempt(identify, variables, rank_variable):
    first, second = (identify(variables, **{rank_variable: rank}) for rank in (0, 1))
    assert (first.run_id, first.launch) == (second.run_id, second.launch)
    assert (first.rank, second.rank) == (0, 1)


@pytest.mark.parametrize(
    ("variables", "counter"), [(TORCHRUN, "TORCHELASTIC_RESTART_COUNT"), (SRUN, "SLURM_RESTART_COUNT")]
)
def test_a_restart_is_a_new_attempt_of_the_same_run(identify, variables, counter):
    first, second = (identify(variables, SLURM_PROCID=0, **{counter: count}) for count in (0, 1))
    assert first.run_id == second.run_id
    assert first.launch != second.launch


@pytest.mark.parametrize(
    ("variables", "next_time"),
    [
        ({}, {}),
        ({**STATIC, "TORCHELASTIC_RUN_ID": "none"}, {"parent": 2}),
        ({**STATIC, "TORCHELASTIC_RUN_ID": "100"}, {"parent": 2}),
        ({**SRUN, "SLURM_PROCID": 0}, {"SLURM_STEP_ID": 1}),
        ({**SRUN, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}, {}),
        ({"SLURM_JOB_ID": 7, "SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_TASKS_PER_NODE": 8}, {}),
    ],
    ids=["plain", "static torchrun", "fixed rendezvous id", "next srun", "shell in srun", "batch script"],
)
def test_the_next_launch_is_another_run(identify, variables, next_time):
    first, second = identify(variables), identify(variables, **next_time)
    assert first.run_id != second.run_id
    assert first.launch != second.launch


def test_a_launch_that_cannot_be_told_from_the_next_says_so(identify, warnings):
    identify({**STATIC, "MASTER_ADDR": "node-a", "WORLD_SIZE": 4})
    assert warnings("STEPWATCH_LAUNCH")


def test_a_sweep_in_one_launch_makes_a_run_for_each_init(live, init, monkeypatch):
    monkeypatch.setenv("STEPWATCH_LAUNCH", new_id())
    assert init().id != init().id


def test_eight_tasks_make_one_run_and_one_alert_that_names_the_rank(live, tmp_path):
    source = """
        import stepwatch
        with stepwatch.init(name="eight") as run:
            run.log({"loss": float("nan") if run.rank == 3 else 1.0}, step=1)
            if run.rank == 7:
                run.log({"only_here": 7.0}, step=1)
            print(run.id)
    """
    job = {**SRUN, "SLURM_JOB_ID": uuid.uuid4().int}
    tasks = [start_script(tmp_path, source, SLURM_PROCID=rank, **job) for rank in range(8)]
    (run_id,) = {wait_for_script(task)[0].strip() for task in tasks}

    assert [attempt["ranks"] for attempt in attempts(live, run_id)] == [list(range(8))]
    assert points(live, run_id, "only_here") == [(1, 7.0)]
    (alert,) = wait_for(lambda: live.alerts(run_id))
    assert "rank 3" in alert["message"].lower()


def test_a_checkpoint_from_a_rank_that_is_heard_only_after_rank_0_has_ended_begins_no_attempt(
    server, tmp_path
):
    source = """
        import sys, stepwatch
        with stepwatch.init(id=sys.argv[1], gpu_metrics=False) as run:
            run.log({"loss": 1.0}, step=1)
            run.checkpoint(f"shard-{run.rank}")
    """
    run_id = new_id()
    run_script(tmp_path, source, run_id, RANK=0, STEPWATCH_URL=server.url, STEPWATCH_LAUNCH="both")
    run_script(tmp_path, source, run_id, RANK=1, STEPWATCH_LAUNCH="both")
    cli("sync", "--url", server.url)

    assert [attempt["ranks"] for attempt in attempts(server, run_id)] == [[0, 1]]
    assert server.get(f"/runs/{run_id}")["status"] == "finished"


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
def test_workers_join_their_parents_run(live, tmp_path, method):
    project = new_id()
    source = """
        import multiprocessing, sys, time, stepwatch
        run = stepwatch.init(project=sys.argv[1], name=f"begun at {time.time()}")

        def work(index):
            run.log({"by_global": index}, index)
            with stepwatch.init() as again:
                again.log({"by_init": index}, index)

        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[2])
            workers = [context.Process(target=work, args=(index,)) for index in range(4)]
            for worker in workers:
                worker.start()
            for worker in workers:
                worker.join()
            assert stepwatch.Reader().run(run.id)["status"] == "running"
    """
    run_script(tmp_path, source, project, method)
    (run,) = live.get("/runs", project=project)["runs"]
    for metric in ("by_global", "by_init"):
        assert points(live, run["id"], metric) == [(index, index) for index in range(4)]
    assert len(attempts(live, run["id"])) == 1


def test_a_child_that_names_another_run_gets_its_own(live, init, tmp_path):
    driver = init(name="driver")
    source = "import stepwatch; print(stepwatch.init(name='trial').id, stepwatch.init(id='own').id)"
    trial, own = run_script(tmp_path, source)[0].split()
    assert trial != driver.id
    assert own == "own"


def test_a_child_with_the_same_config_joins_and_a_trial_of_a_sweep_does_not(live, init, tmp_path):
    driver = init(config={"lr": 1, "model": object()})
    source = """
        import stepwatch
        for lr in (1, 2):
            print(stepwatch.init(config={"lr": lr, "model": object()}).id)
    """
    same, other = run_script(tmp_path, source)[0].split()
    assert same == driver.id != other


def test_a_rank_started_by_running_the_script_again_joins_whatever_its_name(live, tmp_path):
    source = """
        import os, subprocess, sys, time, stepwatch
        with stepwatch.init(name=f"begun at {time.time()}") as run:
            run.log({"x": 1})
            print(run.id)
            if run.rank == 0:
                subprocess.run([sys.executable, __file__], env={**os.environ, "LOCAL_RANK": "1"}, check=True)
    """
    first, second = run_script(tmp_path, source)[0].split()
    assert first == second
    assert [attempt["ranks"] for attempt in attempts(live, first)] == [[0, 1]]


def test_a_worker_of_a_rank_that_only_its_group_knew_is_a_guest_of_that_rank(identify, monkeypatch):
    parent = launch.Identity("run", 3, "launch", 1.0)
    monkeypatch.setenv("STEPWATCH_PARENT_RUN", "")
    launch.offer_to_children(parent, {})
    monkeypatch.setattr(launch.os, "getpid", lambda: -1)
    monkeypatch.setattr(sys, "argv", ["worker.py"])
    assert identify({}) == parent._replace(is_guest=True)
    assert identify({"LOCAL_RANK": 1}) == parent._replace(rank=1)


def test_a_child_started_after_the_run_ended_does_not_join_it(live, init, tmp_path):
    run = init()
    run.finish()
    assert run_script(tmp_path, "import stepwatch; print(stepwatch.init().id)")[0].strip() != run.id


TOGETHER = """
    import sys, time, stepwatch, torch.distributed as dist
    dist.init_process_group("gloo")
    with stepwatch.init(project=sys.argv[1]) as run:
        for step in range(20_000):
            run.log({"x": step}, step)
            if run.checkpoint_together():
                run.log({"saved": 1}, step)
            if run.stop_together():
                break
            time.sleep(0.01)
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("nodes", [1, pytest.param(2, marks=pytest.mark.long)])
def test_torchrun_gives_one_run_whose_ranks_save_and_stop_at_the_same_step(live, tmp_path, nodes):
    project = new_id()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    torchrun += [f"--master-port={free_port()}", f"--nnodes={nodes}", f"--nproc-per-node={2 // nodes}"]
    script = [write_script(tmp_path, TOGETHER), project]
    agents = [subprocess.Popen([*torchrun, f"--node-rank={node}", *script]) for node in range(nodes)]
    try:
        run_id = wait_for(lambda: live.get("/runs", project=project)["runs"], timeout=200)[0]["id"]
        wait_for(lambda: points(live, run_id, "x", rank=1))
        ask(live, run_id, "checkpoint")
        wait_for(lambda: points(live, run_id, "saved"))
        ask(live, run_id, "stop", "diverged")
        assert [agent.wait(120) for agent in agents] == [0] * nodes
    finally:
        for agent in agents:
            agent.terminate()

    (run,) = live.get("/runs", project=project)["runs"]
    assert run["status"] == "stopped"
    assert "diverged" in run["status_reason"]
    assert points(live, run_id, "x", rank=0) == points(live, run_id, "x", rank=1)
    assert points(live, run_id, "saved", rank=0) == points(live, run_id, "saved", rank=1)
    assert len(points(live, run_id, "saved")) == len(attempts(live, run_id)) == 1
