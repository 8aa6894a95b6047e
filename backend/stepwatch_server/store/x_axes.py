"""Where a run's points lie on an axis other than the step: a clock, or another metric."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stepwatch_server.store import runs, series
from stepwatch_server.store.points import catalog
from stepwatch_server.store.points.columns import MAX_STEP, MIN_STEP, NO_POINTS, Points, chain
from stepwatch_server.store.runs import Run
from stepwatch_server.store.series import Selection
from stepwatch_server.store.transaction import Reader

# Each point's position; NaN for one that has none.
Axis = Callable[[Points], NDArray[np.float64]]


def clock(origin_millis: int = 0) -> Axis:
    return lambda points: (points.millis - origin_millis) / 1000


def elapsed(reader: Reader, run: Run) -> Axis:
    """Seconds since the run's first point."""
    number_of = {attempt.pk: number for number, attempt in enumerate(runs.attempts_of(reader, run), start=1)}
    entries = catalog.of_run(reader, run)
    if not entries:
        return clock()
    first = min(entries, key=lambda entry: (number_of[entry.key.attempt_pk], entry.first_step))
    start = Selection(None, first.first_step, first.key.rank, number_of[first.key.attempt_pk])
    [found] = series.query(reader, run, [first.key.name], start)
    return clock(int(found.points.millis[0]))


def metric(reader: Reader, run: Run, name: str, selection: Selection) -> Axis:
    """The metric's value at each step of the selection, interpolated between the steps that have one."""
    selection = replace(selection, rank=None)
    first, last = selection.span
    [inside] = series.query(reader, run, [name], selection)
    before = _ends(reader, run, name, selection, MIN_STEP, first - 1)[-1:]
    after = _ends(reader, run, name, selection, last + 1, MAX_STEP)[:1]
    known = chain([before, inside.points, after])
    known = known[np.isfinite(known.values)]
    if not len(known):
        return lambda points: np.full(len(points), np.nan)
    return lambda points: np.interp(points.steps, known.steps, known.values, left=np.nan, right=np.nan)


def moved_from(reader: Reader, run: Run, name: str, selection: Selection, revision: int) -> int:
    """The first step whose place on the metric's axis may have changed since that revision."""
    changed = series.changed_from(reader, run, [name], replace(selection, to_step=None), revision)
    if changed == MAX_STEP:
        return changed
    before = _ends(reader, run, name, replace(selection, rank=None), MIN_STEP, changed - 1)
    return int(before.steps[-1]) + 1 if len(before) else MIN_STEP


def _ends(reader: Reader, run: Run, name: str, selection: Selection, first: int, last: int) -> Points:
    """The metric's first and last point between two steps."""
    if first > last:
        return NO_POINTS
    between = replace(selection, from_step=first, to_step=last)
    return series.query(reader, run, [name], between, max_points=2)[0].points
