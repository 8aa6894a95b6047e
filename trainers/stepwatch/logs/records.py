"""From records (a JSON object, a table's row) to rows: the step, the time, the run and the metrics."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from stepwatch.limits import MAX_NESTING
from stepwatch.logs import nulls, steps
from stepwatch.logs.model import LogError, NotALog
from stepwatch.logs.names import is_outcome
from stepwatch.logs.sink import Provenance, Sink, quoted
from stepwatch.logs.values import is_missing, number_of, plain_name, step_of, time_of

_SAMPLE_SIZE = 40
_TIME_KEYS = ("timestamp", "walltime", "time", "datetime", "ts", "date")
_RUN_KEYS = ("runname", "run", "runid")
_NAME_KEYS = ("metric", "metricname", "tag", "key", "variable", "name")
_VALUE_KEYS = ("value", "metricvalue")
_PHASE_KEYS = ("split", "phase", "mode", "stage")
_HELD_OUT_PHASES = frozenset({"val", "valid", "validation", "eval", "evaluation", "test", "dev"})
_NUMBER_WITH_UNIT = re.compile(r"\(?-?[\d.,]+\)?-?(?: ?[^\W\d_]{1,5})?")
_NEVER_CHARTED = re.compile("time|^eta$|ip$|id$|tag$|version|^date", re.IGNORECASE)
_PROGRESS = re.compile(r"\s*(\d{1,18})\s*/\s*(\d{1,18})\s*")


class _Record(NamedTuple):
    numbers: dict[str, float]  # integers stay exact until the step is taken out
    texts: dict[str, str]
    nulls: list[str]
    line: int


class _Keys(NamedTuple):
    """A record's numeric keys, and those of its keys that are no metrics."""

    numeric: frozenset[str]
    steps: tuple[str, ...]
    times: tuple[str, ...]
    run: str | None
    name: str | None  # with `value`: long format, one point to a record
    value: str | None
    phase: str | None
    settings: tuple[str, ...]
    is_rllib: bool


