"""What a trainer told its run, step by step, and the file that keeps it."""

import gzip
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).with_name("recordings")

# The scenarios that the demo plays, and how many seconds each takes. Those that fail are quick, so that
# their alerts fire within a minute; the others go on, so that there is still something live to look at.
SECONDS = {
    "grpo-k3-overflow": 40,
    "grpo-reward-hack": 55,
    "dqn-q-explosion": 50,
    "c51-bounds-mismatch": 60,
    "c51-adaptive-bounds": 70,
    "ppo-clamp-binding": 90,
    "grpo-healthy": 300,
    "dqn-healthy": 240,
    "ppo-healthy": 180,
}


@dataclass
class Step:
    number: int
    metrics: dict[str, float] = field(default_factory=dict)
    annotations: list[str] = field(default_factory=list)
    checkpoints: list[str] = field(default_factory=list)
    tallies: dict[str, list[float]] = field(default_factory=dict)  # of histograms
    samples: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


@dataclass
class Recording:
    scenario: str
    config: dict[str, Any]
    steps: list[Step]

    def save(self, folder: Path) -> Path:
        path = _path(self.scenario, folder)
        # No time in the header, so that the same run gives the same file.
        path.write_bytes(gzip.compress(json.dumps(asdict(self)).encode(), mtime=0))
        return path

    @classmethod
    def load(cls, scenario: str, folder: Path = FOLDER) -> "Recording":
        saved = json.loads(gzip.decompress(_path(scenario, folder).read_bytes()))
        return cls(saved["scenario"], saved["config"], [Step(**step) for step in saved["steps"]])


def _path(scenario: str, folder: Path) -> Path:
    return folder / f"{scenario}.json.gz"
