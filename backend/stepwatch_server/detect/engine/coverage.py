"""Tells a user what each rule is doing for a run, so that silence can be trusted."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from stepwatch_server.detect.condition import Detector
from stepwatch_server.detect.engine.monitors import BuiltinMonitor, Monitor
from stepwatch_server.detect.finding import Threshold
from stepwatch_server.detect.rules import Rule
from stepwatch_server.detect.rules.comparisons import Absence, AnyOf, Compare, Lasting, leaves
from stepwatch_server.detect.rules.custom import thresholds_of
from stepwatch_server.detect.tracks.view import RunView

WatcherState = Literal["watching", "pending", "firing", "missing_inputs", "off", "error"]


class Watcher(msgspec.Struct, frozen=True):
    rule: str
    description: str
    state: WatcherState
    metrics: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # roles, metrics or config keys
    thresholds: tuple[Threshold, ...] = ()
    error: str | None = None
    hint: str | None = None  # what to log, if anything is missing


def describe_watcher(
    name: str, rule: Rule, monitors: Sequence[Monitor], run: RunView, error: str | None
) -> Watcher:
    if not rule.enabled or error:
        return Watcher(name, rule.description, "error" if error else "off", error=error)
    metrics: list[str] = []
    missing: Sequence[str] = ()
    thresholds: list[Threshold] = []
    if isinstance(rule.when, Detector):
        missing = rule.when.missing(run)
        for monitor in monitors:
            assert isinstance(monitor, BuiltinMonitor)
            metrics.append(monitor.track.metric)
            thresholds += rule.when.thresholds(monitor.track, run) if monitor.track.count else ()
    elif isinstance(rule.when, Lasting):
        metrics, missing, thresholds = _inputs_of(rule.when, run)
    state: WatcherState = "missing_inputs" if missing else "watching"
    if any(monitor.state.episode is not None for monitor in monitors):
        state = "firing"
    elif any(monitor.state.pending for monitor in monitors):
        state = "pending"
    needs = rule.when.needs if isinstance(rule.when, Detector) else f"Log {' and '.join(missing)}."
    inputs = tuple(dict.fromkeys(metrics)), tuple(missing)
    return Watcher(name, rule.description, state, *inputs, tuple(thresholds), hint=needs if missing else None)


def _inputs_of(condition: Lasting, run: RunView) -> tuple[list[str], list[str], list[Threshold]]:
    metrics, missing, thresholds = [], [], []
    for leaf in leaves(condition):
        selected = [name for name, track in run.by_metric.items() if leaf.selects(name, track.role)]
        metrics += selected
        thresholds += [line for name in selected for line in thresholds_of(leaf, name)]
        if not selected and not isinstance(leaf, Absence):
            missing.append(leaf.subject)
        if isinstance(leaf, Compare) and leaf.other(run) is None:
            missing.append(leaf.to_metric or leaf.to_role or "")
    return metrics, [] if metrics and isinstance(condition, AnyOf) else missing, thresholds
