"""Families: the runs of one project and group whose configs are the same but for the seed."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import and_, bindparam, or_, select

from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.alerts import alerts
from stepwatch_server.store.schema.runs import runs
from stepwatch_server.store.schema.table import descriptions
from stepwatch_server.store.table import names
from stepwatch_server.store.transaction import Reader

_SEED = re.compile(r"(.+[_-])?seeds?([_-].+)?|random_state")
_SEED_IN_TEXT = re.compile(r"seed[ _=-]?\d+", re.IGNORECASE)
_BOOKKEEPING = re.compile(
    r"(.+_)?(out|output|logs?|logging|save|checkpoints?|ckpt|run|results?|work|exp|wandb)_?(dir|path|folder|file)"
    r"|(.+_)?(run|job)_?(name|id)|(.+_)?(timestamp|port|pid|host|hostname)"
    r"|date|start_time|device|gpu|gpu_id|local_rank|tensorboard_log"
)


def is_bookkeeping(key: str) -> bool:
    """Whether a config key says where or when a run ran, and not what it tried."""
    return _BOOKKEEPING.fullmatch(names.leaf(key)) is not None


def of(run: Run, flat_config: Mapping[str, Any]) -> str | None:
    """None for a run with neither a seed nor a group: nothing says that another run repeats it."""
    seeds = {key for key in flat_config if _SEED.fullmatch(names.leaf(key))}
    if not seeds and run.group_name is None:
        return None
    setting = {
        key: value for key, value in flat_config.items() if key not in seeds and not is_bookkeeping(key)
    }
    text = _SEED_IN_TEXT.sub("", json.dumps(setting, sort_keys=True))
    return hashlib.sha256(json.dumps([run.project, run.group_name, text]).encode()).hexdigest()[:32]


def due(reader: Reader, run_ids: Collection[str] | None, rule: str) -> list[list[Run]]:
    """The families of these runs or, for None, of the runs that are running or have a firing alert of `rule`.

    An archived run stands alone. One that stands alone is left out, unless it still has such an alert.
    """
    firing = select(alerts.c.run_pk).where(alerts.c.rule == rule, alerts.c.resolved_at.is_(None))
    alerted = runs.c.pk.in_(firing)
    if run_ids is None:
        chosen = or_(alerted, runs.c.status == "running")
    else:
        chosen = runs.c.id.in_(bindparam("ids", list(run_ids), expanding=True, literal_execute=True))
    wanted = select(descriptions.c.family).join(runs).where(chosen).correlate(None)
    query = select(runs, descriptions.c.family, alerted).join(descriptions).order_by(runs.c.pk)
    query = query.where(or_(descriptions.c.family.in_(wanted), and_(chosen, alerted)))
    found: dict[str | int, list[Run]] = defaultdict(list)
    with_alert = set()
    for *row, family, has_alert in reader.execute(query):
        run = Run(*row)
        key = run.pk if family is None or run.archived else family
        found[key].append(run)
        if has_alert:
            with_alert.add(key)
    return [members for key, members in found.items() if len(members) > 1 or key in with_alert]
