"""A stand-in for a run on a server, which writes a JSON Lines log that `stepwatch check` reads."""

import json
from collections.abc import Mapping
from typing import Any, TextIO


class FileRun:
    """Nobody can send a request to a file, and a metrics log has no place for annotations or checkpoints."""

    should_stop = False
    should_checkpoint = False

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def log(self, metrics: Mapping[str, Any], /, step: int) -> None:
        row = {"step": step, "metrics": {name: float(value) for name, value in metrics.items()}}
        print(json.dumps(row), file=self._file, flush=True)

    def annotate(self, text: str, /, step: int) -> None:
        pass

    def checkpoint(self, path: str, /, step: int) -> None:
        pass
