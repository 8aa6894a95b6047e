"""A chart saved from W&B: the x axis, then `run - metric` with its `__MIN` and `__MAX` for each line."""

import math
from typing import Any

from stepwatch.logs.sink import Sink, quoted
from stepwatch.logs.steps import is_step_name, is_sure_step_name
from stepwatch.logs.values import is_missing, step_of

_OWN_STEP = "_step"  # under any other x axis, W&B adds each run's step as a line


class ChartExport:
    def __init__(self, axis: str, lines: list[str], sink: Sink) -> None:
        self._axis = axis
        self._lines = {name: name.rpartition(" - ")[::2] for name in lines}
        self._sink = sink
        self._count = 0
        is_step = is_sure_step_name(axis) or "step" in axis.lower()
        self._uses_own_steps = not is_step and any(name.endswith(f" - {_OWN_STEP}") for name in lines)
        self._counts_rows = not (is_step or is_step_name(axis))

    @classmethod
    def of(cls, names: list[str], sink: Sink) -> "ChartExport | None":
        """None unless the column names are a chart's."""
        axes = [name for name in names if name and " - " not in name]
        lines = [name for name in names if " - " in name and not name.upper().endswith(("__MIN", "__MAX"))]
        has_ranges = any(name.upper().endswith("__MIN") for name in names)
        if not axes or not lines or not (has_ranges or axes == ["Step"]):
            return None
        return cls(next((name for name in axes if is_step_name(name)), axes[0]), lines, sink)

    def add(self, fields: dict[str, Any]) -> None:
        runs: dict[str, dict[str, float]] = {}
        for name, (run, metric) in self._lines.items():
            if isinstance(value := fields.get(name), int | float):
                runs.setdefault(run, {})[metric] = float(value)
            elif isinstance(value, str) and not is_missing(value):
                self._sink.note(name, f"left out {quoted(value)} under {quoted(name)}: not a number")
        x = fields.get(self._axis)
        shared_step = None if self._uses_own_steps else self._step_at(x)
        for run, metrics in runs.items():
            own = metrics.pop(_OWN_STEP, math.nan)  # a mean, in a group of runs
            step = step_of(own // 1) if self._uses_own_steps else shared_step
            if step is None:
                self._sink.skip(f"the step is {quoted(own if self._uses_own_steps else x)}")
            else:
                self._sink.add(step, metrics, run=run)

    def _step_at(self, x: object) -> int | None:
        row, self._count = self._count, self._count + 1
        # Fractional epochs show at once, or after a first row at 0.
        self._counts_rows |= row <= 1 and isinstance(x, float) and not x.is_integer()
        if self._counts_rows:
            self._sink.facts.note("step", f"the x axis is {quoted(self._axis)}, so rows are numbered from 0")
        return row if self._counts_rows else step_of(x)
