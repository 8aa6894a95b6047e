"""MLflow's metrics, params and tags as Stepwatch's points, config and tags, and back."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from stepwatch import limits
from stepwatch.client.masking import mask_setting
from stepwatch.wire import Batch, Row, frames_of
from stepwatch_server.api.mlflow.protocol import LoggedMetric, Pair
from stepwatch_server.ingest.editing import Edit
from stepwatch_server.ingest.totals import total_steps_in
from stepwatch_server.store import experiments
from stepwatch_server.store.runs import Details, Run, Status

STATUS_OF: dict[str, Status] = {
    "SCHEDULED": "running",
    "RUNNING": "running",
    "FINISHED": "finished",
    "FAILED": "failed",
    "KILLED": "stopped",
}
_MLFLOW_STATUS = {status: name for name, status in STATUS_OF.items()} | {"lost": "RUNNING"}

# Kept with the run: MLflow will not resume one whose experiment seems to have changed with its project.
EXPERIMENT_ID = "mlflow.experimentId"
_RUN_NAME = "mlflow.runName"
_NOTE = "mlflow.note.content"
_SYSTEM_TAG = re.compile(r"mlflow\..+", re.DOTALL)
_ENVIRONMENT_NAMES = {"mlflow.source.git.commit": "git_commit", "mlflow.source.name": "command"}
_CONSTANTS = {"True": True, "False": False, "None": None}


def batch_of(metrics: Iterable[LoggedMetric]) -> Batch:
    """The same key, step, timestamp and value is one point, within a request or across requests."""
    distinct = {(m.step, m.timestamp, m.key, m.value.hex()): m for m in metrics}.values()
    rows: list[Row] = []
    values: dict[str, float] = {}
    for metric in sorted(distinct, key=lambda metric: (metric.step, metric.timestamp or 0)):
        time = _seconds(metric.timestamp)
        if not rows or metric.key in values or (rows[-1].step, rows[-1].time) != (metric.step, time):
            values = {}
            rows.append(Row(metric.step, values, time))
        values[metric.key] = metric.value
    return Batch(frames_of(rows), skip_known=True)


def _seconds(millis: int | None) -> float | None:
    return millis / 1000 if millis is not None and 0 <= millis <= limits.MAX_TIME * 1000 else None


def edit_of(params: Iterable[Pair] = (), tags: Iterable[Pair] = (), name: str | None = None) -> Edit:
    # Our own client masks secrets on the node. MLflow's does not.
    config = {param.key: mask_setting(param.key, _typed(param.value)) for param in params}
    texts = {tag.key: mask_setting(tag.key, tag.value) for tag in tags}
    tagged_name, notes = texts.pop(_RUN_NAME, None), texts.pop(_NOTE, None)
    system = {key: texts.pop(key) for key in list(texts) if _SYSTEM_TAG.fullmatch(key)}
    return Edit(
        source="mlflow",
        name=(name or tagged_name or "")[: limits.MAX_NAME_LENGTH] or None,
        notes=notes and notes[: limits.MAX_TEXT_LENGTH],
        total_steps=total_steps_in(config.items()),
        config=config,
        labels=texts,
        environment={_ENVIRONMENT_NAMES.get(key, key): value for key, value in system.items()},
    )


def _typed(text: str) -> Any:
    """The value that MLflow's client made this text from, so that rules can read `v_max` or `gamma`.

    Text that would not come back the same, such as "007" or "1.10", stays text.
    """
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    with suppress(ValueError):
        if str(whole := int(text)) == text and abs(whole) < 2**63:
            return whole
    with suppress(ValueError):
        if str(number := float(text)) == text and math.isfinite(number):
            return number
    return text


def info_of(run: Run, details: Details) -> dict[str, Any]:
    return {
        "run_id": run.id,
        "run_uuid": run.id,
        "run_name": run.name,
        "experiment_id": str(details.environment.get(EXPERIMENT_ID) or experiments.id_of(run.project)),
        "user_id": str(details.environment.get("mlflow.user", "")),
        "status": _MLFLOW_STATUS[run.status],
        "start_time": round(run.created * 1000),
        "end_time": round((run.ended or 0) * 1000),
        "artifact_uri": artifact_uri(run.id),
        "lifecycle_stage": "active",
    }


def deleted_run(run_id: str) -> dict[str, Any]:
    info = {"run_id": run_id, "run_uuid": run_id, "artifact_uri": artifact_uri(run_id)}
    return {"info": {**info, "experiment_id": experiments.DEFAULT_ID, "lifecycle_stage": "deleted"}}


def artifact_uri(run_id: str) -> str:
    """With no host, the client sends artifacts to the tracking URI, whatever proxy that goes through."""
    return f"mlflow-artifacts:/{run_id}"


def params_of(details: Details) -> dict[str, str]:
    return {key: str(value) for key, value in details.config.items()}


def tags_of(run: Run, details: Details) -> dict[str, str]:
    tag_names = {ours: theirs for theirs, ours in _ENVIRONMENT_NAMES.items()}
    environment = {tag_names.get(key, key): str(value) for key, value in details.environment.items()}
    tags = {key: value for key, value in environment.items() if _SYSTEM_TAG.fullmatch(key)}
    tags.pop(EXPERIMENT_ID, None)
    tags |= {key: value for key, _, value in (tag.partition("=") for tag in details.tags)}
    return tags | {_RUN_NAME: run.name} | ({_NOTE: details.notes} if details.notes else {})


def run_of(run: Run, details: Details, metrics: Iterable[dict[str, Any]] = ()) -> dict[str, Any]:
    def pairs(values: dict[str, str]) -> list[dict[str, str]]:
        return [{"key": key, "value": value} for key, value in values.items()]

    data = {
        "metrics": list(metrics),
        "params": pairs(params_of(details)),
        "tags": pairs(tags_of(run, details)),
    }
    return {"info": info_of(run, details), "data": data}
