"""Changing what describes a run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from stepwatch.limits import MAX_CONFIG_BYTES, MAX_NAME_LENGTH, MAX_TAGS
from stepwatch_server.detect.profile import chosen_profile
from stepwatch_server.errors import TooLarge
from stepwatch_server.ingest import judging, naming, replay
from stepwatch_server.ingest.live import LockedRun
from stepwatch_server.store import runs
from stepwatch_server.store.runs import Attempt, Details, Run, Source
from stepwatch_server.store.table import descriptions

_PINNABLE = ("name", "project", "group", "owner", "tags", "notes")
_PINNED_ROLE = "roles:"


@dataclass(frozen=True, kw_only=True)
class Edit:
    """None leaves a field as it is. The dicts are merged into the run's by top-level key."""

    name: str | None = None
    project: str | None = None
    group: str | None = None  # "" clears it, as it does the owner
    owner: str | None = None
    source: Source | None = None
    archived: bool | None = None
    total_steps: int | None = None
    tags: list[str] | None = None
    labels: dict[str, str | None] = field(default_factory=dict)  # tags "key=value"; None removes one
    notes: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    roles: Mapping[str, str | None] = field(default_factory=dict)  # None removes an override
    replace_roles: bool = False
    rank: int = 0
    token_name: str | None = None  # owns a run that names no owner

    @property
    def introduces_a_run(self) -> bool:
        """Whether a sender with no launch key is beginning. Watchers and MLflow say the same all along."""
        return self.source == "import" or (self.source in (None, "rest") and bool(self.name or self.project))


def apply_from(locked: LockedRun, attempt: Attempt, edit: Edit) -> None:
    """A launch's own account of the run, which stands if it is the newest."""
    if edit.source not in (None, "import", attempt.source):
        locked.change_attempt(attempt, source=edit.source)
    if attempt is locked.newest:
        apply(locked, edit)
        return
    fill_gaps(locked, edit)
    # A slow clock may be all that makes it seem old.
    if edit.environment and attempt.pk > locked.newest.pk:
        runs.set_deferred(locked.tx, attempt, msgspec.json.encode(edit))


def apply_deferred(locked: LockedRun, attempt: Attempt) -> None:
    if deferred := runs.deferred_of(locked.tx, attempt):
        runs.set_deferred(locked.tx, attempt, None)
        apply(locked, msgspec.json.decode(deferred, type=Edit))


def apply(locked: LockedRun, edit: Edit, by_person: bool = False) -> None:
    """What a person changes is pinned, and no trainer changes it again."""
    tx, run = locked.tx, locked.run
    before = runs.details(tx, run)
    if not by_person:
        edit = _sparing_pinned(_with_owner(_deferring_to_lower_rank(edit, before), run), before.pinned)
    roles = _merged("roles", {} if edit.replace_roles else before.roles, edit.roles)
    environment = _merged("environment", before.environment, edit.environment)
    config = _merged("config", before.config, edit.config)
    host = environment.get("host")
    is_unnamed = run.name in (run.id, naming.describe(run.id, before.config, before.environment))
    if edit.name is None and is_unnamed and "name" not in before.pinned and not by_person:
        edit = replace(edit, name=naming.describe(run.id, config, environment))
    tags = _tagged(before.tags if edit.tags is None else edit.tags, edit.labels)
    detail_values = _differing(
        before,
        tags=tags,
        notes=edit.notes,
        host=host.replace("\0", "") if isinstance(host, str) else None,
        config=config,
        environment=environment,
        roles={metric: role for metric, role in roles.items() if role is not None},
    )
    run_values = _differing(
        run,
        name=edit.name,
        project=edit.project,
        source=edit.source,
        archived=edit.archived,
        total_steps=edit.total_steps,
    )
    for column, text in (("group_name", edit.group), ("owner", edit.owner)):
        if text is not None and (text or None) != getattr(run, column):
            run_values[column] = text or None
    changed = detail_values.keys() | run_values.keys()
    if not changed:
        return
    if by_person:
        pins = {"group" if name == "group_name" else name for name in changed}.intersection(_PINNABLE)
        metrics = (name for name in {*roles, *before.roles} if roles.get(name) != before.roles.get(name))
        detail_values["pinned"] = sorted({*before.pinned, *pins, *(_PINNED_ROLE + name for name in metrics)})
    concerns_rules = changed & {"config", "roles", "tags", "project", "group_name"}
    # A new value for a key, such as new bounds, holds from now on. Anything else was true all along.
    from_now_on = concerns_rules == {"config"} and any(
        before.config.get(key, value) != value for key, value in edit.config.items()
    )
    engines = locked.engines() if concerns_rules else None

    if detail_values:
        runs.change_details(tx, run, **detail_values)
    if run_values:
        runs.change(tx, run, **run_values)
    descriptions.forget(tx, run)
    tx.announce("run", run.id)
    if "roles" in changed:
        tx.announce("metrics", run.id)

    if engines is None:
        return
    engines.update_context(replay.context_of(tx, run))
    is_read_anew = concerns_rules & {"config", "roles"} or chosen_profile(tags) != chosen_profile(before.tags)
    if engines.needs_replay or (is_read_anew and not from_now_on):
        judging.judge_again(locked)
    else:
        locked.save_engines()
        locked.invalidate_others()


