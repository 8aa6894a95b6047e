"""Ingest on PostgreSQL, with one replica and with two, beside SQLite."""

import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks import workload
from benchmarks.serving import fetch_json
from benchmarks.trackers.stepwatch import serve
from benchmarks.trial import Figures
from stepwatch.client.transport import Transport
from stepwatch.wire import Batch, Row, frames_of
from tests.support.postgres import Postgres

_WRITERS = 16
# Rows per batch -> batches per writer.
_SHAPES = {1000: 12, 5: 300}


def _points_per_second(urls: Sequence[str], rows_per_batch: int, batches: int) -> float:
    rows = [Row(step, metrics) for step, metrics in enumerate(workload.rows(rows_per_batch * batches))]
    frames = [
        frames_of(rows[start : start + rows_per_batch]) for start in range(0, len(rows), rows_per_batch)
    ]

    def write(index: int) -> None:
        transport = Transport(urls[index % len(urls)])
        for seq, framed in enumerate(frames):
            transport.send_batch(f"run-{rows_per_batch}-{index}", Batch(framed, writer="bench", seq=seq))

    started = time.perf_counter()
    with ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(write, range(_WRITERS)))
    seconds = time.perf_counter() - started
    for index in range(_WRITERS):
        path = f"runs/run-{rows_per_batch}-{index}/series?metric=kl&max_points={len(rows)}"
        if fetch_json(f"{urls[0]}/api/v1/{path}")["values"] != [row.metrics["kl"] for row in rows]:
            raise AssertionError(f"writer {index}'s run was not stored as it was logged")
    return _WRITERS * len(rows) * len(workload.METRICS) / seconds


def measure() -> Figures:
    figures: Figures = {}
    with tempfile.TemporaryDirectory() as folder, closing(Postgres().start(durable=True)) as postgres:
        for label, db, replicas in (
            ("SQLite", "bench.db", 1),
            ("PostgreSQL, 1 replica", postgres.new_database(), 1),
            ("PostgreSQL, 2 replicas", postgres.new_database(), 2),
        ):
            with ExitStack() as stack:
                urls = [stack.enter_context(serve(Path(folder), db)).url for _ in range(replicas)]
                for rows, batches in _SHAPES.items():
                    rate = _points_per_second(urls, rows, batches)
                    figures[f"{label}: {_WRITERS} writers, {rows} steps a batch (points/s)"] = [rate]
    return figures
