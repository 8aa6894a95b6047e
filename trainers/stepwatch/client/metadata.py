"""What describes a run besides its points: its config and where it runs, as masked, bounded JSON."""

import dataclasses
import enum
import getpass
import json
import math
import numbers
import os
import platform
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from stepwatch import limits
from stepwatch.client.masking import Masker, mask_setting
from stepwatch.client.notices import Notices
from stepwatch.client.text import clean_name, clean_text

_MAX_DEPTH = limits.MAX_NESTING - 4  # the request wraps the config in a few levels of its own
_MAX_ITEMS = 10_000
_MAX_VALUES = 200_000
_LEFT_OUT = "[left out: too large]"


class ConfigCleaner:
    """Cleans a run's config and its later updates, keeping their sum within the server's limit."""

    def __init__(self, masker: Masker, notices: Notices) -> None:
        self._masker = masker
        self._notices = notices
        self._sizes: dict[str, int] = {}
        self._values_left = 0

    def clean(self, config: object) -> dict[str, object]:
        settings = _settings_of(config)
        if settings is None:
            raise TypeError(
                f"a config must be a mapping, dataclass or namespace, not {type(config).__name__}"
            )
        cleaned: dict[str, object] = {}
        for key in settings:
            self._values_left = _MAX_VALUES
            name = clean_name(str(key))
            cleaned[name] = mask_setting(name, self._item(settings, key, ()), self._text)
        sizes = {name: len(json.dumps({name: value})) for name, value in cleaned.items()}
        self._sizes.update(sizes)
        excess = sum(self._sizes.values()) - limits.MAX_CONFIG_BYTES
        for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if excess <= 0:
                break
            self._notices.once("config", f"the config is too large; {name!r} is left out", name)
            excess -= self._sizes.pop(name)
            del cleaned[name]
        return cleaned

    def _text(self, text: str) -> str:
        return clean_text(self._masker.text(text))

    def _item(self, container: Any, key: object, parents: tuple[int, ...]) -> object:
        """Looked up one by one: OmegaConf raises for a `???`, and that must cost only the one value."""
        try:
            return self._plain(container[key], parents)
        except Exception as error:
            return f"[unreadable: {type(error).__name__}]"

    def _plain(self, value: Any, parents: tuple[int, ...]) -> object:
        self._values_left -= 1
        if self._values_left < 0 or len(parents) >= _MAX_DEPTH or id(value) in parents:
            return _LEFT_OUT
        parents = (*parents, id(value))
        if isinstance(value, enum.Enum):
            return self._plain(value.value if isinstance(value.value, str) else value.name, parents)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, numbers.Integral):
            return int(value) if -(2**63) <= int(value) < 2**63 else str(value)
        if isinstance(value, numbers.Real):
            return float(value)
        if isinstance(value, str | bytes | os.PathLike):
            return os.fsdecode(value)
        if isinstance(value, type) or (callable(value) and hasattr(value, "__qualname__")):
            return f"{getattr(value, '__module__', '')}.{value.__qualname__}"
        if hasattr(value, "shape") and hasattr(value, "tolist"):
            return self._plain(value.tolist(), parents) if math.prod(value.shape) <= _MAX_ITEMS else _LEFT_OUT
        if (settings := _settings_of(value)) is not None:
            return {clean_name(str(key)): self._item(settings, key, parents) for key in settings}
        if isinstance(value, Sequence | Set):
            if len(value) > _MAX_ITEMS:
                return _LEFT_OUT
            items = sorted(value, key=str) if isinstance(value, Set) else value
            return [self._item(items, index, parents) for index in range(len(items))]
        return str(value)


def _settings_of(value: Any) -> Mapping[Any, Any] | None:
    """The fields of the usual kinds of config object."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, SimpleNamespace) or type(value).__name__ == "Namespace":
        return dict(vars(value))
    for method in ("_asdict", "model_dump", "to_dict"):
        if callable(getattr(value, method, None)) and isinstance(fields := getattr(value, method)(), Mapping):
            return dict(fields)
    return None


def describe_environment(rank: int, masker: Masker) -> dict[str, object]:
    environment = {
        "host": socket.gethostname(),
        "user": _user(),
        "rank": rank,
        "command": clean_text(masker.command(sys.orig_argv)),
        "git_commit": _git_commit(),
        "python": platform.python_version(),
        "torch": getattr(sys.modules.get("torch"), "__version__", None),
        "slurm_job": os.environ.get("SLURM_JOB_ID"),
    }
    return {name: value for name, value in environment.items() if value is not None}


def _user() -> str | None:
    try:
        return clean_name(getpass.getuser())
    except (KeyError, OSError, ImportError):  # a container's user may have no name
        return None


def _git_commit() -> str | None:
    """The commit of the script's repository, or else of the working directory's."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    for folder in [Path(script).parent, Path()] if script and "site-packages" not in script else [Path()]:
        try:
            git = subprocess.run(
                ["git", "rev-parse", "HEAD"],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=2,
            )
        except (OSError, subprocess.SubprocessError):
            return None
        if git.returncode == 0:
            return git.stdout.decode(errors="replace").strip()
    return None
