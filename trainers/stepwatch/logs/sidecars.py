"""Settings that frameworks save beside their logs."""

import re
from typing import Any

from stepwatch.limits import MAX_CONFIG_BYTES
from stepwatch.logs.discovery import FileGroup
from stepwatch.logs.values import parse_dict, setting_of

# By the log's name, since a folder of unrelated logs may hold any config.json.
_SIDECARS = {
    "progress.txt": ("config.json",),  # Spinning Up
    "progress.csv": ("params.json", "variant.json"),  # RLlib, rlkit
    "result.json": ("params.json",),  # RLlib
    "metrics.csv": ("hparams.yaml",),  # Lightning
    "logging.jsonl": ("args.json",),  # ms-swift
}
_SIDECARS_OF_FOLDERS = ("params.json", "hparams.yaml")  # RLlib and d3rlpy, Lightning


def settings_beside(group: FileGroup) -> dict[str, Any]:
    is_folder = group.home == group.folder
    names = _SIDECARS_OF_FOLDERS if is_folder else _SIDECARS.get(group.home.name, ())
    settings: dict[str, Any] = {}
    for path in (group.folder / name for name in names):
        try:
            if not path.is_file() or path.stat().st_size > MAX_CONFIG_BYTES:
                continue
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError:
            continue
        settings.update(_top_level_yaml(text) if path.suffix == ".yaml" else parse_dict(text) or {})
    return settings


def _top_level_yaml(text: str) -> dict[str, Any]:
    """Only the plain `key: value` lines: the base install has no YAML parser."""
    pairs = re.findall(r"^([\w./-]+): +([^\s!&*|>{\[].*)$", text, re.MULTILINE)
    return {key: setting_of(value) for key, value in pairs}
