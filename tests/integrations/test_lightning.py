import csv
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

from stepwatch.integrations.lightning import StepwatchCallback
from tests.support.client import (
    ask,
    attempts,
    events,
    points,
    run_script,
    snippet,
    start_script,
    wait_for_script,
)
from tests.support.server import new_id
from tests.support.waiting import wait_for

pytestmark = pytest.mark.filterwarnings("ignore")

LOADER = DataLoader(torch.ones(6, 2), batch_size=2)


class Tiny(lightning.LightningModule):
    def __init__(self, lr=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        loss = self.layer(batch).square().mean()
        self.log("loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", 0.5)

    def test_step(self, batch):
        self.log("test_loss", 0.25)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


def trainer_with(*callbacks, **settings):
    quiet = {
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "accelerator": "cpu",
    }
    return lightning.Trainer(
        callbacks=list(callbacks), log_every_n_steps=1, **{"max_epochs": 2, **quiet, **settings}
    )


def at_steps(actions):
    return LambdaCallback(
        on_train_batch_start=lambda trainer, *_: actions.get(trainer.global_step, lambda: None)()
    )


def test_the_documented_line_reports_config_metrics_and_checkpoints(live):
    names = {"module": Tiny(), "loader": LOADER}
    exec(snippet("integrations.md", "Lightning"), names)
    trainer = names["trainer"]
    run = trainer.callbacks[0].run

    stored = live.get(f"/runs/{run.id}")
    assert (stored["project"], stored["status"], stored["total_steps"]) == ("vision", "finished", 6)
    assert (stored["config"]["lr"], stored["config"]["model"]) == (0.1, "Tiny")
    assert len(points(live, run.id, "loss")) == 6
    saved = events(live, run.id, "checkpoint")
    assert [event["step"] for event in saved] == [3, 6]
    assert saved[-1]["text"] == trainer.checkpoint_callback.best_model_path
    assert len(trainer.loggers) == 1


def test_it_gets_what_another_logger_gets_including_a_later_test(live):
    callback, logger = StepwatchCallback(), CSVLogger(".")
    trainer = trainer_with(callback, logger=logger)
    trainer.fit(Tiny(), LOADER, LOADER)
    trainer.test(Tiny(), LOADER, verbose=False)

    rows = list(csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines()))
    for metric in ("loss", "val_loss", "test_loss"):
        written = [(int(row["step"]), float(row[metric])) for row in rows if row[metric]]
        assert points(live, callback.run.id, metric) == written != []
    assert len(attempts(live, callback.run.id)) == 1


@pytest.mark.parametrize("logger", [False, True])
def test_the_trainers_folders_stay_where_they_are(live, logger):
    def folders(*callbacks):
        seen = []
        looking = at_steps({1: lambda: seen.extend([trainer.log_dir, trainer.checkpoint_callback.dirpath])})
        trainer = trainer_with(*callbacks, looking, logger=logger and CSVLogger(".", version=0))
        trainer.fit(Tiny(), LOADER)
        return seen

    assert folders(StepwatchCallback()) == folders()


def test_a_module_may_write_to_whatever_logger_it_finds(live):
    drawing = at_steps({1: lambda: trainer.logger and trainer.logger.experiment.add_image("x", None)})
    trainer = trainer_with(StepwatchCallback(), drawing)
    trainer.fit(Tiny(), LOADER)
    assert trainer.global_step == 6


def test_a_validation_before_training_shares_its_run(live):
    callback = StepwatchCallback()
    trainer = trainer_with(callback)
    trainer.validate(Tiny(), LOADER, verbose=False)
    trainer.fit(Tiny(), LOADER)
    assert points(live, callback.run.id, "val_loss") == [(0, 0.5)]
    assert len(points(live, callback.run.id, "loss")) == 6


def test_a_crash_fails_the_run_and_resuming_continues_it(live):
    first, resumed = StepwatchCallback(), StepwatchCallback()
    with pytest.raises(ZeroDivisionError):
        trainer_with(first, at_steps({5: lambda: 1 / 0})).fit(Tiny(), LOADER)
    assert live.get(f"/runs/{first.run.id}")["status_reason"].startswith("ZeroDivisionError")

    (saved,) = events(live, first.run.id, "checkpoint")
    trainer_with(resumed).fit(Tiny(), LOADER, ckpt_path=saved["text"])
    assert resumed.run.id == first.run.id
    assert [step for step, _ in points(live, first.run.id, "loss")] == list(range(6))
    assert live.get(f"/runs/{first.run.id}")["status"] == "finished"


