"""Which stored alert, if any, already tells of a finding."""

from collections.abc import Iterable, Sequence

from stepwatch_server.alerts import grouping
from stepwatch_server.detect.finding import SEVERITY_ORDER, Finding, outranks
from stepwatch_server.store.alerts import Alert


def in_step_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (finding.fired_step, -SEVERITY_ORDER[finding.severity]))


def is_worse(one: Finding, other: Finding) -> bool:
    return outranks(one.severity, other.severity)


def flares_up(resolved: Alert, finding: Finding) -> bool:
    """A trainer that logs one step many times can have two episodes with the same identity."""
    is_open_again = finding.resolved_step is None and resolved.ending != "closed"
    return is_open_again or is_worse(finding, resolved.finding)


def carries_on(alert: Alert, finding: Finding) -> bool:
    """An engine that has lost its memory raises afresh what is firing already."""
    same = (alert.rule, alert.finding.metric, alert.finding.rank) == (
        finding.rule,
        finding.metric,
        finding.rank,
    )
    return same and alert.is_firing and alert.finding.resolved_step is None


def match(
    findings: Sequence[Finding], stored: Sequence[Alert]
) -> tuple[list[tuple[Alert, Finding]], list[Finding]]:
    """Pair a replay's findings with the alerts that already tell of them. Also gives those left over."""
    free: dict[tuple[str, str | None], list[Alert]] = {}
    for alert in stored:
        free.setdefault((alert.rule, alert.finding.metric), []).append(alert)
    pairs = []
    # Episodes that still fire choose first: it is their alerts that must not page again.
    waiting = sorted(findings, key=lambda finding: finding.resolved_step is not None)
    for fits in (_is_unchanged, _continues):
        left_over = []
        for finding in waiting:
            candidates = free.get((finding.rule, finding.metric), [])
            if found := next((alert for alert in candidates if fits(alert, finding)), None):
                candidates.remove(found)
                pairs.append((found, finding))
            else:
                left_over.append(finding)
        waiting = left_over
    return pairs, in_step_order(waiting)


def _is_unchanged(alert: Alert, finding: Finding) -> bool:
    steps = (finding.fired_step, finding.resolved_step, finding.severity)
    same = (alert.finding.fired_step, alert.finding.resolved_step, alert.severity) == steps
    return same and (alert.tracked or alert.ending == "recovered")


def _continues(alert: Alert, finding: Finding) -> bool:
    # History is never reopened, and an alert that people have seen as critical does not turn into a warning.
    is_news = is_worse(finding, alert.finding) if alert.ending == "closed" else finding.resolved_step is None
    reopens = not alert.is_firing and is_news
    softens = alert.is_firing and is_worse(alert.finding, finding)
    return alert.tracked and not reopens and not softens and grouping.overlap(alert.finding, finding)
