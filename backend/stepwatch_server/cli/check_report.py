"""What `stepwatch check` finds in a log, as JSON and as a report for the terminal."""

import json
import math
from collections import Counter
from dataclasses import dataclass

import msgspec
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stepwatch.logs import Restart, RunLog
from stepwatch.wire import Row
from stepwatch_server.cli.terminal import printable
from stepwatch_server.detect.condition import Figure
from stepwatch_server.detect.context import RunContext
from stepwatch_server.detect.engine import Engine
from stepwatch_server.detect.engine.replay import judge_attempts
from stepwatch_server.detect.finding import SEVERITY_ORDER, Finding, Severity, distance_from_cause
from stepwatch_server.detect.liveness import LIVENESS_NAMES
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.detect.tracks.track import median

_STYLES = {
    "critical": "bold red",
    "warning": "bold yellow",
    "info": "cyan",
    "ok": "bold green",
    "not judged": "bold",
}
_PROFILES = {
    "supervised": "supervised training",
    "on_policy": "on-policy RL",
    "value_based": "value-based RL",
    "llm_rl": "RL on a language model",
}
_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 40
_MAX_ALERTS_SHOWN = 12


@dataclass
class _Tally:
    count: int
    first_step: int
    last_step: int
    last_value: float


@dataclass
class CheckedRun:
    source: str
    name: str
    attempts: list[list[Row]]
    engine: Engine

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

    def tally(self) -> dict[str, _Tally]:
        """Every point read, in file order, superseded ones included."""
        tallies: dict[str, _Tally] = {}
        for step, metrics, _ in (row for rows in self.attempts for row in rows):
            for metric, value in metrics.items():
                if (tally := tallies.get(metric)) is None:
                    tallies[metric] = _Tally(1, step, step, value)
                else:
                    tally.count, tally.last_step, tally.last_value = tally.count + 1, step, value
        return tallies

    def as_json(self) -> str:
        metrics = {
            metric: vars(tally) | {"last_value": _strict(tally.last_value)}
            for metric, tally in self.tally().items()
        }
        alerts = msgspec.to_builtins(self.engine.findings())
        line = {"source": self.source, "run": self.name, "metrics": metrics, "alerts": alerts}
        known = {
            "roles": self.engine.roles(),
            "profile": self.engine.profile,
            "judged": self.engine.can_judge,
        }
        return json.dumps(line | known, allow_nan=False)


def check_log(log: RunLog, rules: RuleSet, given: RunContext) -> CheckedRun:
    """Read a log to its end and judge it. `given.config` overrides the log's own."""
    attempts: list[list[Row]] = [[]]
    for item in log.rows:
        if isinstance(item, Restart):
            attempts.append([])
        else:
            attempts[-1].append(item)
    context = msgspec.structs.replace(given, config={**log.config, **given.config})
    return CheckedRun(log.source, log.name, attempts, judge_attempts(attempts, rules, context))


class Report:
    """Prints each run as it is checked, and a summary if there were several."""

    def __init__(self) -> None:
        self.unreadable = 0
        self._outcomes: Counter[str] = Counter()
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._console.width = min(self._console.width, 120)

    def add(self, run: CheckedRun) -> None:
        if self._outcomes:
            self._console.print()
        self._outcomes[run.outcome] += 1
        heading = (run.outcome.upper(), _STYLES[run.outcome]), "  ", (printable(run.name), "bold")
        self._console.print(Text.assemble(*heading))
        self._console.print(Text(_extent(run), "dim"))
        findings = sorted(run.engine.findings(), key=_precedence)
        for index, finding in enumerate(findings[:_MAX_ALERTS_SHOWN]):
            self._console.print(
                Padding(
                    _alert(finding, run, self._can_draw(), in_full=index == 0), (1, 0, 0, 2), expand=False
                )
            )
        if len(findings) > _MAX_ALERTS_SHOWN:
            self._console.print(f"\n  and {len(findings) - _MAX_ALERTS_SHOWN} more; --json lists them all")
        self._console.print(Padding(_coverage(run), (1, 0, 0, 2), expand=False))

    def finish(self) -> None:
        runs = self._outcomes.total()
        if runs + self.unreadable < 2:
            return
        critical, warned, fine, unjudged = map(
            self._outcomes.__getitem__, ("critical", "warning", "ok", "not judged")
        )
        summary = f"{_counted(runs, 'run')}: {critical} critical, {warned} with warnings, {fine} ok"
        summary += f", {unjudged} not judged" if unjudged else ""
        unreadable = f"; {_counted(self.unreadable, 'file')} could not be read" if self.unreadable else ""
        self._console.print(Text(f"\n{summary}{unreadable}", "bold"))

    def _can_draw(self) -> bool:
        return not self._console.options.ascii_only


