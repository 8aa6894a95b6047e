"""For Stable-Baselines3."""

import numbers
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.logger import KVWriter
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import load_from_pkl, load_from_zip_file, recursive_setattr

from stepwatch.client.relaunch import recovery
from stepwatch.client.run import Run
from stepwatch.integrations._abandoned import set_aside
from stepwatch.integrations._session import CallbackRun, contained, requested_name

__all__ = ["StepwatchCallback"]

_ID_ATTRIBUTE = "_stepwatch_run_id"  # on the model, whose attributes `save` and `load` keep
_NOT_SETTINGS = ("num_timesteps", "start_time", "verbose", "exploration_rate", "tensorboard_log")
_PROGRESS = ("num_timesteps", "_n_updates", "_episode_num", "_n_calls", _ID_ATTRIBUTE)
_EXTRAS = ("replay_buffer_", "vecnormalize_")  # what a CheckpointCallback may save beside the model


class StepwatchCallback(BaseCallback):
    """`model.learn(100_000, callback=StepwatchCallback(project="ppo"))`. Steps are environment steps.

    Takes the options of `stepwatch.init`, or a run that you opened and will finish yourself.
    A requested checkpoint is saved in `checkpoint_dir`. With `resume`, `learn` goes on from the checkpoint
    that `stepwatch run --recover` has chosen, if any.
    """

    def __init__(
        self,
        run: Run | None = None,
        *,
        checkpoint_dir: str | os.PathLike[str] = "checkpoints",
        resume: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self._session = CallbackRun(run, options)
        self._writer = _Writer(self._session)
        self._checkpoint_dir = Path(checkpoint_dir)
        self._savers: dict[CheckpointCallback, int] = {}  # with the call at which each was last seen
        self._stopping = False
        self._resume_from = recovery().checkpoint if resume else None

    @property
    def run(self) -> Run | None:
        """The run, once training has begun: for logging more to it."""
        return self._session.run

    def _on_training_start(self) -> None:
        if self._resume_from:  # not contained: training on from scratch would be worse than an error
            _restore(self.model, Path(self._resume_from))
            self._resume_from = None
        self._begin()

    @contained
    def _begin(self) -> None:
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
        for saver in self._savers:
            pattern = re.compile(
                rf"{re.escape(saver.name_prefix)}_({'|'.join(_EXTRAS)}|)(\d+)_steps\.(zip|pkl)"
            )
            matches = {path: pattern.fullmatch(path.name) for path in Path(saver.save_path).iterdir()}
            set_aside({path: int(match[2]) for path, match in matches.items() if match}, model.num_timesteps)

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
            path = self._checkpoint_dir.absolute() / requested_name(
                f"{run.id}_{self.num_timesteps}_steps.zip"
            )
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
    def __init__(self, session: CallbackRun) -> None:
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


def _restore(model: BaseAlgorithm, checkpoint: Path) -> None:
    """Like `load`, but in place, and with the settings left as the script has them now."""
    saved, parameters, variables = load_from_zip_file(checkpoint, device=model.device)
    model.set_parameters(parameters, device=model.device)
    for name, variable in (variables or {}).items():
        if variable is not None:
            recursive_setattr(model, f"{name}.data", variable.data)
    vars(model).update({name: value for name, value in (saved or {}).items() if name in _PROGRESS})

    ending = f"{model.num_timesteps}_steps"
    prefix = checkpoint.stem.removesuffix(ending)
    replay, statistics = (checkpoint.with_name(f"{prefix}{extra}{ending}.pkl") for extra in _EXTRAS)
    if isinstance(model, OffPolicyAlgorithm) and replay.exists():
        model.load_replay_buffer(replay)
    if (normalizer := model.get_vec_normalize_env()) is not None and statistics.exists():
        kept = vars(load_from_pkl(statistics))
        vars(normalizer).update({name: kept[name] for name in ("obs_rms", "ret_rms") if name in kept})


def _savers_in(callback: object) -> Iterator[CheckpointCallback]:
    if isinstance(callback, CheckpointCallback):
        yield callback
    for child in [*getattr(callback, "callbacks", ()), getattr(callback, "callback", None)]:
        if child is not None:
            yield from _savers_in(child)
