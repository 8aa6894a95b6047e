import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from urllib.parse import urlencode

import mlflow
from mlflow.entities import Metric

from benchmarks.serving import Served, fetch, free_port, serving
from benchmarks.trackers import Log, Tracker

_BATCH_LIMIT = 1000


def _run_id(url: str, name: str) -> str:
    [run] = mlflow.MlflowClient(url).search_runs(["0"], f"attributes.run_name = '{name}'")
    return str(run.info.run_id)


class MLflow(Tracker):
    steps = 1_000

    def serve(self) -> AbstractContextManager[Served]:
        port = free_port()
        store = f"sqlite:///{self.data / 'mlflow.db'}"
        flags = ["--backend-store-uri", store, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
        command = [sys.executable, "-m", "mlflow", "server", *flags]
        return serving(command, port, self.folder, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")

    @contextmanager
    def run(self, url: str, name: str) -> Iterator[Log]:
        mlflow.set_tracking_uri(url)
        with mlflow.start_run(run_name=name):
            yield lambda metrics, step: mlflow.log_metrics(metrics, step, synchronous=False)
            mlflow.flush_async_logging()

    def has_step(self, url: str, name: str, metric: str, step: int) -> bool:
        latest = mlflow.MlflowClient(url).get_run(_run_id(url, name)).data.to_proto().metrics
        return any(point.key == metric and point.step >= step for point in latest)

    def values(self, url: str, name: str, metric: str) -> list[float]:
        history = mlflow.MlflowClient(url).get_metric_history(_run_id(url, name), metric)
        return [point.value for point in sorted(history, key=lambda point: point.step)]

    def chart(self, url: str, name: str, metric: str) -> bytes:
        query = urlencode({"run_ids": _run_id(url, name), "metric_key": metric, "max_results": 320})
        return fetch(f"{url}/ajax-api/2.0/mlflow/metrics/get-history-bulk-interval?{query}")

    def load(self, url: str, name: str, metric: str, values: Iterable[float]) -> None:
        client = mlflow.MlflowClient(url)
        run_id = client.create_run("0", run_name=name).info.run_id
        points = (Metric(metric, value, 1_700_000_000_000, step) for step, value in enumerate(values))
        while batch := list(islice(points, _BATCH_LIMIT)):
            client.log_batch(run_id, metrics=batch)
