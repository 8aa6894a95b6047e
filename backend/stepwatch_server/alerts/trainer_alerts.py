"""Alerts that a trainer raises itself, with `run.alert()`. No rule can tell when their cause is over."""

import re

from stepwatch_server.detect.finding import Finding, Severity

RULE = "trainer_alert"
MAX_FIRING = 20  # on one attempt, of each severity

_TITLE_LENGTH = 80
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?")


def finding_of(text: str, severity: Severity, step: int) -> Finding:
    message = text.strip()
    line = message.splitlines()[0]
    return Finding(
        rule=RULE,
        metric=None,
        severity=severity,
        onset_step=step,
        fired_step=step,
        step=step,
        title=line if len(line) <= _TITLE_LENGTH else f"{line[: _TITLE_LENGTH - 1]}…",
        message=message,
    )


def says_the_same(one: Finding, other: Finding) -> bool:
    """A loop, or every rank, repeats an alert with other numbers in it."""
    return one.rule == other.rule and _subject(one) == _subject(other)


def _subject(finding: Finding) -> str:
    return _NUMBER.sub("0", finding.message.partition("\n")[0])