def test_requests_save_and_stop(live, request_of):
    callback = StepwatchCallback()
    asking = at_steps(
        {1: lambda: request_of(callback.run, "checkpoint"), 3: lambda: request_of(callback.run, "stop")}
    )
    trainer = trainer_with(callback, asking, max_epochs=50, enable_checkpointing=False)
    trainer.fit(Tiny(), LOADER)

    assert trainer.global_step == 4
    (saved,) = events(live, callback.run.id, "checkpoint")
    assert torch.load(saved["text"])["global_step"] == saved["step"] == 2
    assert live.get(f"/runs/{callback.run.id}")["status"] == "stopped"


def test_it_works_under_lightnings_older_name(live, tmp_path):
    run_id = new_id()
    source = """
        import sys
        import pytorch_lightning as pl
        import torch
        from stepwatch.integrations.lightning import StepwatchCallback

        class Model(pl.LightningModule):
            def training_step(self, batch):
                self.log("loss", batch.sum())

            def configure_optimizers(self):
                return None

        callbacks = [StepwatchCallback(id=sys.argv[1])]
        trainer = pl.Trainer(accelerator="cpu", max_epochs=1, log_every_n_steps=1, callbacks=callbacks)
        trainer.fit(Model(), torch.utils.data.DataLoader([1.0, 2.0]))
    """
    run_script(tmp_path, source, run_id)
    assert points(live, run_id, "loss") == [(0, 1), (1, 2)]


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_two_ranks_make_one_run_and_save_and_stop_together(live, tmp_path, strategy):
    project = new_id()
    source = """
        import sys
        from tests.integrations.test_lightning import LOADER, StepwatchCallback, Tiny, trainer_with
        if __name__ == "__main__":
            settings = dict(max_epochs=5000, enable_checkpointing=False, devices=2, strategy=sys.argv[2])
            trainer_with(StepwatchCallback(project=sys.argv[1]), **settings).fit(Tiny(), LOADER)
    """
    process = start_script(tmp_path, source, project, strategy, PYTHONPATH=Path(__file__).parents[2])
    try:
        run_id = wait_for(lambda: live.get("/runs", project=project)["runs"], timeout=200)[0]["id"]
        ask(live, run_id, "checkpoint")
        wait_for(lambda: events(live, run_id, "checkpoint"))
        ask(live, run_id, "stop")
    finally:
        wait_for_script(process)
    assert [run["status"] for run in live.get("/runs", project=project)["runs"]] == ["stopped"]
    assert len(attempts(live, run_id)) == len(events(live, run_id, "checkpoint")) == 1


@pytest.mark.long
def test_on_rank_0_alone_it_neither_hangs_the_job_nor_acts_alone(live, tmp_path):
    run_id = new_id()
    source = """
        import logging, os, sys
        from pathlib import Path
        from tests.integrations.test_lightning import *
        if __name__ == "__main__":
            logging.getLogger("stepwatch").addHandler(logging.FileHandler("warnings", delay=True))

            def end_when_told(trainer, module):
                trainer.should_stop = trainer.strategy.reduce_boolean_decision(Path("end").exists())

            callbacks = [LambdaCallback(on_train_epoch_end=end_when_told)]
            if os.environ.get("LOCAL_RANK", "0") == "0":
                callbacks.append(StepwatchCallback(id=sys.argv[1]))
            settings = dict(max_epochs=-1, enable_checkpointing=False, devices=2, strategy="ddp")
            trainer_with(*callbacks, **settings).fit(Tiny(), LOADER)
    """
    process = start_script(tmp_path, source, run_id, PYTHONPATH=Path(__file__).parents[2])
    try:
        wait_for(lambda: len(points(live, run_id, "loss")) > 5, timeout=200)
        ask(live, run_id, "checkpoint")
        ask(live, run_id, "stop")
        wait_for(Path("warnings").exists, timeout=100)
    finally:
        Path("end").touch()
        wait_for_script(process)
    assert "on every rank" in Path("warnings").read_text()
    assert (live.get(f"/runs/{run_id}")["status"], events(live, run_id, "checkpoint")) == ("finished", [])
