"""Unchanged training code, pointed at Stepwatch by MLFLOW_TRACKING_URI alone."""

import subprocess
import sys

import pytest

from tests.support.manual import snippets
from tests.support.server import clean_environment, new_id

TRANSFORMERS = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1))
tokens = torch.arange(8)
arguments = TrainingArguments(
    "out", run_name="tiny", report_to="mlflow", max_steps=12, logging_steps=1, save_steps=12, use_cpu=True
)
Trainer(model, arguments, train_dataset=[{"input_ids": tokens, "labels": tokens}] * 16).train()
"""

LOGGED_MODEL = """
import mlflow

with mlflow.start_run():
    mlflow.log_params({f"p{number}": number for number in range(150)})
    mlflow.log_metric("loss", 1.0, step=0)
    model = mlflow.pyfunc.PythonModel()
    mlflow.pyfunc.log_model(name="model", python_model=model, pip_requirements=[], registered_model_name="m")
    mlflow.log_metric("loss", 0.5, step=1)
"""

LIGHTNING = """
import os
import lightning, torch
from lightning.pytorch.demos.boring_classes import BoringModel
from lightning.pytorch.loggers import MLFlowLogger

class Model(BoringModel):
    def training_step(self, batch, index):
        self.log("loss", loss := self.step(batch))
        return loss

logger = MLFlowLogger(os.environ["MLFLOW_EXPERIMENT_NAME"], log_model=True)
lightning.Trainer(logger=logger, max_steps=5, log_every_n_steps=1, accelerator="cpu").fit(Model())
"""

LIGHTNING_RESUMED = (
    LIGHTNING
    + """
resumed = MLFlowLogger(run_id=logger.run_id)
lightning.Trainer(logger=resumed, max_steps=3, log_every_n_steps=1, accelerator="cpu").fit(Model())
"""
)

FLUENT_CRASH = """
import mlflow

mlflow.start_run()
mlflow.log_param("trainer/total_training_steps", 1000)
mlflow.log_metric("loss", 1.0, step=80)
raise RuntimeError("CUDA out of memory")
"""


def run_script(server, script, folder, project, exit_code=0, **variables):
    environment = clean_environment(
        MLFLOW_TRACKING_URI=server.url, MLFLOW_EXPERIMENT_NAME=project, **variables
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == exit_code, done.stderr
    [run] = server.get("/runs", project=project)["runs"]
    return run


def notes(server, run):
    events = server.get(f"/runs/{run['id']}/timeline")["events"]
    return [event["text"] for event in events if event["kind"] == "annotation"]


def test_a_logged_model_is_discarded_and_training_goes_on(server, tmp_path):
    run = run_script(server, LOGGED_MODEL, tmp_path, new_id())
    assert (run["status"], server.series(run["id"], "loss")["steps"]) == ("finished", [0, 1])
    assert "discarded" in notes(server, run)[0]


def test_the_snippet_in_the_docs(server, tmp_path):
    [snippet] = snippets("mlflow.md", "python")
    project = new_id()
    run = run_script(server, snippet.replace('"grpo"', repr(project)), tmp_path, project)
    assert (run["name"], run["config"], run["status"]) == ("lambda 0.7", {"beta": 0.04}, "finished")
    assert server.series(run["id"], "kl")["values"] == [0.01 * step for step in range(20)]


@pytest.mark.parametrize("saves_model", [False, pytest.param(True, marks=pytest.mark.long)])
def test_transformers_trains(server, tmp_path, saves_model):
    run = run_script(server, TRANSFORMERS, tmp_path, new_id(), HF_MLFLOW_LOG_ARTIFACTS=saves_model)
    assert (run["name"], run["status"], run["total_steps"]) == ("tiny", "finished", 12)
    assert run["config"]["n_embd"] == 8
    assert server.series(run["id"], "loss")["steps"] == list(range(1, 13))
    assert ["discarded" in note for note in notes(server, run)] == [True] * saves_model


@pytest.mark.long
def test_lightning_trains_and_uploads_a_checkpoint(server, tmp_path):
    run = run_script(server, LIGHTNING, tmp_path, new_id())
    assert run["status"] == "finished"
    assert server.series(run["id"], "loss")["steps"] == list(range(5))
    assert "discarded" in notes(server, run)[0]


@pytest.mark.long
def test_lightning_resumes_as_a_new_attempt(server, tmp_path):
    run = run_script(server, LIGHTNING_RESUMED, tmp_path, new_id())
    assert (run["status"], run["step"]) == ("finished", 2)
    assert server.series(run["id"], "loss")["steps"] == [0, 1, 2]
    assert len(server.get(f"/runs/{run['id']}/timeline")["attempts"]) == 2


def test_a_crash_that_the_fluent_api_calls_a_finish_is_flagged(server, tmp_path):
    run = run_script(server, FLUENT_CRASH, tmp_path, new_id(), exit_code=1)
    assert (run["status"], run["health"], run["worst_alert"]["rule"]) == (
        "finished",
        "warning",
        "ended_early",
    )
