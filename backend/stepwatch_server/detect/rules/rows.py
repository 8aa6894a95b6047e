"""Rules as rows: a role, a test, the levels that warn and page, named exceptions, and words."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from math import inf
from typing import NamedTuple

from stepwatch_server.detect.condition import Detector, Diagnosis, Judgement, Verdict
from stepwatch_server.detect.finding import Finding, Severity, Threshold
from stepwatch_server.detect.roles import Q_ROLES, REWARD_ROLES
from stepwatch_server.detect.tests.excess import Bound, Runaway
from stepwatch_server.detect.tests.reading import Reading, Test
from stepwatch_server.detect.tests.witnesses import witnesses
from stepwatch_server.detect.tracks.track import RECENT, Track
from stepwatch_server.detect.tracks.view import RunView

Excuse = Callable[[Track, RunView], bool]

TREND = 3  # samples: a spike that heals is on its way down by its third
# Chance has the whole run in which to make a move that is smaller than one sample's noise look strong.
_IF_FAINT = 2.5  # times the strength


class Level(NamedTuple):
    """What a reading must reach, in every part."""

    size: float = 1
    samples: int = 1
    share: float = 0.0  # of the run's steps so far, which bounds what waiting to be sure can cost
    at_most: float = RECENT  # samples after which the share is not waited for
    strength: float = 0.0
    settled: int = 0
    earned: float = -inf
    witnesses: int = 0
    unless: tuple[Excuse, ...] = ()

    def is_reached_by(self, reading: Reading) -> bool:
        return (
            reading.strength >= self.strength * (_IF_FAINT if reading.contrast < 1 else 1)
            and reading.settled >= self.settled
            and reading.earned >= self.earned
        )

    def has_lasted(self, reading: Reading, track: Track) -> bool:
        return reading.samples >= self.samples and (
            reading.samples >= self.at_most or track.share_since(reading.onset) >= self.share
        )


class Row(NamedTuple):
    roles: tuple[str, ...]
    test: Test
    words: Diagnosis
    page: tuple[Level, ...] = ()  # any one makes it critical
    warn: tuple[Level, ...] = ()
    unless: tuple[Excuse, ...] = ()
    only: Excuse | None = None  # the series and runs that the row is for

    def covers(self, track: Track, run: RunView) -> bool:
        return track.role in self.roles and (self.only is None or self.only(track, run))

    @property
    def least(self) -> tuple[float, float]:
        """The size and the strength below which no level is reached."""
        levels = (*self.page, *self.warn)
        return min(level.size for level in levels), min(level.strength for level in levels)

    def judge(self, track: Track, run: RunView, at_least: Reading) -> Judgement:
        """`at_least` is the test's reading at the least size."""
        if any(excuse(track, run) for excuse in self.unless):
            return None
        readings: dict[float, Reading | None] = {self.least[0]: at_least}
        judgement: Judgement = "notable" if 0 < self.least[1] <= at_least.strength else None
        for index, level in enumerate((*self.page, *self.warn)):
            if level.size not in readings:
                readings[level.size] = self.test.read(track, run, level.size)
            reading = readings[level.size]
            if reading is None or not level.is_reached_by(reading):
                continue
            if not level.has_lasted(reading, track):
                judgement = "pending"
            elif not any(excuse(track, run) for excuse in level.unless) and (
                not level.witnesses or witnesses(track, reading.onset, run) >= level.witnesses
            ):
                return self._verdict("critical" if index < len(self.page) else "warning", reading, track)
        return judgement

    def _verdict(self, severity: Severity, reading: Reading, track: Track) -> Verdict:
        evidence = {"value": reading.value, "baseline": reading.baseline, "limit": reading.recovery}
        if isinstance(self.test, Runaway):
            evidence["ratio"] = abs(reading.value / reading.baseline)
        lines = (Threshold(track.metric, reading.baseline, self.test.label),) if self.test.label else ()
        return Verdict(severity, self.words, reading.onset, evidence, thresholds=lines)


class RowRule(Detector, frozen=True, kw_only=True):
    """A rule that is a list of rows. The gravest one speaks, and of equals the first."""

    def rows(self) -> Sequence[Row]:
        raise NotImplementedError

    def applies_to(self, role: str | None) -> bool:
        return bool(_rows_for_role(self, role))

    def judge(self, track: Track, run: RunView) -> Judgement:
        if track.nonfinite_streak or not track.count:
            return None
        judgement: Judgement = None
        asked, reading = None, None
        for row, question in _rows_for_role(self, track.role):
            if row.only and not row.only(track, run):
                continue
            if question != asked:  # most looks end here, and neighbouring rows often ask the same
                asked, reading = question, row.test.read(track, run, *question[1])
            if reading is None:
                continue
            found = row.judge(track, run, reading)
            if isinstance(found, Verdict) and found.severity == "critical":
                return found
            if found and not isinstance(judgement, Verdict) and (found != "notable" or not judgement):
                judgement = found
        return judgement

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        """It is back near its baseline, or what the run has done since explains it."""
        rows = [row for row in self._covering(track, run) if row.words.title == finding.title]
        if all(any(excuse(track, run) for excuse in row.unless) for row in rows):
            return True
        value, limit = finding.evidence["value"], finding.evidence["limit"]
        has_levelled_off = finding.severity != "critical" and finding.evidence.get("ratio", 0) > 1
        return has_levelled_off or (track.level() - limit) * (value - limit) < 0

    def missing(self, run: RunView) -> tuple[str, ...]:
        rows = _rows_of(self)
        has_input = any(row.covers(track, run) for row in rows for track in run.tracks(*row.roles))
        return () if has_input else rows[0].roles[:1]

    def family_of(self, role: str | None) -> str | None:
        return "q" if role in Q_ROLES else "reward" if role in REWARD_ROLES else super().family_of(role)

    def thresholds(self, track: Track, run: RunView) -> Sequence[Threshold]:
        bounds = (
            row.test for row in self._covering(track, run) if isinstance(row.test, Bound) and track.count
        )
        limits = {bound.label: bound.limit_for(track, run) for bound in bounds if bound.label}
        return [Threshold(track.metric, at, label) for label, at in limits.items() if at and abs(at) < inf]

    def _covering(self, track: Track, run: RunView) -> Iterator[Row]:
        return (row for row in _rows_of(self) if row.covers(track, run))


@lru_cache(maxsize=1024)
def _rows_of(rule: RowRule) -> Sequence[Row]:
    return rule.rows()


@lru_cache(maxsize=8192)
def _rows_for_role(rule: RowRule, role: str | None) -> Sequence[tuple[Row, tuple[Test, tuple[float, float]]]]:
    """Each with what it first asks of its test."""
    return [(row, (row.test, row.least)) for row in _rows_of(rule) if role in row.roles]