class Records:
    """Holds back the first records to choose the step key, and then passes rows straight on."""

    def __init__(self, sink: Sink, is_added: bool = False) -> None:
        self.count = 0
        self.counts_rows = False  # set by a format that is known to have no step
        self.origin_keys: Sequence[str] = ()  # set for our CSV exports: "attempt", "rank" or both
        self.twins: dict[str, str] = {}  # stand-ins for metrics named like an export's leading columns
        self.nulls: nulls.Nulls | None = None  # set for JSON from a library that may write NaN as null
        self._sink = sink
        self._is_added = is_added  # see PlacedRow
        self._sample: list[_Record] | None = []
        self.chose_early = False  # the step key was chosen from fewer records than it should be
        self._key: str | None = None
        self.step: int | None = None
        self._run = ""  # a logger may name the run on its first record only
        self._training_names: set[str] = set()
        self._numeric_names: set[str] = set()
        self._first_texts: dict[str, tuple[int, str]] = {}

    def add(self, fields: Mapping[str, Any]) -> None:
        self.count += 1
        record = _Record({}, {}, [], self._sink.line)
        self._flatten(fields, "", record, MAX_NESTING)
        if self._sample is None:
            self._emit(record)
        elif record.numbers:
            self._sample.append(record)
            if len(self._sample) == _SAMPLE_SIZE:
                self.flush()

    def flush(self) -> None:
        """Choose the step key from the records so far, and pass them on."""
        if not self._sample:
            return
        sample, self._sample = self._sample, None
        self.chose_early = len(sample) < _SAMPLE_SIZE
        self._check_origin_keys([record.numbers for record in sample])
        self._choose_key([record.numbers for record in sample], any(record.texts for record in sample))
        line = self._sink.line
        for record in sample:
            self._sink.line = record.line
            self._emit(record)
        self._sink.line = line

    def _flatten(self, fields: Mapping[str, Any], prefix: str, record: _Record, depth: int) -> None:
        numbers, texts = record.numbers, record.texts
        for key, value in fields.items():
            kind = type(value)
            if kind is float:
                numbers[prefix + key] = value
            elif kind is list and len(value) == 1 and type(value[0]) not in (dict, list):
                self._flatten({key: value[0]}, prefix, record, depth)
            elif kind is int or kind is bool:
                numbers[prefix + key] = value if value.bit_length() < 1024 else math.inf
            elif kind is str:
                if (number := number_of(value)) is not None:
                    numbers[prefix + key] = number
                elif steps.is_step_name(key) and (progress := _PROGRESS.fullmatch(value)):
                    numbers[prefix + key] = int(progress[1])
                    self._sink.facts.total_steps = int(progress[2])
                elif not is_missing(value):
                    texts[prefix + key] = value
            elif kind is dict and not prefix and key.lower() == "config":
                self._sink.facts.config.update(value)
            elif kind is dict and depth:
                self._flatten(value, f"{prefix}{key}/", record, depth - 1)
            elif value is None:
                record.nulls.append(prefix + key)

    def _check_origin_keys(self, sample: steps.Sample) -> None:
        """An export lists one attempt and rank after the other. A metric called `rank` does not."""
        origins = [self._origin_in(numbers) for numbers in sample]
        rows = [
            (origin, numbers.get("step", 0))
            for origin, numbers in zip(origins, sample, strict=True)
            if origin
        ]
        in_blocks = all(a == b or (a < b and after <= before) for (a, before), (b, after) in pairwise(rows))
        if len(rows) < len(sample) or not in_blocks:
            self.origin_keys = ()

    def _origin_in(self, numbers: Mapping[str, float]) -> Provenance | None:
        labels = {key: numbers.get(key) for key in self.origin_keys}
        return Provenance.of(labels.get("attempt", 1), labels.get("rank", 0)) if labels else None

    def _choose_key(self, sample: steps.Sample, has_text: bool) -> None:
        options, facts = self._sink.options, self._sink.facts
        if options.step_key is not None:
            self._key = steps.find_step_key(sample, options.step_key)
        elif self.origin_keys:
            self._key = "step"
        elif not self.counts_rows:
            self._key = steps.choose_step_key(sample)
        if options.discovered and len(sample) == 1 and not steps.is_sure_step_name(self._key or ""):
            raise NotALog("it has one record, which may as well be settings")
        if self._key is not None:
            facts.in_order = facts.in_order and steps.rises(sample, self._key)
        elif not self.counts_rows:
            if options.discovered and not any("loss" in n.lower() for numbers in sample for n in numbers):
                raise NotALog("it has neither a step nor a loss")
            if has_text and options.format is None and not any(map(_is_measured, sample)):
                raise NotALog("it has no step, and only text, counts and ids; if it is a log, give --format")
            facts.note("step", "found no step, so rows are numbered from 0; name one with --step-key")

    def _emit(self, record: _Record) -> None:
        numbers, texts = record.numbers, record.texts
        keys = _keys_of(tuple(numbers), tuple(texts))
        step = self._take_step(record, keys)
        if step is None:
            return
        if self.nulls:
            self._restore_nans(record, keys, self.nulls)
        time = _take_time(record, keys) if keys.times else None
        run = self._run = texts[keys.run].strip() if keys.run else self._run
        self._take_bookkeeping(record, keys, step)
        if keys.name and keys.value:
            self._add_long(step, texts[keys.name].strip(), record, keys.value, time, run)
            return
        if texts or self._first_texts:
            self._report_stray_texts(record)
        else:
            self._numeric_names.update(numbers)
        origin = self._origin_in(numbers) if self.origin_keys else None
        for label in self.origin_keys if origin else ():
            del numbers[label]
        for stand_in, name in self.twins.items():
            if stand_in in numbers and name not in numbers:
                numbers[name] = numbers.pop(stand_in)
        metrics = numbers
        if {*map(type, numbers.values())} != {float}:
            metrics = dict(zip(numbers, map(float, numbers.values()), strict=True))
        if keys.phase:
            metrics = self._set_apart(metrics, texts[keys.phase].strip().lower())
        self._sink.add(step, metrics, time, run, origin=origin, is_added=self._is_added)

    def _restore_nans(self, record: _Record, keys: _Keys, seen: nulls.Nulls) -> None:
        is_held_out = keys.phase and record.texts[keys.phase].strip().lower() in _HELD_OUT_PHASES
        if record.nulls and not is_held_out and (names := seen.nan_among(record.nulls, keys.numeric)):
            record.numbers.update(dict.fromkeys(names, math.nan))
            self._sink.note("null", nulls.NOTE.format(quoted(names[0])))
        else:
            seen.count(keys.numeric)

    def _take_step(self, record: _Record, keys: _Keys) -> int | None:
        numbers, texts = record.numbers, record.texts
        if self._key is None:
            if not numbers:
                return None
            self.step = 0 if self.step is None else self.step + 1
            return self.step
        if self._key in texts:
            self._sink.skip(f"the step is {quoted(texts[self._key])}")
            return None
        key = self._key if self._key in numbers else self._other_step_key(record, keys)
        if key is not None:
            step = step_of(value := numbers.pop(key))
            if step is not None:
                self.step = step
            elif steps.is_sure_step_name(key) or not math.isfinite(value):
                self._sink.skip(f"the step is {quoted(value)}")
            else:
                raise LogError(self._sink.located(f"{quoted(key)} is {value}, so no step; use --step-key"))
            return step
        if self.step is None:
            # Many loggers write their settings before the first step.
            self._sink.facts.config.update({**numbers, **texts})
            self._sink.note("settings", f"has no {quoted(self._key)} yet, and was read as config")
        elif numbers:
            self._sink.note("no step", f"has no {quoted(self._key)}; such rows get the step before them")
        return self.step

    def _other_step_key(self, record: _Record, keys: _Keys) -> str | None:
        """Some loggers count training and evaluation under different keys."""
        return keys.steps[0] if keys.steps and self._sink.options.step_key is None else None

    def _take_bookkeeping(self, record: _Record, keys: _Keys, step: int) -> None:
        numbers, texts = record.numbers, record.texts
        facts = self._sink.facts
        for name in keys.settings:
            facts.config[name.removeprefix("config/")] = numbers.pop(name, texts.get(name))
        if keys.is_rllib:
            numbers.pop("pid", None)
            if numbers.pop("done", False):
                facts.ended_at = step
        if self._key == "current_steps":  # LLaMA-Factory
            facts.total_steps = step_of(numbers.pop("total_steps", facts.total_steps))
        if "train_runtime" in numbers or step == facts.total_steps:
            facts.ended_at = step

    def _add_long(
        self, step: int, name: str, record: _Record, key: str, time: float | None, run: str
    ) -> None:
        if key in record.numbers:
            self._sink.add(step, {name: float(record.numbers[key])}, time, run)
        elif key in record.texts:
            self._sink.skip(f"the value is {quoted(record.texts[key])}")

    def _report_stray_texts(self, record: _Record) -> None:
        """Text is no metric, but text among numbers, or a number with a unit, may be a lost point."""
        numbers, texts, _, line = record
        self._numeric_names.update(numbers)
        for name in texts.keys() - self._first_texts.keys():
            self._first_texts[name] = (line, texts[name])
            if _NUMBER_WITH_UNIT.fullmatch(texts[name][:60].strip()) and not _NEVER_CHARTED.search(name):
                self._numeric_names.add(name)
        for name in sorted(self._first_texts.keys() & self._numeric_names):
            line, text = self._first_texts.pop(name)
            place = f"line {line}: " if line else ""
            self._sink.facts.note(name, f"{place}left out {quoted(text)} under {quoted(name)}: not a number")

    def _set_apart(self, metrics: dict[str, float], phase: str) -> dict[str, float]:
        """Keeps validation's `loss` out of training's."""
        if phase not in _HELD_OUT_PHASES:
            self._training_names.update(name for name in metrics if name != "epoch")
            return metrics
        return {f"{phase}/{n}" if n in self._training_names else n: value for n, value in metrics.items()}


