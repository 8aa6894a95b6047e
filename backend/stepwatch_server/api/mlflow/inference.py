"""What MLflow's protocol leaves unsaid, worked out from a run's points: a resume, and a true finish."""

import math
from typing import NamedTuple

from stepwatch_server.api.mlflow.protocol import LoggedMetric
from stepwatch_server.store import runs, series
from stepwatch_server.store.points.columns import MAX_STEP, Points
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader

EPOCH = "epoch"  # Lightning and Transformers add it to every row

_SUMMARY = "train_runtime"  # Transformers logs it when training returns, early or not


class InferredEnding(NamedTuple):
    is_deliberate: bool = False
    total_steps: int | None = None


def last_points(reader: Reader, run: Run, names: list[str]) -> dict[str, Points]:
    # However far a series is thinned, its last point stays.
    found = series.query(reader, run, names, max_points=16) if names else []
    return {one.metric: one.points[-1:] for one in found if one.count}


def resumed_launch(reader: Reader, run_id: str, metrics: list[LoggedMetric]) -> str | None:
    """A new launch key, if these are the first points of a resume that nobody has declared.

    Lightning's `MLFlowLogger(run_id=...)` just logs on: to a run that has ended, or at steps already passed.
    """
    run = runs.find(reader, run_id)
    step = min(metric.step for metric in metrics)
    if run is None or run.step is None or not (run.has_ended or step < run.step):
        return None
    last = last_points(reader, run, list({metric.key for metric in metrics}))
    last_epoch = last.pop(EPOCH, None)
    # A request that is sent again, or overtaken, is older than what is stored.
    logged_at = min(metric.timestamp or 0 for metric in metrics)
    if last_epoch is None or not last or any(logged_at <= point.millis[0] for point in last.values()):
        return None
    # A loop that counts its steps anew in each epoch goes back too, but its epoch goes on.
    epoch = max(metric.value for metric in metrics if metric.key == EPOCH)
    goes_back = epoch <= last_epoch.values[0] and any(step < point.steps[0] for point in last.values())
    follows_the_end = run.ended is not None and logged_at > 1000 * run.ended
    # Requests that race each other come to the same key.
    return f"mlflow-resume-{len(runs.attempts_of(reader, run))}" if goes_back or follows_the_end else None


def finish_of(reader: Reader, run_id: str) -> InferredEnding:
    """The fluent API reports a finish at exit, whatever happened. Transformers' points say more."""
    if (run := runs.find(reader, run_id)) is None:
        return InferredEnding()
    last = last_points(reader, run, [EPOCH, _SUMMARY])
    if _SUMMARY in last and last[_SUMMARY].steps[0] == run.step:
        return InferredEnding(is_deliberate=True)
    epochs = runs.details(reader, run).config.get("num_train_epochs")
    if run.total_steps or EPOCH not in last or not isinstance(epochs, int | float):
        return InferredEnding()
    epoch, step = float(last[EPOCH].values[0]), int(last[EPOCH].steps[0])
    total = step * epochs / epoch if epoch > 0 else math.nan
    return InferredEnding(total_steps=round(total) if 0 < total < MAX_STEP else None)
