"""How long a run is meant to be, for senders that tell it only in their config."""

import re
from collections.abc import Iterable
from typing import Any

# Transformers' name, those of plain loops, CleanRL's, torchtitan's, and verl's, which is nested.
_TOTAL_STEPS = re.compile(
    r"max_steps|total_steps|max_train_steps|total_timesteps|training/steps|(.*[/.])?total_training_steps"
)


def total_steps_in(settings: Iterable[tuple[str, Any]]) -> int | None:
    totals = (value for name, value in settings if _TOTAL_STEPS.fullmatch(name))
    return next((total for total in totals if type(total) is int and 0 < total < 2**63), None)
