"""The words, link and sparkline of a notice, in no channel's format."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from stepwatch.client.masking import mask_text
from stepwatch_server.store.media import columns
from stepwatch_server.store.media.contrast import Contrast
from stepwatch_server.store.outbox import Finish, Notice, Quote, RecoveryNote

GREETING = "This is a test message from Stepwatch. Incidents will be posted here."

_BARS = "▁▂▃▄▅▆▇█"
_NON_FINITE = "×"  # noqa: RUF001
_WIDTH = 24
_MIN_LEAD_IN = 20
_LATE = 120.0
_QUOTED_LINES = 20
_QUOTED_CHARACTERS = 2000
_SAMPLE_CHARACTERS = 400
_ENDINGS = {
    "recovered": "It cleared at step {step:,}.",
    "restarted": "The run was restarted.",
    "ended": "The run has reported its end.",
    "withdrawn": "The rules, run again over the run's data, no longer find it.",
    "closed": "It was closed by hand.",
}
_WAVED_OFF = {"false_alarm": "It was marked as a false alarm.", "expected": "It was marked as expected."}


class Announcement(NamedTuple):
    """A message that is about no incident."""

    id: str
    type: Literal["test", "server"]
    text: str


class TextSparkline(NamedTuple):
    metric: str
    bars: str
    first_step: int
    last_step: int
    first_value: float
    last_value: float


def label(notice: Notice) -> str:
    if notice.recovery and notice.event == "resolved":
        return "Recovered" if notice.recovery.state == "worked" else "Rolled back"
    severity = notice.findings[0].severity
    return {
        "firing": severity.capitalize(),
        "escalated": f"Now {severity}",
        "reminder": f"Still {severity}",
        "resolved": "Resolved",
    }[notice.event]


def quotes(contrast: Contrast) -> list[Quote]:
    """The end of each side's median sample: a model that loops is looping there."""
    found = []
    for side in filter(None, (contrast.before, contrast.after)):
        text = mask_text(columns.output_of(side.rows[len(side.rows) // 2]) or "")
        end = text if len(text) <= _SAMPLE_CHARACTERS else f"…{text[-_SAMPLE_CHARACTERS:]}"
        found.append(Quote("after" if side is contrast.after else "before", side.step, end))
    return found


def headline(notice: Notice) -> str:
    return f"{label(notice)}: {title(notice)} in {notice.run_name}"


def title(notice: Notice) -> str:
    leading = notice.findings[0].title
    return f"{leading} ({notice.attempts:,} attempts)" if notice.attempts > 1 else leading


def account(notice: Notice) -> str:
    """What happened, in a sentence or two."""
    leading = notice.findings[0]
    if notice.recovery and notice.event == "resolved":
        return f"{leading.message}\n{_rolled_back(notice.recovery)}"
    if notice.event == "resolved":
        ending = _WAVED_OFF.get(notice.verdict or "") or _ENDINGS[notice.ending or "recovered"]
        return f"{ending.format(step=last_step(notice))} It had fired at step {leading.step:,}."
    sentences = []
    if recovery := notice.recovery:
        after = f" after {_count(recovery.rollbacks, 'roll-back')}" if recovery.rollbacks else ""
        sentences.append(f"Recovery gave up{after}: {recovery.reason}.")
    elif notice.attempts > 1:
        sentences.append(f"Restarting has not helped: {notice.attempts:,} attempts have failed.")
    elif notice.event == "reminder":
        sentences.append(f"Not acknowledged after {duration(notice.time - notice.opened_at)}.")
    if notice.is_unanswered:
        sentences.append(f"Nobody has acknowledged this in {duration(notice.delay)}.")
    elif notice.delay >= _LATE:
        sentences.append(f"This message was held up for {duration(notice.delay)}.")
    return " ".join([*sentences, leading.message])


def _rolled_back(recovery: RecoveryNote) -> str:
    how = f"rolled back to step {recovery.checkpoint[0]:,}" if recovery.checkpoint else "launched again"
    tries = f" on try {recovery.rollbacks}" if recovery.rollbacks > 1 else ""
    if recovery.state != "worked":
        return f"The job was {how}{tries}. It had yet to get past the failure when {recovery.reason}."
    losses = [] if recovery.steps_lost is None else [_count(recovery.steps_lost, "step")]
    losses += [] if recovery.seconds_lost is None else [duration(recovery.seconds_lost)]
    lost = f" Lost: {' and '.join(losses)}." if losses else ""
    return f"The job was {how}{tries}, and has got past the failure.{lost} There is nothing to do."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tail(output: str) -> str:
    """As much of the end of a program's output as a page quotes."""
    return "\n".join(output.rstrip().splitlines()[-_QUOTED_LINES:])[-_QUOTED_CHARACTERS:]


def digest_headline(notices: Sequence[Notice]) -> str:
    counts = Counter(label(notice).lower() for notice in notices)
    runs = len({notice.run for notice in notices})
    parts = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    return f"{len(notices)} updates on {runs} {'run' if runs == 1 else 'runs'}: {parts}"


def finished_headline(finishes: Sequence[Finish]) -> str:
    return (
        f"Finished: {finishes[0].run_name}" if len(finishes) == 1 else f"{len(finishes)} runs have finished"
    )


def finished_account(finish: Finish) -> str:
    reached = "" if finish.step is None else f" at step {finish.step:,}"
    sentences = [f"It ended{reached} after {duration(finish.seconds)}."]
    if finish.main_metric:
        name, value = finish.main_metric
        sentences.append(f"Last {name}: {number(value)}.")
    if finish.still_firing:
        sentences.append(f"Still firing: {finish.still_firing}.")
    return " ".join(sentences)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def last_step(notice: Notice) -> int:
    leading = notice.findings[0]
    if notice.event == "resolved" and leading.resolved_step is not None:
        return leading.resolved_step
    return leading.step


def window(notice: Notice) -> tuple[int, int]:
    """The steps worth looking at: the trouble, and enough before it to show what was usual."""
    onset, last = notice.onset_step, last_step(notice)
    lead_in = max(_MIN_LEAD_IN, last - onset, abs(onset) // 5)
    return max(onset - lead_in, min(0, onset)), last


def link(notice: Notice, base: str) -> str:
    first, last = window(notice)
    after = max(1, (last - first) // 4)
    return f"{base}/runs/{notice.run}?from={first}&to={last + after}&alert={notice.alert}"


def sparkline(metric: str, steps: Sequence[int], values: Sequence[float]) -> TextSparkline | None:
    """Each bar is the value farthest from the usual in its stretch, so that no spike is lost."""
    if len(values) < 2:
        return None
    finite = sorted(value for value in values if math.isfinite(value))
    usual = finite[len(finite) // 2] if finite else 0.0
    width = min(_WIDTH, len(values))
    stretches = [values[i * len(values) // width : (i + 1) * len(values) // width] for i in range(width)]
    shown = [
        max(stretch, key=lambda value: (not math.isfinite(value), abs(value - usual)))
        for stretch in stretches
    ]
    bars = "".join(
        _bar(value, finite[0], finite[-1]) if math.isfinite(value) else _NON_FINITE for value in shown
    )
    return TextSparkline(metric, bars, steps[0], steps[-1], values[0], values[-1])


def _bar(value: float, low: float, high: float) -> str:
    span = high / 2 - low / 2  # halved, because the difference of two huge values overflows
    return _BARS[round((value / 2 - low / 2) / span * (len(_BARS) - 1))] if span else _BARS[0]


def number(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value:.4g}"
