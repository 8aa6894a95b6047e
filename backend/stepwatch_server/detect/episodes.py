"""Turns a stream of judgements into episodes: pending, firing, escalated, resolved."""

from collections.abc import Container
from math import isfinite

import msgspec
from msgspec.structs import replace

from stepwatch_server.detect.condition import Figure, Verdict
from stepwatch_server.detect.finding import Finding, outranks
from stepwatch_server.detect.rules import Rule

# A rule that flaps must not grow the state without end. Past this, its last episode stays open.
MAX_EPISODES_PER_RULE = 200


class Episodes(msgspec.Struct):
    """Every episode of a run, in the order in which they fired."""

    findings: list[Finding] = []
    counts: dict[str, int] = {}  # episodes per rule
    changed: set[int] = set()  # since they were last collected

    def collect_changes(self) -> list[Finding]:
        changes = [self.findings[index] for index in sorted(self.changed)]
        self.changed.clear()
        return changes

    def open(self, finding: Finding) -> int:
        """Record a new episode, or reopen one that fired at the same step and so has its identity."""
        for index, known in enumerate(self.findings):
            if known.episode == finding.episode:
                self._write(index, replace(known, resolved_step=None))
                if outranks(finding.severity, known.severity):
                    self.revise(index, finding)
                return index
        self.findings.append(finding)
        self.counts[finding.rule] = self.counts.get(finding.rule, 0) + 1
        self.changed.add(len(self.findings) - 1)
        return len(self.findings) - 1

    def revise(self, index: int, finding: Finding) -> None:
        """Give an open episode new words or a higher severity. Its identity stays."""
        known = self.findings[index]
        onset = min(known.onset_step, finding.onset_step)
        step = max(known.step, finding.step) if outranks(finding.severity, known.severity) else known.step
        self._write(
            index,
            replace(finding, metric=known.metric, fired_step=known.fired_step, onset_step=onset, step=step),
        )

    def resolve(self, index: int, step: int) -> None:
        known = self.findings[index]
        self._write(index, replace(known, resolved_step=max(step, known.step)))

    def replace_rules(self, rules: Container[str], other: "Episodes") -> tuple[dict[int, int], int]:
        """Swap these rules' episodes for the other's. Gives the rest's new places, and the other's first."""
        kept = [index for index, finding in enumerate(self.findings) if finding.rule not in rules]
        places = {index: place for place, index in enumerate(kept)}
        self.findings = [self.findings[index] for index in kept] + other.findings
        self.counts = {rule: count for rule, count in self.counts.items() if rule not in rules} | other.counts
        self.changed = {places[index] for index in self.changed if index in places}
        return places, len(kept)

    def is_full(self, rule: str) -> bool:
        return self.counts.get(rule, 0) >= MAX_EPISODES_PER_RULE

    def _write(self, index: int, finding: Finding) -> None:
        if finding != self.findings[index]:
            self.findings[index] = finding
            self.changed.add(index)


def write_finding(
    name: str, rule: Rule, verdict: Verdict, metric: str | None, step: int, rank: int | None
) -> Finding:
    """Put a verdict into words."""
    diagnosis = verdict.diagnosis
    onset_step = min(verdict.onset_step, step)
    words: dict[str, object] = {key: Figure(value) for key, value in verdict.evidence.items()}
    words |= {"metric": metric, "onset": onset_step, "step": step, **verdict.names}
    message = diagnosis.message.format_map(words)
    return Finding(
        rule=name,
        metric=verdict.names.get("metric", metric),
        severity=rule.severity_of(verdict.severity),
        onset_step=onset_step,
        fired_step=step,
        step=step,
        rank=rank,
        title=diagnosis.title.format_map(words),
        message=message if rank is None else f"On rank {rank}: {message}",
        causes=rule.causes or diagnosis.causes,
        advice=rule.advice or tuple(advice.format_map(words) for advice in diagnosis.advice),
        thresholds=verdict.thresholds,
        evidence={key: float(value) for key, value in verdict.evidence.items() if isfinite(value)},
        action=rule.action,
    )
