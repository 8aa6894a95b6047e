"""The write queue: a lane for each run, served in turn, so that no run waits behind another's backlog."""

from collections import OrderedDict, deque
from typing import Generic, TypeVar

Job = TypeVar("Job")


class Lanes(Generic[Job]):
    """Not thread-safe."""

    def __init__(self) -> None:
        self._open: OrderedDict[str, deque[Job]] = OrderedDict()  # in turn order; none is empty
        self._held: dict[str, deque[Job]] = {}
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __contains__(self, lane: str) -> bool:
        return lane in self._open or lane in self._held

    @property
    def ready(self) -> int:
        """How many lanes have a job that may be taken."""
        return len(self._open)

    @property
    def is_drained(self) -> bool:
        return not self._open and not self._held

    def is_held(self, lane: str) -> bool:
        return lane in self._held

    def add(self, lane: str, job: Job, first: bool = False) -> None:
        jobs = self._held[lane] if lane in self._held else self._open.setdefault(lane, deque())
        jobs.insert(0 if first else len(jobs), job)
        self._length += 1

    def take(self, most: int) -> list[Job]:
        taken: list[Job] = []
        while self._open and len(taken) < most:
            lane, jobs = self._open.popitem(last=False)
            taken.append(jobs.popleft())
            if jobs:
                self._open[lane] = jobs
        self._length -= len(taken)
        return taken

    def hold(self, lane: str) -> None:
        """Its jobs wait until `release`."""
        self._held[lane] = self._open.pop(lane, deque())

    def release(self, lane: str) -> None:
        if jobs := self._held.pop(lane):
            self._open[lane] = jobs
