"""From paths to runs."""

import gzip
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from stepwatch.logs.model import LogError, RunLog
from stepwatch.wire import Row

FORMATS = ("jsonl", "trainer-state")


def read_logs(
    paths: Iterable[str | os.PathLike[str]], format: str | None = None, step_key: str | None = None
) -> Iterator[RunLog | LogError]:
    """One item per run, or per file that cannot be read."""
    for path in map(Path, paths):
        try:
            data = path.read_bytes()
            data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
            is_state = format == "trainer-state" or b'"log_history"' in data
            records = json.loads(data)["log_history"] if is_state else map(json.loads, data.splitlines())
            rows = [_row(record, step_key or "step") for record in records]
        except (OSError, ValueError, KeyError) as error:
            yield LogError(str(error), str(path))
        else:
            name = path.resolve().parent.name if is_state else path.name.partition(".")[0]
            yield RunLog(str(path), name, rows=iter(rows))


def _row(record: dict[str, Any], step_key: str) -> Row:
    step = record.pop(step_key)
    words = ("NaN", "Infinity", "-Infinity")
    return Row(step, {k: float(v) for k, v in record.items() if isinstance(v, int | float) or v in words})
