"""A name for a run that has none, so that a sweep is more than a column of random ids."""

import re
from collections.abc import Mapping
from typing import Any

from stepwatch.limits import MAX_NAME_LENGTH

_MADE_UP_ID = re.compile(r"[0-9a-f]{12,32}")
_SCRIPT = re.compile(r"([\w-]+)\.py\b| -m ([\w.]+)")
_METHOD = ("algorithm", "algo", "exp_name")
_TASK = ("env_id", "env", "env_name", "model_name", "model_name_or_path", "_name_or_path", "model")
_SETTINGS = {"lr": ("learning_rate", "lr"), "seed": ("seed",)}
_LONGEST_WORD = 40


def describe(run_id: str, config: Mapping[str, Any], environment: Mapping[str, Any]) -> str:
    """Such as "PPO CartPole-v1 lr 0.0003 seed 3 a1b2". An id that a person chose is name enough."""
    if not _MADE_UP_ID.fullmatch(run_id):
        return run_id
    script = _SCRIPT.search(str(environment.get("command", ""))[:MAX_NAME_LENGTH])
    words = [_first(config, _METHOD) or (script and (script[1] or script[2])), _first(config, _TASK)]
    words += [f"{label} {value}" for label, keys in _SETTINGS.items() if (value := _first(config, keys))]
    told = " ".join(word[-_LONGEST_WORD:] for word in words if word)
    return f"{told} {run_id[:4]}" if told else run_id


def _first(config: Mapping[str, Any], keys: tuple[str, ...]) -> str | None:
    for value in map(config.get, keys):
        if type(value) is float:
            return f"{value:.3g}"
        # Not an object's repr, nor a text of many lines.
        if type(value) in (int, str) and re.fullmatch(r"[\w./:-]+", str(value)):
            return str(value).rstrip("/").rpartition("/")[2]
    return None
