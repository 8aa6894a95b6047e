"""A batch of points in columns: the form in which points are spooled, sent, journalled and evaluated.

This is a stored format. Add fields with defaults; never change or remove one.
"""

import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

import msgspec

CONTENT_TYPE = "application/msgpack"
# What the clock that gave `launch_time` and the rows' times reads as the request is sent, in Unix seconds.
CLOCK_HEADER = "Stepwatch-Clock"

# Why a job stopped: Ctrl-C, a stop request of ours, the scheduler, or a signal that nothing explains.
StopCause = Literal["interrupt", "request", "preemption", "time_limit", "signal"]

if sys.byteorder != "little":
    raise ImportError("Stepwatch runs on little-endian machines only")


class Row(NamedTuple):
    """The metrics of one `log()` call or one line of a log."""

    step: int
    metrics: Mapping[str, float]
    time: float | None = None  # Unix seconds


class Frame(msgspec.Struct, omit_defaults=True):
    """The rows of a batch that have the same metric names. Arrays are little-endian."""

    names: tuple[str, ...]
    steps: bytes  # int64 per row
    values: bytes  # float64, row after row
    times: bytes = b""  # float64 Unix seconds per row, NaN where unknown; empty if all are unknown
    positions: bytes = b""  # uint32 per row: its place in the batch; empty if frames follow each other

    def __len__(self) -> int:
        return len(self.steps) // 8


class Batch(msgspec.Struct, omit_defaults=True):
    """Frames, and who sent them."""

    frames: list[Frame]
    writer: str | None = None  # with `seq`, makes a resend harmless
    seq: int | None = None
    rank: int = 0
    launch: str | None = None  # a new key starts a new attempt; None joins the newest
    launch_time: float | None = None  # Unix seconds; orders attempts
    skip_known: bool = False  # drop points that are stored already, for senders that cannot number batches
    resumed_from: int | None = None  # supersedes all of earlier attempts' metrics from this step on


ProgramEnding = Literal["finished", "failed", "stopped", "signalled"]  # `stopped` is on a request of ours
Order = Literal["carry_on", "stop", "wait", "relaunch", "exit"]


class CheckIn(msgspec.Struct):
    """How a program stands on one node, as its `stepwatch run --recover` tells the server."""

    wrapper: str
    number: int  # of the recovery that launched it
    tries: int
    grace: float
    rules: list[str]
    ending: ProgramEnding | None = None
    found: list[str] | None = None  # those of the proposed checkpoints that this node can see


class Orders(msgspec.Struct):
    """The server's answer to a CheckIn."""

    order: Order
    checkpoints: list[str] = []  # with "wait", those to look for; with "relaunch", the one chosen
    onset: int | None = None
    reason: str | None = None  # why recovery has been given up
    broken: bool = False  # with "exit": a rule stopped the program, which must not pass for a success
    warning: str | None = None


def frames_of(rows: Iterable[Row]) -> list[Frame]:
    """Group rows by their metric names, keeping their order. Rows without metrics are dropped."""
    groups: dict[tuple[str, ...], tuple[array[int], array[float], array[float], array[int]]] = {}
    position = 0
    for step, metrics, time in rows:
        if not metrics:
            continue
        names = tuple(metrics)
        if names not in groups:
            groups[names] = (array("q"), array("d"), array("d"), array("I"))
        steps, values, times, positions = groups[names]
        steps.append(step)
        values.extend(metrics.values())
        times.append(float("nan") if time is None else time)
        positions.append(position)
        position += 1
    return [
        Frame(
            names,
            steps.tobytes(),
            values.tobytes(),
            times.tobytes() if any(time == time for time in times) else b"",
            positions.tobytes() if len(groups) > 1 else b"",
        )
        for names, (steps, values, times, positions) in groups.items()
    ]


def rows_of(frames: Iterable[Frame]) -> Iterator[Row]:
    """The rows of the frames, in the order in which they were logged."""
    placed: list[tuple[int, Row]] = []
    for frame in frames:
        width = len(frame.names)
        values = array("d", frame.values)
        times = array("d", frame.times)
        positions = array("I", frame.positions) or range(len(placed), len(placed) + len(frame))
        for index, step in enumerate(array("q", frame.steps)):
            metrics = dict(zip(frame.names, values[index * width : (index + 1) * width], strict=True))
            time = times[index] if times and times[index] == times[index] else None
            placed.append((positions[index], Row(step, metrics, time)))
    placed.sort(key=lambda item: item[0])
    return (row for _, row in placed)
