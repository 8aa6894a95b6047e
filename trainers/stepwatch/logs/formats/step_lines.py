"""Any console log whose lines give a step and named numbers: torchtitan, nanoGPT, a hand-written print."""

import math
from collections import OrderedDict, deque

from stepwatch.logs.formats.named_numbers import Counter, NumbersLine, parse_line
from stepwatch.logs.names import is_outcome
from stepwatch.logs.records import Records
from stepwatch.logs.sink import Sink

_MAX_HELD_LINES = 64
_MAX_SHAPES = 256
# Ranks that buffer their output print in blocks, so a line's copy may come much later.
_REMEMBERED_LINES = 2048
_SIGHTINGS_IN_DOUBT = 5  # of lines without an outcome, or whose step is a guess

_Shape = tuple[tuple[str, ...], tuple[str, ...]]


class StepLines:
    """Most output has words and numbers, so nothing counts until one kind of line has come at two steps."""

    def __init__(self, sink: Sink) -> None:
        self.is_sure = False
        self.has_outcomes = False
        self._sink = sink
        self.records = Records(sink, is_added=True)
        self._held: deque[tuple[int, NumbersLine, bool]] = deque(maxlen=_MAX_HELD_LINES)
        self._sightings: dict[_Shape, list[tuple[int, ...]]] = {}
        self._regular: set[_Shape] = set()
        self._guessed: set[tuple[str, ...]] = set()  # the names in lines whose counters had none
        self._heading: dict[str, Counter] = {}  # from a line such as "Epoch 2/10", for the lines below it
        self._has_steps = False
        self._names: set[str] = set()
        self._is_after_traceback = False
        self._recent: OrderedDict[object, None] = OrderedDict()
        self._first_ranks: dict[tuple[str, ...], str] = {}

    def read(self, text: str) -> None:
        self._is_after_traceback |= "Traceback (most recent call last)" in text
        line = parse_line(text, self._sink.options.step_key)
        has_own_step = bool(line and line.counters)
        is_guess = bool(line and self._name_counters(line))
        if line is None or not self._place(line):
            return
        is_regular = self._is_regular(line, is_guess and not line.counters["step"].total)
        if is_guess and is_regular:
            self._guessed.add(tuple(line.metrics))
            self._sink.facts.note(
                "guess", "its lines name no step, so the number that counts up is taken for it"
            )
        if self._is_after_traceback and not (is_regular or (has_own_step and not self.is_sure)):
            return  # quoted code, such as `loss = 0`
        self._is_after_traceback = False
        self.has_outcomes |= is_regular and _has_outcome(line)
        if is_regular and not self.is_sure:
            self.is_sure = True
            self._release()
        if not self.is_sure:
            self._held.append((self._sink.line, line, has_own_step))
        elif is_regular or _is_telling(line) or self._names.issuperset(line.metrics):
            self._add(line)

    def close(self) -> None:
        """A job may have died after its first line. In a folder, that is too little to go on."""
        if not self._sink.options.discovered:
            self._release()

    def _name_counters(self, line: NumbersLine) -> bool:
        """Where no step is named, the last unnamed counter is the step, and one before it the epoch."""
        if line.counters or not line.unnamed or not _has_outcome(line):
            return False
        found = zip(("step", "epoch"), reversed(line.unnamed), strict=False)
        counters = {name: counter._replace(name=name) for name, counter in reversed(list(found))}
        if self.is_sure and tuple(line.metrics) not in self._guessed:
            return False
        if self._heading and not counters["step"].total:
            return False  # more likely a rank or a process id
        line.counters = counters
        return True

    def _place(self, line: NumbersLine) -> bool:
        """Gives the line the counters of its heading. False unless it may hold metrics."""
        if not line.metrics:
            if line.counters and line.stray_words <= 1:
                self._heading = line.counters
            return False
        if line.counters:
            if "step" in line.counters and "epoch" in self._heading:
                line.counters.setdefault("epoch", self._heading["epoch"])
            else:
                self._heading = {}
            return True
        # As in "validation loss: 3.2", which belongs to the step before it.
        line.counters = self._heading
        return bool(self._heading or self.is_sure) and _has_outcome(line) and not line.stray_words

    def _is_regular(self, line: NumbersLine, is_doubtful: bool) -> bool:
        shape = _shape_of(line)
        if shape in self._regular or not line.counters:
            return shape in self._regular
        if len(self._sightings) >= _MAX_SHAPES:
            self._sightings.clear()
        seen = self._sightings.setdefault(shape, [])
        place = tuple(counter.value for counter in line.counters.values())
        is_measured = any(
            not value.is_integer() and name.count(" ") < 2 for name, value in line.metrics.items()
        )
        if not _has_outcome(line) and (self._sink.options.discovered or not is_measured) and not self.is_sure:
            return False
        if not seen or place > seen[-1]:
            seen.append(place)
        else:
            seen[-1] = place
        if len(seen) >= (2 if _has_outcome(line) and not is_doubtful else _SIGHTINGS_IN_DOUBT):
            if len(self._regular) < _MAX_SHAPES:
                self._regular.add(shape)
            return True
        return False

    def _release(self) -> None:
        now = self._sink.line
        while self._held:
            self._sink.line, line, has_own_step = self._held.popleft()
            if _shape_of(line) in self._regular or (has_own_step and _is_telling(line)):
                self._add(line)
        self._sink.line = now

    def _add(self, line: NumbersLine) -> None:
        if self._is_another_ranks(line):
            return
        counters = line.counters
        self._names.update(line.metrics)
        self._has_steps |= "step" in counters
        if len(counters) == 1:  # beside an epoch, a step's total may be the epoch's
            (only,) = counters.values()
            if only.total and (only.name == "step" or not self._has_steps):
                self._sink.facts.total_steps = only.total
        elif counters:
            self._sink.facts.total_steps = None
        fields = {**line.metrics, **{name: counter.value for name, counter in counters.items()}}
        self.records.add(fields if line.time is None else {**fields, "timestamp": line.time})

    def _is_another_ranks(self, line: NumbersLine) -> bool:
        """Every rank may print the line, with its own speed. One copy counts, and any that shows a NaN."""
        outcomes = [
            value for name, value in line.metrics.items() if is_outcome(name)
        ] or line.metrics.values()
        place = tuple(line.counters.values()) or self.records.step
        names, identity = tuple(line.metrics), (place, tuple(line.metrics), repr([*outcomes]))
        if identity in self._recent:
            return True
        is_finite = all(map(math.isfinite, outcomes))
        if line.rank and len(self._first_ranks) < _MAX_SHAPES:
            self._first_ranks.setdefault(names, line.rank)
        if is_finite and line.rank and (first := self._first_ranks.get(names, line.rank)) != line.rank:
            self._sink.note(
                "ranks", f"several ranks print; rank {first} is read, and the others' NaN and inf"
            )
            return True
        self._recent[identity] = None
        if len(self._recent) > _REMEMBERED_LINES:
            self._recent.popitem(last=False)
        return False


def _has_outcome(line: NumbersLine) -> bool:
    return any(map(is_outcome, line.metrics))


def _is_telling(line: NumbersLine) -> bool:
    """Enough to be believed the first time: it reports an outcome, and is not a sentence."""
    return _has_outcome(line) and line.stray_words <= 2


def _shape_of(line: NumbersLine) -> _Shape:
    return tuple(line.counters), tuple(line.metrics)
