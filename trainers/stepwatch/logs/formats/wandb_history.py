"""W&B's history as points, histograms and tables, whether it comes from a .wandb file or over the wire."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from stepwatch import media
from stepwatch.client.text import clean_name
from stepwatch.limits import MAX_NESTING
from stepwatch.logs.values import parse_json, step_of, time_of
from stepwatch.wire import Row

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_MAX_CONTAINERS = 1_000_000
_TABLES = ("table-file", "incremental-table-file")
_TRAINERS_STEP = "global_step"  # sync_tensorboard defines no axis, but puts this in every row
_CLOCK = re.compile(r"^_|(?:^|[\W_])(?:secs?|seconds|time|runtime|elapsed)$")
# NeMo-RL samples its cluster on an axis of seconds, which must not become the run's step.
_OF_THE_CLUSTER = "ray/"


class Axes:
    """What `define_metric` said: a name, or a prefix and a `*`, and the metric that is its step."""

    def __init__(self, defined: Mapping[str, str] | None = None, chosen: str | None = None) -> None:
        """`chosen` is the step of every metric, whatever is defined."""
        self.chosen = chosen and _undotted(chosen)
        self._defined: dict[str, str] = {}
        self._found: dict[str, str | None] = {}
        for pattern, axis in (defined or {}).items():
            self.define(pattern, axis)

    def define(self, pattern: str, axis: str) -> None:
        if not _CLOCK.search(axis):
            self._defined[_undotted(pattern)] = _undotted(axis)
            self._found.clear()

    @property
    def names(self) -> set[str]:
        return {self.chosen} if self.chosen else set(self._defined.values())

    def of(self, name: str) -> str | None:
        if self.chosen:
            return self.chosen
        if name not in self._found:
            plain = _undotted(name)
            globs = [glob for glob in self._defined if glob.endswith("*") and plain.startswith(glob[:-1])]
            self._found[name] = self._defined.get(plain) or self._defined.get(max(globs, key=len, default=""))
        return self._found[name]


class Table(NamedTuple):
    """A table that a row points to. Its cells are in a file of their own."""

    name: str
    step: int
    time: float | None
    path: str

    def samples(self, file: bytes) -> media.Samples | None:
        """None if that is not W&B's JSON of a table."""
        match object_in(file.decode(errors="replace")):
            case {"columns": list(columns), "data": list(data)} if all(type(row) is list for row in data):
                return media.Samples(self.name, self.step, media.samples_of_table(columns, data), self.time)
        return None


@dataclass
class Logged:
    """What rows of history come to."""

    rows: list[Row] = field(default_factory=list)
    histograms: list[media.Bins] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    has_more: bool = False  # images, text and the like, which are not kept