def fill_gaps(locked: LockedRun, edit: Edit) -> None:
    """Take from an earlier attempt's account, synced late, only what the run's own lacks."""
    run, known = locked.run, runs.details(locked.tx, locked.run)
    rest = Edit(
        name=edit.name if run.name == run.id else None,
        project=edit.project if run.project == runs.DEFAULT_PROJECT else None,
        group=None if run.group_name else edit.group,
        owner=None if run.owner else edit.owner,
        total_steps=edit.total_steps if run.total_steps is None else None,
        tags=known.tags or edit.tags,
        notes=known.notes or edit.notes,
        config={**edit.config, **known.config},
        environment={} if known.environment else edit.environment,
        roles={**edit.roles, **known.roles},
        rank=edit.rank,
    )
    apply(locked, rest)


def _tagged(tags: list[str], labels: dict[str, str | None]) -> list[str]:
    kept = [tag for tag in tags if tag.partition("=")[0] not in labels]
    added = [f"{key}={value}" if value else key for key, value in labels.items() if value is not None]
    return list(dict.fromkeys(tag[:MAX_NAME_LENGTH] for tag in kept + added))[:MAX_TAGS]


def _deferring_to_lower_rank(edit: Edit, before: Details) -> Edit:
    """Every rank introduces itself, in any order. The run keeps the lowest one's account of it."""
    described_by = before.environment.get("rank")
    if not edit.environment or not isinstance(described_by, int) or edit.rank <= described_by:
        return edit
    return replace(edit, name=None, environment={}, config={**edit.config, **before.config})


def _sparing_pinned(edit: Edit, pinned: list[str]) -> Edit:
    spared: dict[str, Any] = {name: None for name in _PINNABLE if name in pinned}
    roles = {metric: role for metric, role in edit.roles.items() if _PINNED_ROLE + metric not in pinned}
    return replace(edit, **spared, roles=roles)


def _with_owner(edit: Edit, run: Run) -> Edit:
    owner = edit.token_name or edit.environment.get("user")
    if run.owner or edit.owner is not None or not isinstance(owner, str):
        return edit
    return replace(edit, owner=owner.replace("\0", "")[:MAX_NAME_LENGTH])


def _differing(record: object, **values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value not in (None, getattr(record, name))}


def _merged(field_name: str, old: dict[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**old, **new}
    if new and len(json.dumps(merged, ensure_ascii=False).encode()) > MAX_CONFIG_BYTES:
        raise TooLarge(f"{field_name}: over the limit of {MAX_CONFIG_BYTES:,} bytes as JSON")
    return merged
