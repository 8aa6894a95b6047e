"""The real client makes each framework's calls, against a server that asks for a token."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from tests.support.client import attempts, points
from tests.support.commands import make_token
from tests.support.server import Server, new_id
from tests.support.waiting import wait_for
from tests.support.wandb import Client, notes, output_of, samples, standing

PROGRAM = Path(__file__).with_name("frameworks.py")
JOBS = (
    *("verl", "verl_crash", "verl_crash_in_an_actor", "openrlhf", "slime", "nemo_rl", "torchtitan"),
    *("resumed", "preempted", "transformers_crash"),
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    guarded = Server(tmp_path_factory.mktemp("guarded"), STEPWATCH_TOKEN="the-admin-token").start()
    guarded.key = make_token(guarded.db, "cluster", "ingest")
    yield guarded
    guarded.stop()


@pytest.fixture(scope="module")
def trained(server, release, tmp_path_factory):
    """All in one process, since importing the client takes longer than they do."""
    client, prefix = Client(tmp_path_factory.mktemp("node"), release), new_id()
    output = output_of(client.start(server.url, PROGRAM, prefix, *JOBS, WANDB_API_KEY=server.key), expect=1)
    assert "ValueError: bad batch" in output, output
    return SimpleNamespace(output=output, folder=client.folder, **{job: f"{prefix}-{job}" for job in JOBS})


def test_verl_has_its_steps_its_growing_table_and_its_console(server, trained):
    run = server.get(f"/runs/{trained.verl}")
    told = [run[name] for name in ("name", "project", "source", "owner", "total_steps")]
    assert told == ["qwen-grpo", "verl", "wandb", "cluster", 6]
    assert "frameworks.py" in run["environment"]["command"]
    assert points(server, trained.verl, "actor/grad_norm") == [(step, step / 10) for step in range(1, 7)]
    assert samples(server, trained.verl, "output") == {n: [f"two {n}", f"five {n}"] for n in (2, 4, 6)}
    assert server.get(f"/runs/{trained.verl}/console")["lines"] == [f"step:{n}" for n in range(1, 7)]
    assert standing(server, trained.verl) == ("finished", None, [])
    assert notes(server, trained.verl) == []


def test_verls_exit_code_of_0_hides_no_crash(server, trained):
    crashed = "failed", "RuntimeError: CUDA out of memory", [("run_failed", "critical")]
    assert standing(server, trained.verl_crash) == crashed
    assert standing(server, trained.verl_crash_in_an_actor) == (
        "finished",
        None,
        [("ended_early", "warning")],
    )


def test_openrlhf_is_judged_on_the_axes_that_it_defines(server, trained):
    run_id = trained.openrlhf
    assert points(server, run_id, "train/kl") == [(10, 0.1), (20, 0.1), (30, "NaN")]
    assert points(server, run_id, "eval/pass1") == [(30, 0.25)]
    assert samples(server, run_id, "text") == {step: [f"text {step}"] for step in (10, 20, 30)}
    assert [(alert["rule"], alert["onset_step"]) for alert in server.alerts(run_id)] == [("nonfinite", 30)]
    assert server.get(f"/runs/{run_id}")["group"] == "seeds"


def test_slimes_processes_are_one_attempt_with_three_axes(server, trained):
    run_id = trained.slime
    assert points(server, run_id, "train/loss") == [(4, 0.25), (8, 0.125)]
    assert points(server, run_id, "rollout/reward") == [(0, 0), (1, 0.5), (2, 1)]
    assert points(server, run_id, "eval/aime") == [(2, 0.5)]
    assert any(line.endswith("from the worker") for line in server.get(f"/runs/{run_id}/console")["lines"])
    assert len(attempts(server, run_id)) == 1
    assert standing(server, run_id) == ("finished", None, [])


def test_nemo_rl_keeps_all_but_its_artifacts_which_are_noted_once(server, trained):
    run_id, run = trained.nemo_rl, server.get(f"/runs/{trained.nemo_rl}")
    assert (run["name"], run["tags"], run["notes"], run["step"]) == ("renamed", ["a", "b"], "a note", 2)
    assert run["config"] == {"grpo": {"seed": 42}}
    assert [value for _, value in points(server, run_id, "system/ray/node.0.gpu.0.util")] == [90, 90]
    assert points(server, run_id, "summary/best") == [(2, 0.75)]
    histograms = server.get(f"/runs/{run_id}/histograms")["histograms"]
    assert [(one["step"], one["counts"]) for one in histograms] == [(1, [1, 3]), (2, [2, 3])]
    assert samples(server, run_id, "completion") == {1: ["answer 1"], 2: ["answer 2"]}
    [alert] = server.alerts(run_id)
    assert (alert["title"], alert["severity"]) == ("Grader is slow", "warning")
    [note] = notes(server, run_id)
    assert "discarded" in note


def test_torchtitan_rewinds_and_forks(server, trained):
    run_id = trained.torchtitan
    assert points(server, run_id, "loss") == [(step, 1 if step <= 3 else 2) for step in range(1, 9)]
    assert points(server, run_id, "warmup") == [(1, 1), (2, 1), (3, 1)]
    assert standing(server, run_id) == ("finished", None, [])
    fork = server.get(f"/runs/{run_id}-fork")
    assert (fork["environment"]["branched_from"], fork["total_steps"]) == (f"{run_id} at step 6", 8)
    assert points(server, fork["id"], "loss") == [(7, 3), (8, 3)]


@pytest.mark.long
def test_cleanrl_has_tensorboards_steps(server, client):
    prefix = new_id()
    output_of(client.start(server.url, PROGRAM, prefix, "cleanrl", WANDB_API_KEY=server.key))
    returns = points(server, f"{prefix}-cleanrl", "charts/episodic_return")
    assert returns == [(512, 64), (1024, 128), (1536, 192)]
    assert standing(server, f"{prefix}-cleanrl") == ("finished", None, [])


def test_a_resumed_run_goes_on_from_its_last_step(server, trained):
    assert points(server, trained.resumed, "loss") == [(0, 1), (1, 2), (2, 3)]
    assert len(attempts(server, trained.resumed)) == 2


def test_a_crash_pages_and_a_pre_emption_waits(server, trained):
    crashed = "failed", "ValueError: bad batch", [("run_failed", "critical")]
    wait_for(lambda: standing(server, trained.transformers_crash) == crashed)
    assert points(server, trained.transformers_crash, "train/loss") == [(40, 0.5)]
    assert standing(server, trained.preempted) == ("stopped", "Pre-empted", [])


def test_no_answer_troubles_the_client(trained):
    warnings = re.findall(r"wandb: (?:ERROR|WARNING).*", trained.output)
    assert [
        text for text in warnings if not re.search("deprecated|experimental|login|[Ll]inked|API key", text)
    ] == []
    logs = "".join(path.read_text() for path in trained.folder.glob("wandb/run-*/logs/debug-internal.log"))
    assert [line for line in logs.splitlines() if json.loads(line)["level"] == "ERROR"] == []


def test_secrets_are_masked_and_the_key_stays_out_of_the_clients_logs(server, trained):
    assert server.get(f"/runs/{trained.verl}")["config"]["hub_token"] == "***"
    assert server.get(f"/runs/{trained.openrlhf}")["config"] == {"use_wandb": "***"}
    assert "the key is ***" in server.get(f"/runs/{trained.openrlhf}/console")["lines"]
    stored = b"".join(path.read_bytes() for path in server.folder.glob("stepwatch.db*"))
    assert server.key.encode() not in stored
    assert b"hunter2" not in stored
    logs = "".join(path.read_text() for path in trained.folder.glob("wandb/run-*/logs/debug-internal.log"))
    assert "Basic " not in logs


def test_the_printed_links_open_the_run_and_its_project(server, trained):
    link = re.search(rf"http://\S+/runs/{trained.verl}\b", trained.output)[0]
    assert httpx.get(link, follow_redirects=True).url == f"{server.url}/runs/{trained.verl}"
    project = httpx.get(link.partition("/runs/")[0], follow_redirects=True)
    assert (project.status_code, project.url) == (200, f"{server.url}/?project=verl")