class History(msgspec.Struct):
    """Reads one launch's rows in order. The server stores it between requests."""

    own_step: int = -1  # W&B's, which counts the calls to `log` unless they name a step
    trainers_step: int | None = None  # the last `global_step`, once that has differed from W&B's
    places: dict[str, int | None] = {}  # each axis's last value; None once it has held a fraction
    last_place: int | None = None  # of the axis that was logged last
    tables: dict[str, str] = {}  # by name: the step and checksum of the last

    @property
    def counts_own_steps(self) -> bool:
        """Whether the steps so far are W&B's, and not the trainer's."""
        return self.trainers_step is None and not self.places

    def read(self, values: Mapping[str, Any], axes: Axes, into: Logged) -> None:
        numbers: dict[str, float] = {}
        objects: dict[str, Mapping[str, Any]] = {}
        for name, value in sorted(flattened(values), key=lambda item: item[0]):  # its order changes
            if (number := number_in(value)) is not None:
                numbers[name] = number
            elif type(value) is dict:
                objects[name] = value
            elif value is not None:
                into.has_more = True
        time = time_of(number_in(values.get("_timestamp")) or 0)
        own_step = step_of(values.get("_step"))  # shared mode has none
        self.own_step = min(self.own_step + 1, 2**63 - 1) if own_step is None else int(own_step)
        counters = self._take_counters(numbers, axes)

        by_step: dict[int, dict[str, float]] = {}
        for name, number in numbers.items():
            if name.startswith(_OF_THE_CLUSTER):
                by_step.setdefault(self._step_for("", Axes(), {}), {})[clean_name(f"system/{name}")] = number
            else:
                by_step.setdefault(self._step_for(name, axes, counters), {})[name] = number
        into.rows += [Row(step, metrics, time) for step, metrics in by_step.items()]
        for name, value in objects.items():
            # Even with no axis of their own, they belong beside the curves of their time.
            step = self._step_for(name, axes, counters, self.last_place)
            if value.get("_type") in _TABLES and type(path := value.get("path")) is str:
                # TRL logs its last completions once more as it ends.
                if self.tables.get(name) != (mark := clean_name(f"{step} {value.get('sha256', path)}")):
                    into.tables.append(Table(name, step, time, clean_name(path)))
                self.tables[name] = mark
            elif bins := _bins_in(value, name, step, time):
                into.histograms.append(bins)
            else:
                into.has_more = True

    def _step_for(self, name: str, axes: Axes, counters: Mapping[str, int], nearby: int | None = None) -> int:
        """`counters` are the row's own `global_step`s, by their prefix."""
        if axes.chosen:
            return self.own_step if (place := self.places.get(axes.chosen)) is None else place
        counter = None
        if counters:
            prefixes = (prefix for prefix in counters if name.startswith(prefix))
            counter = counters[max(prefixes, key=len, default=next(iter(counters)))]
        # The client gives 0 to an axis that was defined and never logged, as OpenRLHF's eval/epoch is.
        place = self.places.get(axes.of(name) or "")
        known = (place or None, counter, place, self.trainers_step, nearby)
        return next((step for step in known if step is not None), self.own_step)

    def _take_counters(self, numbers: dict[str, float], axes: Axes) -> dict[str, int]:
        """Takes out what is a step and no metric."""
        counters, axis_names = {}, axes.names
        for name, number in list(numbers.items()):
            plain, step = _undotted(name), step_of(number)
            is_axis = plain in axis_names and not name.startswith(_OF_THE_CLUSTER)
            if is_axis := is_axis and self.places.get(plain, 0) is not None:
                self.places[plain] = step
                self.last_place = step or self.last_place
            if is_counter := step is not None and name.rpartition("/")[2] == _TRAINERS_STEP:
                counters[name.removesuffix(_TRAINERS_STEP)] = step
                if step != self.own_step or self.trainers_step is not None:
                    self.trainers_step = step
            if step is not None and (is_axis or is_counter):
                del numbers[name]
        return counters


def object_in(text: str) -> dict[str, Any] | None:
    """None for anything but a JSON object, and for one that would take a hundred times its size in memory."""
    if len(text) > _MAX_CONTAINERS and text.count("[") + text.count("{") > _MAX_CONTAINERS:
        return None
    try:
        return value if type(value := parse_json(text)) is dict else None
    except ValueError:
        return None


def flattened(
    values: Mapping[str, Any], prefix: str = "", depth: int = MAX_NESTING
) -> Iterator[tuple[str, Any]]:
    """Nested names as `a/b`, without W&B's own. An object with a `_type`, such as an image, stays whole."""
    for key, value in values.items():
        if not prefix and (key.startswith("_") or not key):
            continue
        if type(value) is dict and "_type" not in value and depth:
            yield from flattened(value, f"{prefix}{key}/", depth - 1)
        else:
            yield clean_name(prefix + key), value


def number_in(value: object) -> float | None:
    if isinstance(value, float):
        return value
    if isinstance(value, int):
        return float(value) if value.bit_length() < 1024 else math.inf if value > 0 else -math.inf
    return _NON_FINITE.get(value) if isinstance(value, str) else None


def _bins_in(value: Mapping[str, Any], name: str, step: int, time: float | None) -> media.Bins | None:
    if value.get("_type") != "histogram":
        return None
    try:
        edges, counts = msgspec.convert((value.get("bins"), value.get("values")), tuple[list[float], ...])
    except (msgspec.ValidationError, UnicodeError):
        return None
    return media.fitted_bins(name, step, edges, counts, time)


def _undotted(name: str) -> str:
    """`define_metric` writes a nested name with dots."""
    return name.replace(".", "/")
