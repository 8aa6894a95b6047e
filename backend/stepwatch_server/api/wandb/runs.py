"""Starting, resuming and describing a run, and its alerts and files."""

import json
import re
from functools import partial
from typing import Annotated, Any

import msgspec

from stepwatch.client.masking import Masker
from stepwatch.client.text import clean_name, clean_run_id
from stepwatch_server.api.access.keyring import LOCAL_USER
from stepwatch_server.api.wandb import files
from stepwatch_server.api.wandb.call import Call, Resolver
from stepwatch_server.detect.finding import Severity
from stepwatch_server.ingest.wandb import clients
from stepwatch_server.ingest.wandb.clients import Past
from stepwatch_server.ingest.wandb.description import Description
from stepwatch_server.store.runs import DEFAULT_PROJECT
from stepwatch_server.store.wandb import Mode

_SEVERITIES: dict[str | None, Severity] = {"WARN": "warning", "ERROR": "critical"}
# The client makes these itself, and what they hold has been streamed or is of no use.
_OWN_FILE = re.compile(
    r"wandb-\w+\.json|config\.yaml|output(_.*)?\.log|requirements\.txt|conda-env.*|.*tfevents.*"
)


class _OnRun(msgspec.Struct, rename="camel", kw_only=True):
    run_name: str
    entity_name: str | None = None
    project_name: str | None = None

    @property
    def run_id(self) -> str:
        return clean_run_id(self.run_name)


class _Alert(_OnRun, rename="camel"):
    title: str
    text: str
    severity: str | None = None


class _Files(_OnRun, rename="camel"):
    files: list[str]


class _Rewind(_OnRun, rename="camel"):
    metric_value: Annotated[float, msgspec.Meta(ge=0, lt=1e18)]


def mutations(call: Call) -> dict[str, Resolver]:
    return {
        "upsertBucket": call.mutation(Description, _upsert),
        "rewindRun": call.mutation(_Rewind, _rewind),
        "notifyScriptableRunAlert": call.mutation(_Alert, _alert),
        "createRunFiles": call.mutation(_Files, _create_files),
    }


def of_project(call: Call, project: str, entity: str) -> dict[str, Any]:
    return {
        **_project(project, entity),
        "bucket": partial(_resume, call),
        "run": partial(_poll, call, entity),
    }


def _mode_of(call: Call) -> Mode:
    """Older releases of `wandb sync` are known by the way in which they name themselves."""
    headers = call.request.headers
    if headers.get("x-wandb-application") == "wandb-sync" or "Internal Client" in headers.get(
        "user-agent", ""
    ):
        return "sync"
    return "shared" if "x-wandb-use-async-filestream" in headers else "live"


def _upsert(call: Call, description: Description) -> Any:
    run_id = clean_run_id(description.name)
    token_name = None if call.caller == LOCAL_USER else call.caller.name
    key = call.app.wandb.clients.describe(run_id, description, _mode_of(call), token_name)
    call.app.wandb.settle(run_id)  # rows may be waiting for these axes
    bucket = {
        "id": key,
        "name": description.name,
        # Trainers name folders after it, so it must not be missing.
        "displayName": description.display_name or _display_name(call, description),
        "project": _project(description.model_name, key),
    }
    return {"bucket": bucket, "inserted": True, "serverSettings": {"serverMessages": []}}


def _display_name(call: Call, description: Description) -> str:
    past = call.app.wandb.clients.past_of(clean_run_id(description.name)) if description.id else None
    return (past and past.name) or description.name


def _resume(call: Call, arguments: dict[str, Any]) -> Any:
    name = str(arguments.get("name"))
    if _mode_of(call) != "shared":
        call.app.wandb.settle(clean_run_id(name), waits=False)  # the last rows of a launch that was killed
    if (past := call.app.wandb.clients.past_of(clean_run_id(name))) is None:
        return None
    last = {} if past.own_step is None else {"_step": past.own_step}
    return {
        **_bucket("resumed", name, past),
        "summaryMetrics": json.dumps(past.summary | last),
        # Each launch is read on its own, so the counts only tell the client to go on from the next step.
        "historyLineCount": len(last),
        "eventsLineCount": 0,
        "logLineCount": 0,
        "historyTail": json.dumps([json.dumps(last)]),
        "eventsTail": "[]",
        "wandbConfig": '{"t": {}}',  # says that the run has been started
        "tags": past.details.tags,
        "notes": past.details.notes,
    }


def _rewind(call: Call, rewind: _Rewind) -> Any:
    past = call.app.wandb.clients.past_of(rewind.run_id)
    bucket = _bucket(clients.rewound_id(int(rewind.metric_value)), rewind.run_name, past)
    project = _project(rewind.project_name, rewind.entity_name or "")
    return {"rewoundRun": {**bucket, "project": project, "historyLineCount": 0}}


def _poll(call: Call, key: str, arguments: dict[str, Any]) -> Any:
    """Older clients ask this way whether to stop."""
    name = str(arguments.get("name"))
    return {"stopped": call.app.wandb.clients.is_asked_to_stop(clean_run_id(name), key)}


def _alert(call: Call, alert: _Alert) -> Any:
    text = Masker().text(f"{alert.title}\n{alert.text}").strip() or "Alert"
    severity = _SEVERITIES.get(alert.severity, "info")
    call.app.wandb.clients.alert(alert.run_id, alert.entity_name or "", text, severity)
    return {"success": True}


def _create_files(call: Call, wanted: _Files) -> Any:
    tables = {name for name in wanted.files if name.endswith(".table.json")}
    if not all(name in tables or _OWN_FILE.fullmatch(name) for name in wanted.files):
        call.app.wandb.clients.note(wanted.run_id, clients.NOT_KEPT)
    own_url, key = files.own_url(call.request, call.app.settings), wanted.entity_name or ""
    paths = {name: files.table_path(key, wanted.run_id, name) for name in tables}
    return {
        "runID": wanted.run_id,
        "uploadHeaders": files.upload_headers(call.request),
        "files": [
            {"name": name, "uploadUrl": own_url + paths.get(name, files.DISCARDED)} for name in wanted.files
        ],
    }


def _bucket(bucket_id: str, name: str, past: Past | None) -> dict[str, Any]:
    config = {key: {"value": value} for key, value in past.config.items()} if past else {}
    return {"id": bucket_id, "name": name, "displayName": past and past.name, "config": json.dumps(config)}


def _project(name: str | None, entity: str) -> dict[str, Any]:
    name = clean_name(name or DEFAULT_PROJECT)
    return {"id": name, "name": name, "entity": {"id": entity, "name": entity}}
