"""What every test answers."""

from math import inf
from typing import NamedTuple, Protocol

from stepwatch_server.detect.tracks.track import Track
from stepwatch_server.detect.tracks.view import RunView

UP, DOWN = 1, -1


class Reading(NamedTuple):
    value: float  # where the series stands
    baseline: float  # where it stood, or may stand
    size: float  # how far apart those are, in the test's own unit
    strength: float  # the same in deviations of the series' noise
    samples: int  # for how long
    onset: int  # the step at which it began
    recovery: float  # the value past which it is over
    settled: int = 0  # the samples for which the baseline had held
    earned: float = 0.0  # how far the baseline was from the start, in deviations
    contrast: float = inf  # the size in deviations of single samples, which no duration adds to


class Test(Protocol):
    @property
    def label(self) -> str:
        """What a chart calls the baseline."""

    def read(self, track: Track, run: RunView, size: float, strength: float = 0.0) -> Reading | None:
        """None unless the series stands at least `size` from its baseline now.

        A test may also give up on a reading that is sure to be weaker than `strength`.
        """
