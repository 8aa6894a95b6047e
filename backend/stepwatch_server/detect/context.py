"""What is known about a run apart from its points."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from stepwatch_server.detect.roles.spelling import words_of

# The config values that rules read, and the words by which they are known.
_SETTINGS = {
    "v min": "v_min",
    "v max": "v_max",
    "n atoms": "n_atoms",
    "num atoms": "n_atoms",
    "atom size": "n_atoms",
    "atoms": "n_atoms",
    "gamma": "gamma",
    "discount": "gamma",
    "discount factor": "gamma",
    "max abs reward": "max_abs_reward",
    "max reward": "max_abs_reward",
    "reward clip": "max_abs_reward",
    "clip reward": "max_abs_reward",
    "fp 16": "fp16",
}


class RunContext(msgspec.Struct, frozen=True):
    config: Mapping[str, Any] = {}
    project: str | None = None
    tags: Sequence[str] = ()
    roles: Mapping[str, str] = {}  # overrides: metric -> role, or "none"
    expected_changes: Sequence[int] = ()  # steps after which a planned change starts new baselines
    group: str | None = None
    run: str | None = None  # its id

    def settings(self) -> dict[str, float]:
        """The finite config values that rules read. Of nested namesakes, the shallowest wins."""
        found: dict[str, float] = {}
        for path, value in sorted(self.entries(), key=lambda entry: (entry[0].count("."), entry[0])):
            setting = _SETTINGS.get(words_of(path.replace("/", ".").rpartition(".")[2]))
            number = as_number(value)
            if setting and number is not None and "sched" not in path.lower():
                found.setdefault(setting, number)
        return found

    def entries(self) -> Iterator[tuple[str, Any]]:
        """The config's leaves, under dotted paths."""
        pending = [("", self.config)]
        while pending:
            prefix, mapping = pending.pop()
            for key, value in mapping.items():
                if isinstance(value, Mapping):
                    pending.append((f"{prefix}{key}.", value))
                else:
                    yield f"{prefix}{key}", value


def as_number(value: object) -> float | None:
    """A config value as a finite number. MLflow and the command line send numbers as text."""
    if isinstance(value, str):
        value = {"true": 1, "false": 0}.get(value.lower(), value)
    if not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
