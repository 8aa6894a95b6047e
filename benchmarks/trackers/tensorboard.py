import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import urlencode

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.summary.writer.record_writer import RecordWriter

from benchmarks.serving import Served, fetch, free_port, serving
from benchmarks.trackers import Log, Tracker


def _event(metric: str, value: float, step: int) -> Event:
    """One event per scalar, as `torch.utils.tensorboard` writes them."""
    return Event(
        step=step, wall_time=1.7e9, summary=Summary(value=[Summary.Value(tag=metric, simple_value=value)])
    )


@cache
def _stored(folder: Path) -> dict[str, list[float]]:
    """From the files, since the server keeps only a sample."""
    values = defaultdict(list)
    for path in sorted(folder.iterdir()):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                values[value.tag].append(value.simple_value)
    return values


class TensorBoard(Tracker):
    steps = 5_000
    precision = 1e-7  # float32

    def serve(self) -> AbstractContextManager[Served]:
        port = free_port()
        flags = [
            "--logdir",
            str(self.data),
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
            "--reload_interval",
            "1",
        ]
        return serving([sys.executable, "-m", "tensorboard.main", *flags], port, self.folder)

    @contextmanager
    def run(self, url: str, name: str) -> Iterator[Log]:
        writer = EventFileWriter(str(self.data / name))

        def log(metrics: dict[str, float], step: int) -> None:
            for metric, value in metrics.items():
                writer.add_event(_event(metric, value, step))

        yield log
        writer.close()

    def has_step(self, url: str, name: str, metric: str, step: int) -> bool:
        points = json.loads(self.chart(url, name, metric))[0].get("runToSeries", {}).get(name)
        return bool(points) and points[-1]["step"] >= step

    def values(self, url: str, name: str, metric: str) -> list[float]:
        return _stored(self.data / name)[metric]

    def chart(self, url: str, name: str, metric: str) -> bytes:
        requests = json.dumps([{"plugin": "scalars", "tag": metric}])
        return fetch(f"{url}/data/plugin/timeseries/timeSeries?{urlencode({'requests': requests})}")

    def load(self, url: str, name: str, metric: str, values: Iterable[float]) -> None:
        (self.data / name).mkdir()
        with (self.data / name / "events.out.tfevents.0.bench").open("wb") as file:
            records = RecordWriter(file)
            for step, value in enumerate(values):
                records.write(_event(metric, value, step).SerializeToString())
