"""The checkpoints that runs have reported, with what tells which of them are sound."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import func, select

from stepwatch_server.store import alerts
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.points import series
from stepwatch_server.store.schema.runs import attempts, events
from stepwatch_server.store.transaction import Reader


class Checkpoint(NamedTuple):
    step: int
    path: str
    attempt_pk: int | None


@dataclass
class RunHistory:
    attempt_pks: list[int] = field(default_factory=list)  # oldest first
    checkpoints: list[Checkpoint] = field(default_factory=list)  # in the order in which they were saved
    # Only where there are checkpoints: each attempt's first step by metric, and the critical alerts.
    first_steps: dict[int, dict[str, int]] = field(default_factory=dict)
    failures: list[Alert] = field(default_factory=list)


def histories(reader: Reader, run_pks: Collection[int]) -> dict[int, RunHistory]:
    found: dict[int, RunHistory] = defaultdict(RunHistory)
    launched = select(attempts.c.run_pk, attempts.c.pk).where(attempts.c.run_pk.in_(run_pks))
    for run_pk, attempt_pk in reader.execute(launched.order_by(attempts.c.started, attempts.c.pk)):
        found[run_pk].attempt_pks.append(attempt_pk)

    saved = select(events.c.run_pk, events.c.step, events.c.text, events.c.attempt_pk).where(
        events.c.run_pk.in_(run_pks), events.c.kind == "checkpoint", events.c.step.is_not(None)
    )
    for run_pk, *checkpoint in reader.execute(saved.order_by(events.c.time, events.c.pk)):
        found[run_pk].checkpoints.append(Checkpoint(*checkpoint))

    saving = [pk for pk, history in found.items() if history.checkpoints]
    if not saving:
        return found
    for alert in alerts.failures_on(reader, saving):
        found[alert.run_pk].failures.append(alert)
    restarts = [attempt_pk for pk in saving for attempt_pk in found[pk].attempt_pks[1:]]
    key = series.c.run_pk, series.c.attempt_pk, series.c.name
    began = select(*key, func.min(series.c.first_step)).group_by(*key)
    began = began.where(series.c.run_pk.in_(saving), series.c.attempt_pk.in_(restarts))
    for run_pk, attempt_pk, name, step in reader.execute(began):
        found[run_pk].first_steps.setdefault(attempt_pk, {})[name] = step
    return found


def history_of(reader: Reader, run: Run) -> RunHistory:
    return histories(reader, [run.pk])[run.pk]
