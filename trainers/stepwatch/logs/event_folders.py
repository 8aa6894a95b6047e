"""Which folder's run an event file belongs to.

`add_scalars("reward", {"before": x})` logs the tag `reward` to a folder of its own below the run's:
`reward_before` in PyTorch, and `reward/before` in tensorboardX.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from stepwatch.logs.files import FileBytes, Look, is_pipe, looks_at
from stepwatch.logs.model import LogError
from stepwatch.logs.parsing import Parser
from stepwatch.logs.sink import Facts, Options, Sink

_PEEKED_BYTES = 4096


class Placement(NamedTuple):
    home: Path
    line_name: str = ""


def place_event_files(paths: Sequence[Path], may_wait: bool) -> dict[Path, Placement]:
    """If `may_wait`, a file is left out while it is too short to tell."""
    folders = {path.parent for path in paths}
    placements = {}
    for path in paths:
        above = [folder for folder in path.parent.parents if folder in folders]
        if not above or is_pipe(path) or not (looks := looks_at([path])):
            placements[path] = Placement(path.parent)
            continue
        # Once its start is written, a file that grows need not be looked into again.
        look = looks[0] if looks[0].size < _PEEKED_BYTES else Look(path, _PEEKED_BYTES, 0, looks[0].inode)
        tags = _first_tags(look)
        if tags or not (may_wait and 0 <= look.size < _PEEKED_BYTES):
            placements[path] = _placement(path.parent, above, tags)
    return placements


def _placement(folder: Path, above: list[Path], tags: frozenset[str]) -> Placement:
    for home in above if len(tags) == 1 else ():
        below, start = folder.relative_to(home).as_posix(), "".join(tags).replace("/", "_") + "_"
        if below.replace("/", "_").startswith(start) and below[len(start) :]:
            return Placement(home, below[len(start) :])
    return Placement(folder)


@lru_cache(maxsize=4096)
def _first_tags(look: Look) -> frozenset[str]:
    sink = Sink("", Options(format="tensorboard"), Facts())
    parser = Parser(sink)
    with suppress(OSError, LogError):
        parser.feed(next(FileBytes(look.path, lambda size: None).read(), b"")[:_PEEKED_BYTES])
        parser.pause()
    return frozenset(sink.names)
