import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from typing import Any

from benchmarks.serving import Served, fetch, fetch_json, free_port, serving
from benchmarks.trackers import Log, Tracker

_PROJECT = "bench"
_TOKEN = "local-benchmark"


class Trackio(Tracker):
    def serve(self) -> AbstractContextManager[Served]:
        port = free_port()
        show = (
            f"show(open_browser=False, host='127.0.0.1', share=False, server_port={port}, block_thread=True)"
        )
        command = [sys.executable, "-c", f"import trackio; trackio.{show}"]
        return serving(command, port, self.folder, TRACKIO_DIR=str(self.data), TRACKIO_WRITE_TOKEN=_TOKEN)

    @contextmanager
    def run(self, url: str, name: str) -> Iterator[Log]:
        os.environ.update(TRACKIO_DIR=str(self.folder / "client"), TRACKIO_WRITE_TOKEN=_TOKEN)
        import trackio  # reads the environment as it is imported

        run = trackio.init(_PROJECT, name=name, server_url=url, auto_log_gpu=False, auto_log_cpu=False)
        yield run.log
        trackio.finish()

    def has_step(self, url: str, name: str, metric: str, step: int) -> bool:
        return bool(self._points(url, name, metric, step=step))

    def values(self, url: str, name: str, metric: str) -> list[float]:
        return [point["value"] for point in sorted(self._points(url, name, metric), key=lambda p: p["step"])]

    def chart(self, url: str, name: str, metric: str) -> bytes:
        return fetch(f"{url}/api/get_logs_batch", {"project": _PROJECT, "runs": [{"run": name}]})

    def load(self, url: str, name: str, metric: str, values: Iterable[float]) -> None:
        # Flooded, its client diverts rows to a local file and finishes without them.
        rows = (
            {"project": _PROJECT, "run": name, "metrics": {metric: value}, "step": step}
            for step, value in enumerate(values)
        )
        while batch := list(islice(rows, 10_000)):
            fetch(f"{url}/api/bulk_log?write_token={_TOKEN}", {"logs": batch, "hf_token": None})

    def _points(self, url: str, name: str, metric: str, **filters: int) -> Any:
        query = {"project": _PROJECT, "run": name, "metric_name": metric, **filters}
        return fetch_json(f"{url}/api/get_metric_values", query)["data"]