def _precedence(finding: Finding) -> tuple[int, ...]:
    return -SEVERITY_ORDER[finding.severity], *distance_from_cause(finding), finding.step


def _extent(run: CheckedRun) -> str:
    tallies = run.tally().values()
    parts = [printable(run.source), _counted(len(tallies), "metric")]
    if tallies:
        parts.append(f"steps {min(t.first_step for t in tallies)} to {max(t.last_step for t in tallies)}")
    if len(run.attempts) > 1:
        parts.append(_counted(len(run.attempts), "attempt"))
    return ", ".join(parts)


def _alert(finding: Finding, run: CheckedRun, draw: bool, in_full: bool) -> Table:
    """The leading alert comes with its causes and advice; the rest are mostly its symptoms."""
    table = _grid()
    heading = Text.assemble((printable(finding.title), "bold"), (f"  {finding.rule}", "dim"))
    table.add_row(Text(finding.severity, _STYLES[finding.severity]), heading)
    table.add_row("", Text(printable(finding.message)))
    resolved = "" if finding.resolved_step is None else f", resolved at {finding.resolved_step}"
    table.add_row("Steps", f"began at {finding.onset_step}, {finding.severity} at {finding.step}{resolved}")
    if draw and finding.metric and (line := _sparkline(run, finding.metric)):
        table.add_row("Whole run", line)
    if in_full:
        moved = [f"{printable(each.metric)} {each.movement} at {each.step}" for each in finding.signals]
        for label, lines in (
            ("Moved", [", ".join(moved)] * bool(moved)),
            ("Cause", finding.causes),
            ("Try", finding.advice),
        ):
            for index, text in enumerate(lines):
                table.add_row("" if index else label, Text(printable(text)))
    return table


def _coverage(run: CheckedRun) -> Table:
    """What was and was not checked, so that "ok" can be trusted."""
    watchers = [each for each in run.engine.watchers() if each.rule not in LIVENESS_NAMES]
    table = _grid()
    table.add_row(
        "Checked", ", ".join(w.rule for w in watchers if w.state in ("watching", "pending", "firing"))
    )
    if idle := [each.rule for each in watchers if each.state == "missing_inputs"]:
        table.add_row("No input", Text(", ".join(idle), "dim"))
    if run.engine.can_judge:
        table.add_row("Read as", f"{_PROFILES[run.engine.profile]}; --tag profile=NAME overrides that")
    else:
        table.add_row(
            "To log", "A loss, a reward, Q, a KL or grad_norm; no rule can judge the run without one."
        )
        table.add_row(
            "", "If it has those under other names, give them roles under `roles:` in a --rules file."
        )
    return table


def _grid() -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", width=9, no_wrap=True)
    table.add_column(overflow="fold")
    return table


def _sparkline(run: CheckedRun, metric: str) -> Text | None:
    values = [row.metrics[metric] for rows in run.attempts for row in rows if metric in row.metrics]
    size = math.ceil(len(values) / _SPARKLINE_WIDTH) or 1
    cells = [values[start : start + size] for start in range(0, len(values), size)]
    levels = [median(cell) if all(map(math.isfinite, cell)) else None for cell in cells]
    finite = [level for level in levels if level is not None and math.isfinite(level)]
    if len(cells) < 2 or not finite:
        return None
    low, high = min(finite), max(finite)
    logarithmic = low > 0 and high > 100 * low
    scale = math.log if logarithmic else lambda value: value / 2
    line = Text()
    for level in levels:
        if level is None or not math.isfinite(level):
            line.append("x", "red")
        else:
            height = (scale(level) - scale(low)) / (scale(high) - scale(low) or 1)
            line.append(_BARS[round(height * (len(_BARS) - 1))])
    return line.append(f"  {Figure(low)} to {Figure(high)}{', log' if logarithmic else ''}", "dim")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _strict(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)
