"""Judges a whole log at once, as the server would after receiving it."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import msgspec

from stepwatch.logs import LogError, Restart, RunLog
from stepwatch.wire import Row, frames_of
from stepwatch_server.detect.context import RunContext
from stepwatch_server.detect.engine import Engine
from stepwatch_server.detect.finding import SEVERITY_ORDER, Severity
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.store.stash import Stash

_BATCH_ROWS = 2000


@dataclass
class Tally:
    count: int
    first_step: int
    last_step: int
    last_value: float


@dataclass
class _Attempt:
    first_steps: dict[str, int]
    purges_from: float = math.inf


class CheckedRun:
    """Reads the log to its end. `given.config` overrides the log's own."""

    def __init__(self, log: RunLog, rules: RuleSet, given: RunContext) -> None:
        self.source, self.name = log.source, log.name
        self.tallies: dict[str, Tally] = {}  # of every point read, superseded ones included
        self._attempts = [_Attempt({})]
        try:
            self.stash = Stash(self._noting(log.rows))
        except OSError as error:
            raise LogError(f"cannot set its rows aside ({error}); set TMPDIR to a folder with room") from None
        context = msgspec.structs.replace(given, config={**log.config, **given.config})
        self.engine = _fed(Engine(rules, context), self._surviving(by_step=False))
        if self.engine.saw_late_points:
            self.engine = _fed(Engine(rules, context), self._surviving(by_step=True))

    @property
    def attempt_count(self) -> int:
        return len(self._attempts)

    @property
    def worst(self) -> Severity | None:
        severities = (finding.severity for finding in self.engine.findings())
        return max(severities, key=SEVERITY_ORDER.__getitem__, default=None)

    @property
    def outcome(self) -> str:
        """A warning that has resolved is history. A critical alert counts even so: it would have paged."""
        if self.worst == "critical":
            return "critical"
        if any(
            found.severity == "warning" and found.resolved_step is None for found in self.engine.findings()
        ):
            return "warning"
        return "ok" if self.engine.can_judge else "not judged"

    @property
    def rule_errors(self) -> list[str]:
        return [f"rule {each.rule} failed: {each.error}" for each in self.engine.watchers() if each.error]

    def as_json(self) -> str:
        metrics = {
            metric: vars(tally) | {"last_value": _strict(tally.last_value)}
            for metric, tally in self.tallies.items()
        }
        alerts = msgspec.to_builtins(self.engine.findings())
        line = {"source": self.source, "run": self.name, "metrics": metrics, "alerts": alerts}
        known = {
            "roles": self.engine.roles(),
            "profile": self.engine.profile,
            "judged": self.engine.can_judge,
        }
        return json.dumps(line | known, allow_nan=False)

    def _noting(self, items: Iterable[Row | Restart]) -> Iterator[tuple[int, Row]]:
        for item in items:
            if isinstance(item, Restart):
                self._attempts.append(_Attempt({}, math.inf if item.step is None else item.step))
                continue
            step, first_steps = item.step, self._attempts[-1].first_steps
            for metric, value in item.metrics.items():
                if step < first_steps.get(metric, math.inf):
                    first_steps[metric] = step
                if (tally := self.tallies.get(metric)) is None:
                    self.tallies[metric] = Tally(1, step, step, value)
                else:
                    tally.count, tally.last_step, tally.last_value = tally.count + 1, step, value
            yield len(self._attempts) - 1, item

    def _surviving(self, by_step: bool) -> Iterator[Row]:
        """For each metric, an attempt's first step supersedes earlier attempts' points from that step on."""
        ends: list[dict[str, float]] = [dict.fromkeys(self.tallies, math.inf)]
        for later in reversed(self._attempts[1:]):
            steps = later.first_steps
            ends.append({m: min(end, steps.get(m, end), later.purges_from) for m, end in ends[-1].items()})
        ends.reverse()
        for attempt, row in self.stash.rows(by_step):
            if attempt == len(ends) - 1:
                yield row
            elif kept := {m: value for m, value in row.metrics.items() if row.step < ends[attempt][m]}:
                yield Row(row.step, kept)


def _fed(engine: Engine, rows: Iterator[Row]) -> Engine:
    while batch := list(islice(rows, _BATCH_ROWS)):
        engine.feed(frames_of(batch))
    return engine


def _strict(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)
