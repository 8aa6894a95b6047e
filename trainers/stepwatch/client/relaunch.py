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


def findable(checkpoint: str) -> str:
    """A wrapper that will look for it may be in another directory than its program."""
    is_looked_for = LIMIT_VARIABLE in os.environ and checkpoint and "://" not in checkpoint
    return os.path.abspath(checkpoint) if is_looked_for else checkpoint  # noqa: PTH100 (it must not touch the disk)


def may_exist(checkpoint: str) -> bool:
    """An address such as s3://bucket/key cannot be checked."""
    return "://" in checkpoint or os.path.exists(checkpoint)  # noqa: PTH110 (pathlib raises on some errors)


def _integer(variable: str) -> int | None:
    try:
        return int(os.environ[variable])
    except (KeyError, ValueError):
        return None
