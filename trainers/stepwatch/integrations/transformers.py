"""For Hugging Face Transformers, and for TRL, whose trainers are built on it."""

from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from stepwatch.client.run import Run
from stepwatch.integrations._abandoned import set_aside
from stepwatch.integrations._completions import Completions
from stepwatch.integrations._session import CallbackRun, contained

__all__ = ["StepwatchCallback"]

_STATE_KEY = "stepwatch"


class StepwatchCallback(TrainerCallback):
    """`Trainer(..., callbacks=[StepwatchCallback(project="grpo")])`.

    Takes the options of `stepwatch.init`, or a run that you opened and will finish yourself.
    Of a TRL trainer's completions, it records up to `max_completions` each time that the trainer logs.
    """

    def __init__(self, run: Run | None = None, *, max_completions: int = 128, **options: Any) -> None:
        self._session = CallbackRun(run, options)
        self._completions = Completions(max_completions)

    @property
    def run(self) -> Run | None:
        """The run, once training has begun: for logging more to it."""
        return self._session.run

    @contained
    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        # The trainer saves this dict in every checkpoint's trainer_state.json, and loads it on resuming.
        remembered: Any = state.stateful_callbacks
        run = self._session.begin(
            resumes=remembered.get(_STATE_KEY, {}).get("run") if state.global_step else None,
            name=state.trial_name or args.run_name,
            total_steps=state.max_steps,
            ranks=args.world_size,
        )
        remembered[_STATE_KEY] = {"run": run.id}
        settings = args.to_dict()  # type: ignore[no-untyped-call]
        if (model_config := getattr(kwargs.get("model"), "config", None)) is not None:
            settings["model"] = model_config
        self._session.describe(settings)
        if args.should_save:
            steps = {
                path: path.name.partition("-")[2] for path in Path(args.output_dir or "").glob("checkpoint-*")
            }
            set_aside(
                {path: int(step) for path, step in steps.items() if step.isdecimal()}, state.global_step
            )

    @contained
    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.is_world_process_zero and kwargs.get("logs"):
            run = self._session.reopen()
            run.log(kwargs["logs"], step=state.global_step)
            is_evaluation = any(name.startswith("eval_") for name in kwargs["logs"])
            if rows := self._completions.take(state, is_evaluation):
                run.log_samples(
                    "eval_completions" if is_evaluation else "completions", rows, state.global_step
                )

    @contained
    def on_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._completions.note_training(state)

    @contained
    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        requests = self._session.poll()
        control.should_training_stop |= requests.stop
        control.should_save = requests.checkpoint or (control.should_save and not self._session.is_broken)

    @contained
    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._session.is_broken:
            control.should_save = False

    @contained
    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.is_world_process_zero:
            folder = Path(args.output_dir or "", f"checkpoint-{state.global_step}")
            self._session.reopen().checkpoint(folder.absolute(), step=state.global_step)

    @contained
    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._session.end()
