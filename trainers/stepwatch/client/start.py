"""`stepwatch.init`."""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping

from stepwatch import limits
from stepwatch.client import launch, launchers, spool
from stepwatch.client.courier import new_writer_id
from stepwatch.client.metadata import describe_environment
from stepwatch.client.notices import Notices, say
from stepwatch.client.run import Run, RunSettings
from stepwatch.client.text import clean_name, clean_run_id
from stepwatch.client.transport import Transport
from stepwatch.client.values import step_of


def init(
    project: str | None = None,
    name: str | None = None,
    id: str | None = None,
    config: object = None,
    tags: Iterable[str] | None = None,
    total_steps: int | None = None,
    roles: Mapping[str, str] | None = None,
    *,
    group: str | None = None,
    owner: str | None = None,
    attach: bool = False,
    gpu_metrics: bool = True,
    url: str | None = None,
    token: str | None = None,
    _source: str = "client",
) -> Run:
    """Start a run, or a new attempt of the run with this `id`. Never waits for the server.

    Args:
        project: Groups runs in the dashboard, and routes their alerts.
        name: Any text; the id by default.
        id: Give one to resume the run later. Without it, the ranks of a launch still share one run.
        config: A mapping, dataclass or namespace. Secrets in it are masked.
        tags: Labels for filtering.
        total_steps: For progress and the time left.
        roles: What metrics mean where their names do not say, such as `{"my_kl": "reference_kl"}`.
        group: Runs that belong together, such as the seeds of one setting or a sweep.
        owner: The person or team whose run this is; `STEPWATCH_OWNER` by default.
        attach: Add points to the run `id` as it is: no new attempt, no heartbeat and no change of status.
        gpu_metrics: Whether to sample NVIDIA GPUs in the background.
        url: The server; `STEPWATCH_URL` by default.
        token: `STEPWATCH_TOKEN` by default.

    Raises:
        ValueError: If `attach` is set without an `id`.
    """
    if attach and not id:
        raise ValueError("init(attach=True) needs the id of the run to attach to")
    notices = Notices()
    name = None if name is None else clean_name(str(name))
    description: launch.Description = {}
    with notices.contain("recording the config"):
        description = launch.describe(project=project, name=name, config=config)
    run_id = checked_id(id, notices)
    if run_id and attach:
        identity = launch.Identity(run_id, launchers.current_rank(), None, None, is_guest=True)
    else:
        identity = identify_safely(launch.identify, run_id, description, notices)
    run = Run(identity, settings_of(url, token, gpu_metrics and _source == "client", notices), notices)
    if identity.is_guest and not attach:
        return run

    fields = labels_of(name, project, group, owner if attach else owner or os.environ.get("STEPWATCH_OWNER"))
    fields = {label: text for label, text in fields.items() if label not in identity.given}
    with notices.contain("recording the config"):
        fields["config"] = None if config is None else run._clean_config(config)
    with notices.contain("recording the tags"):
        fields["tags"] = None if tags is None else _clean_tags(tags)
    with notices.contain("recording total_steps"):
        fields["total_steps"] = None if total_steps is None else max(step_of(total_steps), 0) or None
    with notices.contain("init()"):
        if not attach:
            fields |= {"source": _source, "environment": describe_environment(identity.rank, run._masker)}
            launch.offer_to_children(identity, description)
            run._tell_wrapper()
        if given := {field: value for field, value in fields.items() if value not in (None, "")}:
            run._update(**given)
        if roles:  # apart from the rest, so that a misspelt role costs only the roles
            run._update(roles={clean_name(str(metric)): str(role) for metric, role in roles.items()})
    if identity.rank == 0 and _source == "client" and not identity.wrapper:
        say(f"{name or run.id} is at {run.url}")
    return run


def settings_of(url: str | None, token: str | None, gpu_metrics: bool, notices: Notices) -> RunSettings:
    return RunSettings(
        url=Transport(url).url,
        token=token or os.environ.get("STEPWATCH_TOKEN"),
        spool_root=spool.default_root(),
        spool_limit=_spool_limit(notices),
        gpu_metrics=gpu_metrics,
    )


def labels_of(name: object, project: object, group: object, owner: object) -> dict[str, object]:
    """Only those that are given."""
    labels = {"name": name, "project": project, "group": group, "owner": owner}
    return {field: clean_name(str(text)) for field, text in labels.items() if text not in (None, "")}


def checked_id(wanted: object, notices: Notices) -> str | None:
    if wanted in (None, ""):
        return None
    run_id = clean_run_id(str(wanted))
    if run_id != str(wanted):
        notices.once("id", f"a run id must match {limits.RUN_ID_PATTERN}; {wanted!r} becomes {run_id!r}")
    return run_id


def identify_safely(
    identify: Callable[[str | None, launch.Description, Notices], launch.Identity],
    run_id: str | None,
    description: launch.Description,
    notices: Notices,
) -> launch.Identity:
    """A process that cannot find its launch is one by itself."""
    with notices.contain("finding this launch's other ranks"):
        return identify(run_id, description, notices)
    return launch.Identity(run_id or new_writer_id(), launchers.current_rank(), new_writer_id(), time.time())


def _clean_tags(tags: Iterable[str]) -> list[str]:
    cleaned = (clean_name(str(tag)) for tag in ([tags] if isinstance(tags, str) else tags))
    return list(dict.fromkeys(filter(None, cleaned)))[: limits.MAX_TAGS]


def _spool_limit(notices: Notices) -> int:
    text = os.environ.get("STEPWATCH_SPOOL_LIMIT_MB")
    if not text:
        return spool.DEFAULT_LIMIT_BYTES
    try:
        if 0 < float(text) < math.inf:
            return max(int(float(text) * 2**20), 4096)
    except ValueError:
        pass
    notices.once("limit", f"STEPWATCH_SPOOL_LIMIT_MB must be a positive number, not {text!r}; it is ignored")
    return spool.DEFAULT_LIMIT_BYTES
