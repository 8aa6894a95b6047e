"""Judges a whole recorded run at once, as the server would after receiving it."""

from collections.abc import Sequence
from operator import attrgetter

from stepwatch.wire import Row, frames_of
from stepwatch_server.detect.context import RunContext
from stepwatch_server.detect.engine import Engine
from stepwatch_server.detect.rules import RuleSet

_BATCH_ROWS = 2000


def judge_attempts(attempts: Sequence[Sequence[Row]], rules: RuleSet, context: RunContext) -> Engine:
    """An engine that has seen the run. `attempts` holds each launch's rows, oldest first."""
    rows = _resolve(attempts)
    engine = _fed(rows, rules, context)
    if engine.saw_late_points:
        engine = _fed(sorted(rows, key=attrgetter("step")), rules, context)
    return engine


def _resolve(attempts: Sequence[Sequence[Row]]) -> list[Row]:
    """For each metric, an attempt's first step supersedes earlier attempts' points from that step on."""
    kept: list[Sequence[Row]] = []
    superseded_from: dict[str, int] = {}
    for rows in reversed(attempts):
        kept.append([_before(row, superseded_from) for row in rows] if superseded_from else rows)
        if rows is not attempts[0]:
            for row in rows:
                for metric in row.metrics:
                    superseded_from[metric] = min(row.step, superseded_from.get(metric, row.step))
    return [row for rows in reversed(kept) for row in rows]


def _before(row: Row, limits: dict[str, int]) -> Row:
    kept = {
        metric: value for metric, value in row.metrics.items() if row.step < limits.get(metric, row.step + 1)
    }
    return row._replace(metrics=kept)


def _fed(rows: Sequence[Row], rules: RuleSet, context: RunContext) -> Engine:
    engine = Engine(rules, context)
    for start in range(0, len(rows), _BATCH_ROWS):
        engine.feed(frames_of(rows[start : start + _BATCH_ROWS]))
    return engine
