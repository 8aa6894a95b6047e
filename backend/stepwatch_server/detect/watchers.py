"""Tells a user what each rule is doing for a run, so that silence can be trusted."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from stepwatch_server.detect.comparisons import Absence, AnyOf, Compare, Lasting, leaves
from stepwatch_server.detect.condition import Detector, RunView
from stepwatch_server.detect.finding import Threshold
from stepwatch_server.detect.rules import Rule
from stepwatch_server.detect.user_watch import thresholds_of
from stepwatch_server.detect.watches import DetectorWatch, Watch

WatcherState = Literal["watching", "pending", "firing", "missing_inputs", "off", "error"]


class Watcher(msgspec.Struct, frozen=True):
    rule: str
    description: str
    state: WatcherState
    metrics: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # roles, metrics or config keys
    thresholds: tuple[Threshold, ...] = ()
    error: str | None = None


def describe_watcher(
    name: str, rule: Rule, watches: Sequence[Watch], run: RunView, error: str | None
) -> Watcher:
    if not rule.enabled or error:
        return Watcher(name, rule.description, "error" if error else "off", error=error)
    metrics: list[str] = []
    missing: Sequence[str] = ()
    thresholds: list[Threshold] = []
    if isinstance(rule.when, Detector):
        missing = rule.when.missing(run)
        for watch in watches:
            assert isinstance(watch, DetectorWatch)
            metrics.append(watch.track.metric)
            thresholds += rule.when.thresholds(watch.track, run) if watch.track.count else ()
    elif isinstance(rule.when, Lasting):
        metrics, missing, thresholds = _inputs_of(rule.when, run)
    state: WatcherState = "missing_inputs" if missing else "watching"
    if any(watch.state.episode is not None for watch in watches):
        state = "firing"
    elif any(watch.state.pending for watch in watches):
        state = "pending"
    return Watcher(
        name, rule.description, state, tuple(dict.fromkeys(metrics)), tuple(missing), tuple(thresholds)
    )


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
