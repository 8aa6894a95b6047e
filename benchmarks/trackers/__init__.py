"""Each tracker behind one interface, used as its own documentation advises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.serving import Served

Log = Callable[[dict[str, float], int], object]


class Tracker(ABC):
    steps = 20_000  # for the ingest measure
    precision = 0.0  # relative error allowed when reading values back

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data = folder / "data"
        self.data.mkdir(exist_ok=True)

    @abstractmethod
    def serve(self) -> AbstractContextManager[Served]: ...

    @abstractmethod
    def run(self, url: str, name: str) -> AbstractContextManager[Log]:
        """A run to log to. Leaving the block finishes it."""

    @abstractmethod
    def has_step(self, url: str, name: str, metric: str, step: int) -> bool:
        """Whether everything up to this step can be read."""

    @abstractmethod
    def values(self, url: str, name: str, metric: str) -> list[float]:
        """Every stored value, in step order."""

    @abstractmethod
    def chart(self, url: str, name: str, metric: str) -> bytes:
        """The request that the tracker's own page makes for a chart."""

    def load(self, url: str, name: str, metric: str, values: Iterable[float]) -> None:
        """Store a long series by the quickest route."""
        with self.run(url, name) as log:
            for step, value in enumerate(values):
                log({metric: value}, step)

    def bytes_on_disk(self) -> int:
        return sum(path.stat().st_size for path in self.data.rglob("*") if path.is_file())