def _is_measured(numbers: Mapping[str, float]) -> bool:
    return any(is_outcome(name) or step_of(value) is None for name, value in numbers.items())


def is_name_key(key: str) -> bool:
    """Whether a column of this name holds the metrics' names in long format."""
    return plain_name(key) in _NAME_KEYS


def _take_time(record: _Record, keys: _Keys) -> float | None:
    for name in keys.times:
        if (time := time_of(record.numbers.get(name, record.texts.get(name, "")))) is not None:
            record.numbers.pop(name, None)
            return time
    return None


@lru_cache(maxsize=256)
def _keys_of(numeric: tuple[str, ...], textual: tuple[str, ...]) -> _Keys:
    def among(names: tuple[str, ...], known: tuple[str, ...]) -> list[str]:
        by_plain_name = {plain_name(name): name for name in reversed(names)}
        return [by_plain_name[plain] for plain in known if plain in by_plain_name]

    def first(names: tuple[str, ...], known: tuple[str, ...]) -> str | None:
        return next(iter(among(names, known)), None)

    is_rllib = "training_iteration" in numeric
    return _Keys(
        numeric=frozenset(numeric),
        steps=tuple(filter(steps.is_sure_step_name, numeric)),
        times=tuple(among(numeric + textual, _TIME_KEYS)),
        run=first(textual, _RUN_KEYS),
        name=first(textual, _NAME_KEYS),
        value=first(numeric + textual, _VALUE_KEYS),
        phase=first(textual, _PHASE_KEYS),
        settings=tuple(name for name in numeric + textual if is_rllib and name.startswith("config/")),
        is_rllib=is_rllib,
    )
