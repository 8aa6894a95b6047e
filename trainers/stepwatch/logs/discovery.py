"""Which files make up which run, and what the run is called."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from fnmatch import fnmatch
from pathlib import Path

from stepwatch.logs.event_folders import place_event_files
from stepwatch.logs.files import STDIN, is_pipe, modified

_SUFFIXES = "jsonl|ndjson|json|csv|tsv|txt|log|out|err|ipynb"
_LOG_NAME = re.compile(rf"(.+\.(?:{_SUFFIXES}))(?:\.(\d{{1,4}})|[.-](\d{{4}}[\d_-]{{4,}}))?(?:\.gz)?", re.I)
_SUFFIX = re.compile(rf"\.(?:{_SUFFIXES}|md)$", re.IGNORECASE)
_CHECKPOINT = re.compile(r"(?:tmp-)?checkpoint-\d+")
_WANDB_LAUNCH = re.compile(r"(offline-)?run-\d{8}_\d{6}-.+")
_BARE_METRIC_ROW = re.compile(rb"\d+,\d+,[^,\s]+\r?\n")
# One record with a step, overwritten again and again: it would pass for a log that keeps restarting.
_SUMMARY = re.compile(r"(.*[_.-])?(summary|config|args|params|meta(data)?|status|latest|best)\.json", re.I)
_SKIPPED_FOLDERS = frozenset({"node_modules", "__pycache__", "site-packages"})
# Names that say nothing about the run, which is then called after its folder.
_PLAIN_STEMS = re.compile(
    r"trainer_(state|log)|progress|results?|metrics|log(s|ging)?|output|train(ing)?(_log)?|(wandb-)?history"
    r"|(\d+\.)?monitor|stdout|nohup",
    re.IGNORECASE,
)
_PLAIN_FOLDERS = re.compile(r"version_\d+|train|validation|eval|files|logs?|tb|tensorboard|summaries|\d{1,3}")
# Stable-Baselines3 and RLlib write the same numbers in several formats side by side. Best first.
_TWINS = ("events", "progress.csv", "progress.json", "result.json", "log.txt")


class SourceKind(Enum):
    """The values are part of run ids."""

    TEXT = "text"  # one file, after the older parts that rotation has renamed
    EVENTS = "events"  # a folder's TensorBoard files
    CHECKPOINTS = "checkpoints"  # trainer_state.json files, each with the history up to its checkpoint
    WANDB = "wandb"  # a W&B run's files, one to a launch, each in a folder of its own
    METRIC_FILES = "metrics"  # a folder of headerless files, one to a metric, as d3rlpy writes them


@dataclass(frozen=True)
class FileGroup:
    kind: SourceKind
    home: Path  # stands for the run, whichever of its files exist
    paths: tuple[Path, ...]
    discovered: bool
    line_names: Mapping[Path, str] = field(default_factory=dict, compare=False)  # of add_scalars' files

    @property
    def source(self) -> str:
        return str(self.paths[0] if len(self.paths) == 1 else self.home)

    @property
    def folder(self) -> Path:
        return self.home.parent if self.kind in (SourceKind.TEXT, SourceKind.WANDB) else self.home

    @property
    def name(self) -> str:
        if self.home == STDIN:
            return "stdin"
        if self.kind is SourceKind.WANDB:
            return self.home.stem.removeprefix("run-")
        stem = stem_of(self.home) if self.kind is SourceKind.TEXT else ""
        if stem and not _PLAIN_STEMS.fullmatch(stem):
            return stem
        parts = [stem] if "monitor" in stem else []
        for folder in reversed(self.folder.resolve().parts[1:]):
            parts.insert(0, folder)
            if not _PLAIN_FOLDERS.fullmatch(folder):
                break
        return "/".join(parts) or stem or "run"


def stem_of(path: Path) -> str:
    return _SUFFIX.sub("", re.sub(r"(?i)\.gz$", "", path.name))


def group_files(paths: Iterable[Path], discovered: bool) -> list[FileGroup]:
    """The runs that the files make up, in the order of their first files."""
    members: dict[tuple[SourceKind, Path], list[Path]] = {}
    files = list(dict.fromkeys(paths))
    placements = place_event_files([path for path in files if "tfevents" in path.name], discovered)
    for path in files:
        if "tfevents" not in path.name:
            members.setdefault(_home_of(path), []).append(path)
        elif path in placements:
            members.setdefault((SourceKind.EVENTS, placements[path].home), []).append(path)
    lines = {path: placement.line_name for path, placement in placements.items()}
    return [
        FileGroup(
            kind, home, tuple(sorted(files, key=_age if kind is SourceKind.TEXT else str)), discovered, lines
        )
        for (kind, home), files in members.items()
    ]


def groups_at(root: Path, is_folder: bool, exclude: Sequence[str] = ()) -> list[FileGroup]:
    """The runs below a folder; or the run of one log, with its rotated parts."""
    if is_folder:
        return group_files(find_files(root, exclude), discovered=True)
    try:
        parts = [path for path in root.parent.iterdir() if path.name.startswith(root.name)]
    except OSError:
        return []
    return [group for group in group_files(parts, discovered=False) if root in (group.home, *group.paths)]


def find_files(folder: Path, exclude: Sequence[str] = ()) -> Iterator[Path]:
    """The files below the folder whose names could be a log's. `exclude` has globs for names or paths."""

    def is_wanted(path: Path) -> bool:
        relative = path.relative_to(folder).as_posix()
        is_excluded = any(fnmatch(relative, glob) or fnmatch(path.name, glob) for glob in exclude)
        # A link such as latest.log would make a second run of its target.
        target = Path(os.path.realpath(path)) if os.path.islink(path) else None  # noqa: PTH114 (never raises)
        is_alias = target is not None and (target.is_relative_to(folder.resolve()) or not modified(target))
        return not (is_excluded or is_alias or path.name.startswith("."))

    for parent, folders, names in os.walk(folder):
        here = Path(parent)
        if _WANDB_LAUNCH.fullmatch(here.name) and any(name.endswith(".wandb") for name in names):
            folders.clear()  # they hold the same run's output, and the client's own logs
        folders[:] = sorted(
            name for name in folders if name not in _SKIPPED_FOLDERS and is_wanted(here / name)
        )
        logs = [name for name in sorted(names) if could_be_log(name) and is_wanted(here / name)]
        logs = [name for name in logs if not _SUMMARY.fullmatch(name)]
        if _CHECKPOINT.fullmatch(here.name):
            logs = [name for name in logs if name.startswith("trainer_state")]
        yield from (here / name for name in _without_twins(logs) if not is_pipe(here / name))


