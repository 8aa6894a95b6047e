"""Noticing what no run's own points can say: that it has fallen far behind the other seeds of its setting."""

import time
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from stepwatch_server.alerts import lifecycle
from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.detect import siblings
from stepwatch_server.detect.episodes import write_finding
from stepwatch_server.detect.finding import Finding
from stepwatch_server.detect.liveness_rules import BehindSiblings
from stepwatch_server.detect.main_metric import LOSSES, REWARDS, main_metric
from stepwatch_server.detect.siblings import SeedCurve
from stepwatch_server.ingest import replay
from stepwatch_server.periodic import Periodic
from stepwatch_server.store import alerts, runs, series
from stepwatch_server.store.changes import Change
from stepwatch_server.store.database import Database
from stepwatch_server.store.points import catalog
from stepwatch_server.store.runs import Run
from stepwatch_server.store.table import families
from stepwatch_server.store.table.indexer import Indexer
from stepwatch_server.store.table.listing import Listing
from stepwatch_server.store.transaction import Reader, Transaction

RULE = "behind_siblings"

_LOOK_SECONDS = 2.0
_REST_PER_BUSY_SECOND = 30  # so that a large sweep gets a thirtieth of a core at most
_POINTS_PER_CURVE = 1000
_TELLING_CHANGES = ("points", "rewind", "run", "deleted", "settings", "everything")


class _Ruling(NamedTuple):
    run: Run
    finding: Finding | None  # None ends the run's alert


class SiblingWatch(Periodic):
    """Judges each family of seeds in which something has changed. Only a changed ruling is written."""

    def __init__(self, db: Database, rulebook: RuleBook, indexer: Indexer) -> None:
        super().__init__("siblings", _LOOK_SECONDS, self._look)
        self._db = db
        self._rulebook = rulebook
        self._indexer = indexer
        self._changes = {Change("everything")}
        self._rested_at = 0.0
        db.changes.listen(self._note)

    def _note(self, changes: Collection[Change]) -> None:
        self._changes.update([change for change in changes if change.kind in _TELLING_CHANGES])

    def _look(self) -> None:
        if not self._changes or time.monotonic() < self._rested_at:
            return
        started = time.thread_time()
        changes = self._changes.copy()
        self._changes -= changes
        try:
            self._judge_families(changes)
        except Exception:
            self._changes |= changes
            raise
        finally:
            self._rested_at = time.monotonic() + _REST_PER_BUSY_SECOND * (time.thread_time() - started)

    def _judge_families(self, changes: Collection[Change]) -> None:
        with self._indexer.read(Listing(), configs=True) as reader:
            found = families.due(reader, {change.run_id for change in changes if change.run_id}, RULE)
            # After a start, a rule's edit or a deletion, any ruling that still matters may be out of date.
            if any(change.run_id is None or change.kind == "deleted" for change in changes):
                found += [family for family in families.due(reader, None, RULE) if family not in found]
        for family in found:
            with self._db.read() as reader:
                rulings = self._judge(reader, family)
            for ruling in rulings:
                self._db.write(partial(_act, ruling), run_id=ruling.run.id)

    def _judge(self, reader: Reader, family: Sequence[Run]) -> list[_Ruling]:
        # Read again, since a journal may have been sealed meanwhile.
        members = [run for member in family if (run := runs.find(reader, member.id))]
        contexts = [replay.context_of(reader, run) for run in members]
        rules = self._rulebook.current(reader)
        overrides = {**rules.role_overrides, **contexts[0].roles} if contexts else {}
        names = list({entry.key.name: None for run in members for entry in catalog.leading(reader, run)})
        reward = main_metric(names, overrides, REWARDS)
        metric = reward or main_metric(names, overrides, LOSSES)
        curves = [_curve(reader, run, metric) for run in members] if metric else []

        rulings = []
        for index, (run, context) in enumerate(zip(members, contexts, strict=True)):
            rule = rules.rule_for(RULE, context)
            judgement = None
            if curves and rule and rule.enabled and isinstance(rule.when, BehindSiblings):
                others = curves[:index] + curves[index + 1 :]
                judgement = siblings.judge(
                    curves[index],
                    others,
                    share=rule.when.share,
                    rises=bool(reward),
                    total_steps=run.total_steps,
                )
            is_raised = _is_raised(reader, run)
            if rule and isinstance(judgement, tuple) and not is_raised:
                rulings.append(
                    _Ruling(run, write_finding(RULE, rule, judgement[0], metric, judgement[1], None))
                )
            elif judgement is None and is_raised:
                rulings.append(_Ruling(run, None))
        return rulings


def _curve(reader: Reader, run: Run, metric: str) -> SeedCurve:
    points = series.query(reader, run, [metric], max_points=_POINTS_PER_CURVE, stat="mean")[0].points
    finite = points[np.isfinite(points.values)]
    return SeedCurve(finite.steps.astype(np.float64), finite.values)


def _is_raised(reader: Reader, run: Run) -> bool:
    """An alert that a person has closed counts, so that it does not come back."""
    return any(alert.tracked for alert in alerts.of_run(reader, run, [RULE]))


def _act(ruling: _Ruling, tx: Transaction) -> None:
    run = runs.try_lock(tx, ruling.run.id)
    if run is None or run.pk != ruling.run.pk:
        return
    if ruling.finding is None:
        lifecycle.resolve(tx, run, [RULE], time.time())
    # Another replica may have come first.
    elif not _is_raised(tx, run):
        lifecycle.record(tx, run, [ruling.finding], time.time())
