"""Tunings with which a rule would not have raised some alerts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepwatch_server.alerts import grouping
from stepwatch_server.alerts.matching import is_worse
from stepwatch_server.alerts.rulebook import Definition, Edition
from stepwatch_server.detect.context import RunContext
from stepwatch_server.detect.finding import Finding
from stepwatch_server.detect.liveness import LIVENESS_NAMES
from stepwatch_server.detect.rules import Rule, RuleInfo, RuleSet, loosening, scope_of
from stepwatch_server.detect.rules.loosening import Loosening
from stepwatch_server.ingest import replay
from stepwatch_server.store import alerts
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader

_DURATIONS = ("samples", "for", "steps")
_MILDER = {"critical": "warning", "warning": "info"}


class Offer(NamedTuple):
    definition: Definition
    setting: str
    before: float | str
    after: float | str


def find(reader: Reader, run: Run, edition: Edition, unwanted: Sequence[Alert]) -> Iterator[Offer]:
    """The least change of each setting that will do, the least first. `unwanted` share rule and severity.

    If none will, a built-in rule is made milder for this run alone.
    """
    name, severity, context = unwanted[0].rule, unwanted[0].severity, replay.context_of(reader, run)
    rule = edition.rules.rule_for(name, context)
    if rule is None or not rule.enabled or name in LIVENESS_NAMES:
        return
    [info] = (one for one in edition.rules.describe() if one.name == name)
    if (changes := _quiet_changes(reader, run, edition.rules.only(name), rule, unwanted)) is None:
        return
    for change in changes:
        start = (
            _tuning_to_change(info, context, {"project": run.project}) if info.builtin else info.definition
        )
        yield Offer(start | {"when": start.get("when", {}) | {change.setting: change.after}}, *change)
    if not changes and info.builtin and (milder := _MILDER.get(severity)):
        start = _tuning_to_change(info, context, {"run": run.id})
        kept = {field: value for field, value in start.items() if field != "action"}
        yield Offer(kept | {"severity": milder}, "severity", severity, milder)


def _quiet_changes(
    reader: Reader, run: Run, rules: RuleSet, rule: Rule, unwanted: Sequence[Alert]
) -> list[Loosening] | None:
    """None if the rule is quiet as it is, having been tuned since."""
    name = unwanted[0].rule
    others = [alert for alert in alerts.of_run(reader, run, [name]) if alert not in unwanted]

    def is_unwanted(finding: Finding) -> bool:
        is_again = any(grouping.overlap(alert.finding, finding) for alert in unwanted)
        is_new = not any(grouping.overlap(alert.finding, finding) for alert in others)
        return (is_again or is_new) and not is_worse(unwanted[0].finding, finding)

    rules, changes = loosening.variants(rules, rule)
    engine = replay.replay(reader, run, rules, as_of=unwanted[0].attempt_pk)
    raised = list(filter(is_unwanted, engine.findings()))
    if not (again := [finding for finding in raised if finding.rule == name]):
        return None
    loud = {finding.rule for finding in raised} | {one.rule for one in engine.watchers() if one.error}
    if any(finding.resolved_step is None for finding in again):
        # Waiting longer for what has not ended is quiet only until more points come.
        loud |= {variant for variant, change in changes.items() if change.setting in _DURATIONS}
    least: dict[str, Loosening] = {}
    for variant, change in changes.items():
        if variant not in loud:
            least.setdefault(change.setting, change)
    return list(least.values())


def _tuning_to_change(info: RuleInfo, context: RunContext, scope: dict[str, str]) -> Definition:
    """A new one for this scope, unless one that is saved for it, or a narrower one, covers the run."""
    saved = [one.definition for one in info.tunings if one.origin == "api"]
    candidates = [*(one for one in saved if scope_of(one).covers(context)), {"scope": scope}]
    return max(candidates, key=lambda one: scope_of(one).narrowness)
