"""Writing logs and reading them back."""

import math
import os
import struct
import subprocess
import time
from dataclasses import dataclass

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

from stepwatch.client.transport import Transport
from stepwatch.logs import LogError, Restart, read_logs, watcher
from stepwatch.logs.sink import Options
from stepwatch.logs.upload import Destination
from tests.support.server import STEPWATCH, clean_environment


@dataclass
class Read:
    name: str
    config: dict
    total_steps: int | None
    items: list
    skipped: int
    notes: str

    @property
    def rows(self):
        """`(step, metrics)` for a row and "restart" for a marker, with NaN as "nan" so that it compares."""
        return [
            "restart" if isinstance(item, Restart) else (item.step, comparable(item.metrics))
            for item in self.items
        ]

    @property
    def steps(self):
        return [row if row == "restart" else row[0] for row in self.rows]


def comparable(metrics):
    return {name: "nan" if math.isnan(value) else value for name, value in metrics.items()}


def read_all(*paths, **options):
    runs = []
    for log in read_logs(paths, **options):
        if isinstance(log, LogError):
            raise log
        items = list(log.rows)
        runs.append(Read(log.name, log.config, log.total_steps, items, log.skipped, "\n".join(log.notes)))
    return runs


def read_one(*paths, **options):
    (run,) = read_all(*paths, **options)
    return run


def write(path, content, age=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    if age:
        os.utime(path, (time.time() - age,) * 2)
    return path


def append(path, content):
    with path.open("ab") as file:
        file.write(content if isinstance(content, bytes) else content.encode())


def json_lines(steps, loss=lambda step: 1 / step):
    return "".join(f'{{"step": {step}, "loss": {loss(step)}}}\n' for step in steps)


def record(event):
    return framed(event.SerializeToString())


def framed(payload):
    """With TensorBoard's own checksum."""
    length = struct.pack("<Q", len(payload))
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (length, payload))


def scalar(step, tag, value, wall_time=None):
    summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
    return record(Event(wall_time=wall_time or 1.7e9 + step % 10**6, step=step, summary=summary))


EVENTS_HEADER = record(Event(wall_time=1.7e9, file_version="brain.Event:2"))


def environment(server, **variables):
    return clean_environment(STEPWATCH_URL=server.url, STEPWATCH_DIR=os.environ["STEPWATCH_DIR"], **variables)


def stepwatch(server, *arguments, **options):
    command = [*STEPWATCH, *map(str, arguments)]
    return subprocess.run(command, env=environment(server), capture_output=True, text=True, **options)


def runs_from(server, folder):
    """The server's runs that came from logs below the folder."""
    runs = [
        server.get(f"/runs/{run['id']}") for run in server.get("/runs")["runs"] if run["source"] != "rest"
    ]
    return [run for run in runs if run["environment"].get("log", "").startswith(str(folder))]


def stored(server, run_id, metric="loss", **params):
    reply = server.api.get(f"/runs/{run_id}/series", params={"metric": metric, "max_points": 10**6, **params})
    return list(zip(reply.json()["steps"], reply.json()["values"], strict=True)) if reply.is_success else []


def attempts(server, run_id):
    return len(server.get(f"/runs/{run_id}/timeline")["attempts"])


class Scene:
    """A folder and a watcher that looks at it only when told to."""

    def __init__(self, server, folder):
        self.server, self.folder, self.said = server, folder, []
        folder.mkdir()
        self.restart()

    def restart(self, root=None, **options):
        def give_up(error, failures):
            raise error

        destination = Destination(Transport(self.server.url), give_up)
        self.watcher = watcher.LogWatcher(
            root or self.folder, Options(), destination, self.said.append, **options
        )

    @property
    def runs(self):
        return runs_from(self.server, self.folder)

    @property
    def run(self):
        (run,) = self.runs
        return run

    def look(self, metric="loss"):
        self.watcher.sweep()
        return self.seen(metric)

    def seen(self, metric="loss"):
        return [point for run in self.runs for point in stored(self.server, run["id"], metric)]

    def steps(self, metric="loss"):
        return [step for step, _ in self.look(metric)]

    @property
    def attempts(self):
        return attempts(self.server, self.run["id"])
