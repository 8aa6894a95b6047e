"""What `stepwatch check` found in a log, as a report for the terminal."""

import math
from collections import Counter

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stepwatch_server.cli.checked_run import CheckedRun
from stepwatch_server.cli.terminal import printable
from stepwatch_server.detect.condition import Figure
from stepwatch_server.detect.finding import SEVERITY_ORDER, Finding, distance_from_cause
from stepwatch_server.detect.liveness import LIVENESS_NAMES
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


class CheckReport:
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
        shown = findings[:_MAX_ALERTS_SHOWN]
        drawn = {finding.metric for finding in shown if finding.metric and self._can_draw()}
        levels = _levels(run, drawn) if drawn else {}
        for index, finding in enumerate(shown):
            alert = _alert(finding, levels.get(finding.metric or "", []), in_full=index == 0)
            self._console.print(Padding(alert, (1, 0, 0, 2), expand=False))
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
    tallies = run.tallies.values()
    parts = [printable(run.source), _counted(len(tallies), "metric")]
    if tallies:
        parts.append(f"steps {min(t.first_step for t in tallies)} to {max(t.last_step for t in tallies)}")
    if run.attempt_count > 1:
        parts.append(_counted(run.attempt_count, "attempt"))
    return ", ".join(parts)


def _alert(finding: Finding, levels: list[float], in_full: bool) -> Table:
    """The leading alert comes with its causes and advice; the rest are mostly its symptoms."""
    table = _grid()
    heading = Text.assemble((printable(finding.title), "bold"), (f"  {finding.rule}", "dim"))
    table.add_row(Text(finding.severity, _STYLES[finding.severity]), heading)
    table.add_row("", Text(printable(finding.message)))
    resolved = "" if finding.resolved_step is None else f", resolved at {finding.resolved_step}"
    table.add_row("Steps", f"began at {finding.onset_step}, {finding.severity} at {finding.step}{resolved}")
    if line := _sparkline(levels):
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


def _levels(run: CheckedRun, metrics: set[str]) -> dict[str, list[float]]:
    """Each metric's median in each cell of its sparkline, or NaN if the cell holds a non-finite value."""
    levels: dict[str, list[float]] = {metric: [] for metric in metrics}
    cells: dict[str, list[float]] = {metric: [] for metric in metrics}

    def close(metric: str) -> None:
        cell, cells[metric] = cells[metric], []
        levels[metric].append(median(cell) if all(map(math.isfinite, cell)) else math.nan)

    for _, row in run.stash.rows():
        for metric in metrics & row.metrics.keys():
            cells[metric].append(row.metrics[metric])
            if len(cells[metric]) * _SPARKLINE_WIDTH >= run.tallies[metric].count:
                close(metric)
    for metric in filter(cells.get, metrics):
        close(metric)
    return levels


def _sparkline(levels: list[float]) -> Text | None:
    finite = list(filter(math.isfinite, levels))
    if len(levels) < 2 or not finite:
        return None
    low, high = min(finite), max(finite)
    logarithmic = low > 0 and high > 100 * low
    scale = math.log if logarithmic else lambda value: value / 2
    line = Text()
    for level in levels:
        if not math.isfinite(level):
            line.append("x", "red")
        else:
            height = (scale(level) - scale(low)) / (scale(high) - scale(low) or 1)
            line.append(_BARS[round(height * (len(_BARS) - 1))])
    return line.append(f"  {Figure(low)} to {Figure(high)}{', log' if logarithmic else ''}", "dim")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
