"""For PyTorch Lightning."""

import math
import os
import sys
from argparse import Namespace
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from stepwatch.client.run import Run
from stepwatch.integrations._session import CallbackRun, contained, requested_name

# Lightning comes under two names, and each refuses the other's callbacks. Follow the program's choice.
_HAS_OLDER_NAME = "lightning" not in sys.modules and (
    "pytorch_lightning" in sys.modules or not find_spec("lightning")
)
if TYPE_CHECKING or not _HAS_OLDER_NAME:
    from lightning.pytorch import Callback, LightningModule, Trainer
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.loggers.logger import DummyLogger, Logger
else:
    from pytorch_lightning import Callback, LightningModule, Trainer
    from pytorch_lightning.callbacks import ModelCheckpoint
    from pytorch_lightning.loggers.logger import DummyLogger, Logger

__all__ = ["StepwatchCallback"]

_TRAINER_SETTINGS = (
    "max_epochs",
    "max_steps",
    "precision",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "world_size",
)


class StepwatchCallback(Callback):
    """`Trainer(callbacks=[StepwatchCallback(project="vision")])`. Gets all that the trainer's loggers get.

    Takes the options of `stepwatch.init`, or a run that you opened and will finish yourself.
    """

    def __init__(self, run: Run | None = None, **options: Any) -> None:
        self._session = CallbackRun(run, options)
        self._logger = _Logger(self._session)
        self._remembered_id: str | None = None

    @property
    def run(self) -> Run | None:
        """The run, once training has begun: for logging more to it."""
        return self._session.run

    def state_dict(self) -> dict[str, Any]:
        return {"run": self.run.id} if self.run else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._remembered_id = state_dict.get("run")

    # Not in `setup`: a checkpoint is loaded later, and until then another logger would move its folder.
    @contained
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._listen(trainer)
        steps = trainer.estimated_stepping_batches
        earlier_id = self._remembered_id or (self.run.id if self.run else None)
        self._session.begin(
            resumes=earlier_id if trainer.global_step else None,
            total_steps=int(steps) if 0 < steps < math.inf else None,
            ranks=trainer.world_size,
        )
        settings = {name: getattr(trainer, name) for name in _TRAINER_SETTINGS}
        self._session.describe({"model": type(pl_module).__name__, **settings, **pl_module.hparams})

    @contained
    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._listen(trainer)

    @contained
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._listen(trainer)

    @contained
    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any
    ) -> None:
        requests = self._session.poll()
        trainer.should_stop |= requests.stop
        if self._session.is_broken:
            for saver in trainer.checkpoint_callbacks:
                if isinstance(saver, ModelCheckpoint):
                    saver._last_global_step_saved = trainer.global_step  # so that it saves nothing more
        if requests.checkpoint:
            folder = getattr(trainer.checkpoint_callback, "dirpath", None) or trainer.default_root_dir
            # Not pathlib, which would mangle a URL such as s3://bucket.
            path = os.path.join(folder, requested_name(f"requested-step={trainer.global_step}.ckpt"))  # noqa: PTH118
            trainer.save_checkpoint(path)
            if trainer.is_global_zero:
                self._session.reopen().checkpoint(path, step=trainer.global_step)

    @contained
    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._end(trainer, exception)

    @contained
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._end(trainer, None)

    def _listen(self, trainer: Trainer) -> None:
        self._logger.trainer = trainer
        if self._logger not in trainer.loggers:
            trainer.loggers = [*trainer.loggers, self._logger]

    def _end(self, trainer: Trainer, error: BaseException | None) -> None:
        trainer.loggers = [logger for logger in trainer.loggers if logger is not self._logger]
        self._logger.trainer = None
        self._session.end(error)


class _Logger(Logger):
    """Only a logger sees metrics at the steps, and with the reductions, that the module asked for."""

    def __init__(self, session: CallbackRun) -> None:
        super().__init__()
        self.trainer: Trainer | None = None
        self._session = session

    @property
    def name(self) -> str:
        return "stepwatch"

    @property
    def version(self) -> None:
        return None

    @property
    def experiment(self) -> object:
        """Accepts any call, for a module that writes to `self.logger.experiment` if it has a logger."""
        return DummyLogger().experiment

    @property
    def save_dir(self) -> str | None:
        """Where this is the only logger, `trainer.log_dir` comes from here. It must stay what it was."""
        return self.trainer.default_root_dir if self.trainer else None

    @contained
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self.trainer is not None and self.trainer.is_global_zero:
            self._session.reopen().log(metrics, step)

    @contained
    def log_hyperparams(self, params: dict[str, Any] | Namespace, *args: Any, **kwargs: Any) -> None:
        self._session.describe(vars(params) if isinstance(params, Namespace) else params)

    @contained
    def after_save_checkpoint(self, checkpoint_callback: ModelCheckpoint) -> None:
        if self.trainer is not None:
            self._session.reopen().checkpoint(
                checkpoint_callback._last_checkpoint_saved, self.trainer.global_step
            )
