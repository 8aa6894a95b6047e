"""W&B's account of a run, with the client's own data that it keeps in the config under `_wandb`."""

import json
import re
from typing import Any

import msgspec

from stepwatch import limits
from stepwatch.client.masking import MASK, Masker
from stepwatch.client.metadata import ConfigCleaner
from stepwatch.client.notices import Notices
from stepwatch.client.text import clean_name, clean_text
from stepwatch.logs.formats.wandb_history import flattened, object_in
from stepwatch_server.ingest.editing import Edit
from stepwatch_server.ingest.totals import total_steps_in

_STAND_IN = re.compile(rf'{re.escape(MASK)}|"(NaN|-?Infinity)"')
_WAS_OFFLINE = 4  # among the features that the client says a run has used
_ENVIRONMENT_NAMES = {"python": "python", "gpu": "gpu", "gpu_count": "gpu_count", "cudaVersion": "cuda"}


class _Definition(msgspec.Struct, rename={"name": "1", "glob": "2", "axis": "4", "axis_number": "5"}):
    """One `define_metric`, under its field numbers."""

    name: str = ""
    glob: str = ""
    axis: str = ""
    axis_number: int = 0  # the axis's own place in the list, from 1


class Description(msgspec.Struct, rename="camel"):
    """The input of an `upsertBucket`. After the first, the client sends only what has changed."""

    name: str
    id: str | None = None
    entity_name: str | None = None
    model_name: str | None = None  # the project
    display_name: str | None = None
    group_name: str | None = None
    job_type: str | None = None
    notes: str | None = None
    tags: list[str] | None = None
    host: str | None = None
    job_program: str | None = None
    commit: str | None = None
    config: str | None = None


class ClientConfig:
    """A description's config."""

    def __init__(self, description: Description) -> None:
        wrapped = object_in(description.config or "") or {}
        self.values = {key: item.get("value") for key, item in wrapped.items() if type(item) is dict}
        self._own = _mapping(self.values.pop("_wandb", None))

    @property
    def was_offline(self) -> bool:
        features = _mapping(self._own.get("t")).get("3")
        return type(features) is list and _WAS_OFFLINE in features

    def axes(self) -> dict[str, str]:
        try:
            definitions = msgspec.convert(self._own.get("m") or [], list[_Definition])
        except (msgspec.ValidationError, UnicodeError):
            return {}
        # The client writes a dot that is part of a name with a backslash.
        names = [clean_name((one.name or one.glob).replace("\\.", ".")) for one in definitions]
        by_number = dict(enumerate(names, start=1))
        axes = (by_number.get(one.axis_number) or clean_name(one.axis) for one in definitions)
        return {name: axis for name, axis in zip(names, axes, strict=True) if name and axis}

    def environment(self, masker: Masker) -> dict[str, Any]:
        writers = map(_mapping, _mapping(self._own.get("e")).values())
        writer = max(writers, key=lambda one: str(one.get("startedAt")), default={})
        found = {ours: writer.get(theirs) for theirs, ours in _ENVIRONMENT_NAMES.items()}
        found |= {"user": writer.get("username"), "slurm_job": _mapping(writer.get("slurm")).get("job_id")}
        if program := writer.get("program"):
            arguments = writer["args"] if type(writer.get("args")) is list else []
            found["command"] = masker.command(map(str, [*str(program).split(" ", 1), *arguments]))
        if point := _mapping(self._own.get("branch_point")):
            found["branched_from"] = f"{point.get('run_id')} at step {point.get('step')}"
        return found | {"wandb": self._own.get("cli_version")}


def edit_of(description: Description, settings: ClientConfig, rank: int) -> Edit:
    """Our own client masks secrets on the node. W&B's does not."""
    masker = Masker()
    told = {"host": description.host, "git_commit": description.commit, "job_type": description.job_type}
    environment = {**settings.environment(masker), **told, "rank": rank}
    config = _storable(settings.values)
    tags = description.tags and [clean_name(masker.text(tag)) for tag in description.tags if tag]
    is_named = description.display_name != description.name
    return Edit(
        name=clean_name(description.display_name) if description.display_name and is_named else None,
        project=clean_name(description.model_name or "") or None,
        group=clean_name(description.group_name or "") or None,
        tags=tags and tags[: limits.MAX_TAGS],
        notes=description.notes and clean_text(masker.text(description.notes)),
        total_steps=total_steps_in(flattened(config)),
        config=config,
        environment=_storable({name: value for name, value in environment.items() if value is not None}),
        rank=rank,
    )


def masked(values: dict[str, Any]) -> dict[str, Any]:
    """Also within the limits of a config."""
    return ConfigCleaner(Masker(), Notices()).clean(values)


def unspoilt(values: dict[str, Any]) -> dict[str, Any]:
    """What may be handed back to a trainer: it would take a mask for the value, or refuse the true one."""
    return {name: value for name, value in values.items() if not _STAND_IN.search(json.dumps(value))}


def _storable(values: dict[str, Any]) -> dict[str, Any]:
    """With numbers that are not finite as their names, since PostgreSQL's JSON has no others."""
    return dict(json.loads(json.dumps(masked(values)), parse_constant=str))


def _mapping(value: object) -> dict[str, Any]:
    return value if type(value) is dict else {}
