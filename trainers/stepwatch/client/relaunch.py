"""What `stepwatch run --recover` tells a program that it has launched again."""

import os
from typing import NamedTuple

LIMIT_VARIABLE = "STEPWATCH_RECOVERY_LIMIT"  # set for every launch, so that a trainer knows to save

_NUMBER, _CHECKPOINT, _ONSET = "STEPWATCH_RECOVERY", "STEPWATCH_RESUME_FROM", "STEPWATCH_ONSET"


class Recovery(NamedTuple):
    """Which recovery this launch is, what to resume from, and the step at which the trouble began."""

    number: int = 0  # 0 for the first launch
    checkpoint: str | None = None
    onset: int | None = None


def recovery() -> Recovery:
    """Where this launch stands. It needs no run, so it may be called before `init`."""
    return Recovery(_integer(_NUMBER) or 0, os.environ.get(_CHECKPOINT) or None, _integer(_ONSET))


def variables_of(launch: Recovery) -> dict[str, str]:
    values = {_NUMBER: launch.number or None, _CHECKPOINT: launch.checkpoint, _ONSET: launch.onset}
    return {name: str(value) for name, value in values.items() if value is not None}


def _integer(variable: str) -> int | None:
    try:
        return int(os.environ[variable])
    except (KeyError, ValueError):
        return None
