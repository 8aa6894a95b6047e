"""Real two-process jobs under torchrun, on the CPU."""

import json
import math
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.probes.data_parallel_job import FIRST_BAD_STEP
from tests.support.server import clean_environment, free_port
from tests.support.waiting import wait_for


@contextmanager
def torchrun(script, folder, **variables):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [f"--master-port={free_port()}", Path(__file__).with_name(script), folder]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    with subprocess.Popen(command, env=clean_environment(GLOO_SOCKET_IFNAME=loopback, **variables)) as job:
        try:
            yield job
        finally:
            job.terminate()  # torchrun passes it on to the ranks


def results_of(job, folder):
    assert job.wait(200) == 0
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def test_two_ranks_make_one_run_that_names_the_rank_gone_nan_and_stops_together(server, tmp_path):
    def blaming_alerts():
        assert job.poll() is None
        return [a for a in server.get("/alerts", project="two-ranks")["alerts"] if a["metric"] == "loss"]

    with torchrun("data_parallel_job.py", tmp_path, STEPWATCH_URL=server.url, STEPWATCH_DIR=tmp_path) as job:
        [alert] = wait_for(blaming_alerts, "an alert on the loss", timeout=200)
        request = {"action": "stop", "reason": "NaN on one rank"}
        server.api.post(f"/runs/{alert['run']}/requests", json=request).raise_for_status()
        first, second = results_of(job, tmp_path)

    assert (alert["rank"], alert["onset_step"]) == (1, FIRST_BAD_STEP)
    assert "rank 1" in alert["message"].lower()
    assert first == second
    assert all(map(math.isfinite, first["weights"]))
    [run] = server.get("/runs", project="two-ranks")["runs"]
    assert (run["id"], run["status"], run["step"]) == (first["run"], "stopped", first["step"])
    assert "NaN on one rank" in run["status_reason"]
    assert [attempt["ranks"] for attempt in server.get(f"/runs/{run['id']}/timeline")["attempts"]] == [[0, 1]]
    assert [server.series(run["id"], "loss", rank=rank)["count"] for rank in (0, 1)] == [first["step"]] * 2
    assert "grad/0/norm" in {metric["name"] for metric in server.get(f"/runs/{run['id']}/metrics")["metrics"]}


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    with torchrun("sharded_job.py", folder) as job:
        return results_of(job, folder)


def test_fsdp1_is_clipped_by_the_whole_models_norm_or_refused(ranks):
    for rank in ranks:
        norms, moves, refusals = zip(*rank["fsdp1"], strict=True)
        assert (norms, moves) == (pytest.approx([5] * 4), pytest.approx([1] * 4))
        assert refusals == (True, True, False, False)


def test_one_ranks_bad_gradient_makes_every_rank_skip_and_lower_its_loss_scale(ranks):
    for reports in (rank[kind] for rank in ranks for kind in ("stage", "fsdp")):
        assert reports["guard/skipped"] == [0, 1, 0]
        assert reports["loss_scale"] == [8, 8, 4]
        assert reports["grad_norm"][2] == pytest.approx(4)  # of all 16 ones, however they are shared out
    assert [rank["stage"]["grad/nonfinite_params"][1] for rank in ranks] == [0, 1]
    assert [rank["fsdp"]["grad/nonfinite_params"][1] for rank in ranks] == [1, 1]
