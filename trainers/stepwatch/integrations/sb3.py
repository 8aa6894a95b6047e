"""For Stable-Baselines3."""

import numbers
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.logger import KVWriter

from stepwatch.client.run import Run
from stepwatch.integrations._session import Session, contained

__all__ = ["StepwatchCallback"]

_ID_ATTRIBUTE = "_stepwatch_run_id"  # on the model, whose attributes `save` and `load` keep
_NOT_SETTINGS = ("num_timesteps", "start_time", "verbose", "exploration_rate", "tensorboard_log")


class StepwatchCallback(BaseCallback):
    """`model.learn(100_000, callback=StepwatchCallback(project="ppo"))`. Steps are environment steps.

    Takes the options of `stepwatch.init`, or a run that you opened and will finish yourself.
    A requested checkpoint is saved in `checkpoint_dir`.
    """

    def __init__(
        self,
        run: Run | None = None,
        *,
        checkpoint_dir: str | os.PathLike[str] = "checkpoints",
        **options: Any,
    ) -> None:
        super().__init__()
        self._session = Session(run, options)
        self._writer = _Writer(self._session)
        self._checkpoint_dir = Path(checkpoint_dir)
        self._savers: dict[CheckpointCallback, int] = {}  # with the call at which each was last seen
        self._stopping = False

    @property
    def run(self) -> Run | None:
        """The run, once training has begun: for logging more to it."""
        return self._session.run

    @contained
    def _on_training_start(self) -> None:
        model = self.model
        self._stopping = False
        run = self._session.begin(
            resumes=getattr(model, _ID_ATTRIBUTE, None) if model.num_timesteps else None,
            total_steps=int(model._total_timesteps),
        )
        setattr(model, _ID_ATTRIBUTE, run.id)
        if self._writer not in self.logger.output_formats:
            self.logger.output_formats.append(self._writer)
        self._savers = {saver: saver.n_calls for saver in _savers_in(self.locals.get("callback"))}
        settings = {
            name: value
            for name, value in vars(model).items()
            if isinstance(value, numbers.Real | str)
            and not name.startswith("_")
            and name not in _NOT_SETTINGS
        }
        self._session.describe(
            {"algorithm": type(model).__name__, "policy": type(model.policy).__name__, **settings}
        )

    def _on_step(self) -> bool:
        self._after_step()
        return not self._stopping

    @contained
    def _after_step(self) -> None:
        self._report_checkpoints()
        requests = self._session.poll()
        self._stopping = requests.stop
        if requests.checkpoint:
            run = self._session.reopen()
            path = self._checkpoint_dir.absolute() / f"{run.id}_{self.num_timesteps}_steps.zip"
            path.parent.mkdir(parents=True, exist_ok=True)
            self.model.save(path)
            run.checkpoint(path, step=self.num_timesteps)

    def _report_checkpoints(self) -> None:
        """The library announces no saves, so its CheckpointCallbacks are watched instead."""
        for saver, seen_at in self._savers.items():
            if saver.n_calls != seen_at and saver.n_calls % saver.save_freq == 0:
                self._savers[saver] = saver.n_calls
                path = Path(saver._checkpoint_path(extension="zip")).absolute()
                self._session.reopen().checkpoint(path, step=saver.num_timesteps)

    @contained
    def _on_training_end(self) -> None:
        try:
            self._report_checkpoints()
            # The last update's metrics are recorded, but the library never writes them out.
            self._writer.write(
                self.logger.name_to_value, self.logger.name_to_excluded, self.model.num_timesteps
            )
            self.logger.output_formats.remove(self._writer)
        finally:
            self._session.end()


class _Writer(KVWriter):
    def __init__(self, session: Session) -> None:
        self._session = session

    @contained
    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0
    ) -> None:
        # Videos, figures and text go through the same logger, for other writers.
        scalars = {
            name: value
            for name, value in key_values.items()
            if isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
        }
        self._session.reopen().log(scalars, step)

    def close(self) -> None:
        """The run outlives the logger."""


def _savers_in(callback: object) -> Iterator[CheckpointCallback]:
    if isinstance(callback, CheckpointCallback):
        yield callback
    for child in [*getattr(callback, "callbacks", ()), getattr(callback, "callback", None)]:
        if child is not None:
            yield from _savers_in(child)
