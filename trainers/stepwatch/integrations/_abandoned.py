"""Keeping the checkpoints that a roll-back has left behind."""

import itertools
from collections.abc import Mapping
from pathlib import Path

from stepwatch.client.notices import say, warn
from stepwatch.client.relaunch import recovery


def set_aside(saved: Mapping[Path, int], resumed_step: int) -> None:
    """Move those of one folder's checkpoints, given with their steps, that lie ahead of this launch.

    Left there, they would be overwritten, outlive good ones in a rotation, and be taken for the latest.
    """
    launch = recovery()
    if launch.checkpoint and not resumed_step:
        warn(f"training starts from step 0, though it should resume from {launch.checkpoint}")
    ahead = [path for path, step in saved.items() if step > resumed_step]
    if not (launch.number and ahead):
        return
    names = (ahead[0].with_name(f"_abandoned-{number}") for number in itertools.count(launch.number))
    folder = next(name for name in names if not name.exists())
    folder.mkdir()
    for path in ahead:
        path.rename(folder / path.name)
    say(f"checkpoints from after step {resumed_step:,} are now in {folder}")