def could_be_log(name: str) -> bool:
    return "tfevents" in name or name.endswith(".wandb") or bool(_LOG_NAME.fullmatch(name))


def _without_twins(names: list[str]) -> list[str]:
    kinds = {name: "events" if "tfevents" in name else name for name in names}
    best = next((twin for twin in _TWINS if twin in kinds.values()), None)
    return [name for name, kind in kinds.items() if kind == best or kind not in _TWINS]


def _home_of(path: Path) -> tuple[SourceKind, Path]:
    if path.suffix == ".wandb":
        folder = path.parent.parent if _WANDB_LAUNCH.fullmatch(path.parent.name) else path.parent
        return SourceKind.WANDB, folder / path.name
    if stem_of(path) == "trainer_state":
        folder = path.parent if path.parent.name not in ("", "..") else path.parent.resolve()
        return SourceKind.CHECKPOINTS, folder.parent if _CHECKPOINT.fullmatch(folder.name) else path.parent
    if path.suffix == ".csv" and _starts_with_bare_metric_row(path):
        return SourceKind.METRIC_FILES, path.parent
    named = _LOG_NAME.fullmatch(path.name)
    return SourceKind.TEXT, path.with_name(named[1]) if named and (named[2] or named[3]) else path


def _starts_with_bare_metric_row(path: Path) -> bool:
    try:
        if is_pipe(path):
            return False
        with path.open("rb") as file:
            return bool(_BARE_METRIC_ROW.match(file.read(100)))
    except OSError:
        return False


def _age(path: Path) -> tuple[int, int, str]:
    """Oldest first: train.log.2, train.log.1, train.log; or by the date after the name."""
    named = _LOG_NAME.fullmatch(path.name)
    number, date = (named[2], named[3]) if named else (None, None)
    return (0 if number or date else 1, -int(number or 0), date or "")
