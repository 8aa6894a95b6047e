"""Evaluates a user's condition, row by row."""

from typing import NamedTuple

from stepwatch_server.detect.condition import Diagnosis, Judgement, Verdict
from stepwatch_server.detect.finding import Threshold
from stepwatch_server.detect.rules.comparisons import (
    Absence,
    AllOf,
    Comparison,
    Join,
    Lasting,
    OnMetric,
    Progress,
    ValueComparison,
    leaves,
)
from stepwatch_server.detect.tracks.track import Track
from stepwatch_server.detect.tracks.view import RunView

_DIAGNOSIS = Diagnosis("{title}", "{reason}.")


class _Holding(NamedTuple):
    """A comparison or absence that has held for its duration."""

    leaf: OnMetric
    metric: str
    progress: Progress

    def describe(self) -> str:
        if isinstance(self.leaf, Comparison):
            return self.leaf.describe(self.metric, self.progress)
        return f"{self.metric} has not been logged for {self.progress.measure:.0f} steps"


class CustomCheck:
    """One user's condition over a fixed set of series. `memory` is its state, which the engine stores."""

    def __init__(self, condition: Lasting, tracks: list[Track], memory: dict[str, Progress]) -> None:
        self._condition = condition
        self._memory = memory
        self._tracks = {
            id(leaf): [track for track in tracks if leaf.selects(track.metric, track.role)]
            for leaf in leaves(condition)
        }

    def judge(self, run: RunView, first_step: int, step: int, title: str) -> Judgement:
        """`first_step` and `step` are the lowest and highest that the run has logged."""
        holding = self._evaluate(self._condition, "", run, first_step, step)
        if not holding:
            return "pending" if any(progress.streak for progress in self._memory.values()) else None
        starts = [held.progress.since for held in holding]
        first = holding[0]
        return Verdict(
            "warning",
            _DIAGNOSIS,
            self._memory[""].since if isinstance(self._condition, Join) else min(starts),
            {"value": first.progress.measure},
            {
                "title": title,
                "metric": first.metric,
                "reason": "; ".join(held.describe() for held in holding[:8]),
            },
            tuple(line for held in holding for line in thresholds_of(held.leaf, held.metric)),
        )

    def _evaluate(self, condition: Lasting, path: str, run: RunView, first: int, step: int) -> list[_Holding]:
        if isinstance(condition, Join):
            parts = [
                self._evaluate(part, f"{path}{i}.", run, first, step) for i, part in enumerate(condition.of)
            ]
            holds = all(parts) if isinstance(condition, AllOf) else any(parts)
            progress = self._count_once_per_step(path, holds, step)
            return [held for part in parts for held in part] if progress.streak >= condition.duration else []
        tracks = self._tracks[id(condition)]
        if isinstance(condition, Absence):
            last_seen = max((track.step for track in tracks if track.logged), default=first)
            progress = self._count_once_per_step(path, step - last_seen >= condition.steps, step)
            progress.since, progress.measure = last_seen, float(step - last_seen)
            return [_Holding(condition, condition.subject, progress)] * (
                progress.streak >= condition.duration
            )
        assert isinstance(condition, Comparison)
        holding = []
        for track in tracks:
            progress = self._progress(f"{path}:{track.metric}")
            if progress.seen != track.logged:
                progress.seen = track.logged
                condition.advance(progress, track, run)
            if progress.streak >= condition.duration:
                holding.append(_Holding(condition, track.metric, progress))
        return holding

    def _count_once_per_step(self, path: str, holds: bool, step: int) -> Progress:
        """A step that spans several rows counts once."""
        progress = self._progress(path)
        if not (holds and progress.streak and progress.seen == step):
            progress.seen = step
            progress.count(holds, step)
        return progress

    def _progress(self, key: str) -> Progress:
        if key not in self._memory:
            self._memory[key] = Progress()
        return self._memory[key]


def thresholds_of(leaf: OnMetric, metric: str) -> list[Threshold]:
    if not isinstance(leaf, ValueComparison):
        return []
    limits = {"above": leaf.above, "below": leaf.below}
    return [
        Threshold(metric, limit, f"{side} {limit:g}") for side, limit in limits.items() if limit is not None
    ]
