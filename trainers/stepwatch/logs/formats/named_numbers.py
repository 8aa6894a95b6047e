"""Takes a printed line apart into its counters and its named numbers, whoever printed it."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from stepwatch.logs import steps
from stepwatch.logs.names import HELD_OUT_WORD, is_held_out, is_outcome
from stepwatch.logs.values import plain_name, time_of

_MAX_LENGTH = 4096
_MAX_NAME_WORDS = 4
_STEP = "step"
_STEP_WORDS = frozenset({"iteration", "iter", "itr", "it", "i", "update", "numupdates", "batch", "batchidx"})
_EPOCH_WORDS = {
    "epoch": "epoch",
    "ep": "epoch",
    "episode": "episode",
    "round": "round",
    "generation": "generation",
}
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "G": 1e9}

# A number that stands alone, and is no part of a word, an address, a date or a time.
_VALUE = re.compile(
    r"""(?<=[\s:=\[(\#])
    (?P<number>[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?
        |[-+]?(?:nan|inf(?:inity)?)(?=ms|[^a-z]|$))
    (?:\ {0,6}(?:/|of)\ {0,8}(?P<total>\d[\d,]{0,20}(?<!,)))?
    (?P<unit>%|/s\b|[^\W\d_]{1,4}(?:/[a-z]{1,6})?(?![^\W\d])|\ (?:ms|s|secs?|seconds|min|[KMG]i?B)(?![\w/]))?
    (?![.:,/-]?\d|\w)""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_WRAPPER = re.compile(r"\b(?:tensor|array|np\.\w{1,8})\(\[?([^\s,()\[\]]{1,40})\]?(?:,[^()]{0,80})?\)", re.I)
_BETWEEN_NAME_AND_VALUE = " \t:=[(#"
_BEFORE_NAME = re.compile(r"[|,;:=\t\[\](){}<>*'\"!]|\s[-/]+\s|^[-.]+\s|\.\s|\s\s|[^\w\s/@.%+-]")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?")
_RANK = re.compile(r"(?<![a-z_])(?:rank|gpu)[ :=_]{0,2}(\d{1,5})\b|^ {0,4}(\d{1,5}): (?=\D)", re.IGNORECASE)
_PROGRESS_BAR = re.compile(r"\d+/[\d?]+ \[[\d:]+<[^\]]{0,1000}\]")
_KERAS_BAR = re.compile(r" {0,8}(\d+)/(\d+) (?:\[[=>.]+\]|\N{BOX DRAWINGS HEAVY HORIZONTAL}+|-) ")
_VALUE_AT_STEP = re.compile(
    r" (?:at|after|for|@) (step|iter|iteration|epoch|episode) (\d{1,18})(?= ?[:=] ?-?\w)", re.I
)
_ERROR_OR_CODE = re.compile(r"[a-z](?:Error|Exception|Warning): [^\d\s]|:\d?\d?,?\.\d\d?[efg%]\}")
_RETELLING = re.compile(r"(?<![a-z])(sav(ed?|ing)|checkpoint|resum|load|restor|best|stopping)", re.IGNORECASE)
_LOG_LEVEL = re.compile(r"|.*\b(?:INFO|DEBUG)")
_NOT_A_COUNTER = re.compile(r"(?i)(?<![a-z])(per|max|warmup|every|each|save|log|eval|start|lr)[ _-]$")


class Counter(NamedTuple):
    name: str  # "step" for whatever counts updates
    value: int
    total: int | None


@dataclass
class NumbersLine:
    counters: dict[str, Counter] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    unnamed: list[Counter] = field(default_factory=list)  # as in "[2, 100] loss" and "100 | loss"
    time: float | None = None
    rank: str | None = None
    stray_words: int = 0  # words that name no number


def parse_line(text: str, step_key: str | None = None) -> NumbersLine | None:
    """None for an error, source code, and a line that recalls an earlier step. A bar's values are stale."""
    if len(text) > _MAX_LENGTH or _ERROR_OR_CODE.search(text):
        return None
    line, text = (
        NumbersLine(),
        unicodedata.normalize("NFC", text),
    )  # an accent that stands apart would end a name
    if "<" in text:
        text = _PROGRESS_BAR.split(text)[-1]  # a print may follow a bar on its line
    if bar := _KERAS_BAR.match(text):
        if bar[1] != bar[2]:
            return None
        text = text[bar.end() :]
    if stamp := _TIME.search(text, 0, 120):
        line.time, text = time_of(stamp[0]), f"{text[: stamp.start()]}|{text[stamp.end() :]}"
    if rank := _RANK.search(text, 0, 80):
        line.rank, text = rank[1] or rank[2], f"{text[: rank.start()]}|{text[rank.end() :]}"
    if "(" in text:
        text = _WRAPPER.sub(r"\1", text)
    if at := _VALUE_AT_STEP.search(text):
        text = f"{text[: at.start()]}{text[at.end() :]} | {at[1]} {at[2]}"
    return _Scan(line, step_key).through(f" {text}")


class _Scan:
    def __init__(self, line: NumbersLine, step_key: str | None) -> None:
        self._line = line
        self._step_key = step_key
        self._section = ""  # "val" after "Val:", which holds for every name
        self._phase = ""  # "val" after "val loss", which holds for outcomes only
        self._step_name = ""
        self._follows_epoch = False

    def through(self, text: str) -> NumbersLine | None:
        end = 0
        for value in _VALUE.finditer(text):
            gap, end = text[end : value.start()], value.end()
            label = _label_of(gap[-200:], self._step_key)
            if label.is_retelling and not self._line.metrics:
                return None
            if self._is_unnamed_counter(gap, label, value):
                self._take_unnamed(value)
            else:
                self._take(label, value)
        self._line.stray_words += len(re.findall(r"[^\W\d]{3,}", text[end:]))
        return self._line

    def _is_unnamed_counter(self, gap: str, label: "_Label", value: re.Match[str]) -> bool:
        if self._follows_epoch or value["unit"] or not re.fullmatch(r"\d{1,18}", value["number"]):
            return False
        if label.section or self._section or not _LOG_LEVEL.fullmatch(label.name):
            return False  # an evaluation counts its own batches
        if gap.rstrip().endswith("[") or (gap.strip() == "," and self._line.unnamed):
            return bool(value["total"]) or not self._line.metrics
        is_first = not value.string[: value.start()].strip()
        return is_first and value.string[value.end() :].lstrip().startswith("|")

    def _take_unnamed(self, value: re.Match[str]) -> None:
        line = self._line
        if list(line.metrics) == ["Train"] and line.metrics["Train"].is_integer():  # "Train: 3 [100/1251]"
            line.unnamed.append(Counter("", int(line.metrics.pop("Train")), None))
        total = int(value["total"].replace(",", "")) if value["total"] else None
        line.unnamed.append(Counter("", int(value["number"]), total))

    def _take(self, label: "_Label", value: re.Match[str]) -> None:
        line, name = self._line, label.name
        digits = value["number"].replace(",", "")
        number = float(digits) * _MULTIPLES.get(value["unit"], 1)
        line.stray_words += label.stray_words
        if label.section is not None:
            self._section = label.section
        if value["total"] and HELD_OUT_WORD.fullmatch(name):  # as in "Test: [10/196]"
            self._section = _phase_in(name) or ""
        if label.phase is not None:
            self._phase = label.phase
        # As in "Epoch: [3][100/5000]".
        counter = _STEP if self._follows_epoch and not name and value["total"] else label.counter
        self._follows_epoch = counter == "epoch"
        if counter and number.is_integer() and value["unit"] != "%":
            total = int(value["total"].replace(",", "")) if value["total"] else None
            whole = int(digits) if digits.isdigit() and len(digits) < 20 and number > 2**53 else int(number)
            self._count(Counter(counter, whole, total), name)
        elif name and not value["total"] and not name.endswith(".py"):  # which has a line's number
            prefix = self._section or (self._phase if is_outcome(name) else "")
            name = (
                counter
                if counter in _EPOCH_WORDS
                else f"{prefix}/{name}"
                if prefix and not is_held_out(name)
                else name
            )
            line.metrics.setdefault(name, number)

    def _count(self, counter: Counter, name: str) -> None:
        """Of "iter 40 step 10", the better-known name is the step."""
        if counter.name not in self._line.counters or steps.rank_of(name) < steps.rank_of(self._step_name):
            self._line.counters[counter.name] = counter
            self._step_name = name if counter.name == _STEP else self._step_name


class _Label(NamedTuple):
    """The text before a number."""

    name: str
    counter: str | None
    section: str | None  # "" for training, None if it does not say
    phase: str | None
    stray_words: int
    is_retelling: bool


@lru_cache(maxsize=4096)
def _label_of(text: str, step_key: str | None) -> _Label:
    *before, last = _BEFORE_NAME.split(text.rstrip(_BETWEEN_NAME_AND_VALUE))
    words = last.strip(" -./").split()
    counter, length = _counter_in(words, step_key)
    if counter is None:
        is_name = 0 < len(words) <= _MAX_NAME_WORDS and any(map(str.isalpha, words[-1]))
        length = len(words) if is_name else 0
    cut = len(words) - length
    name, prose = " ".join(words[cut:]), " ".join([*before[-2:], *words[:cut]])
    return _Label(
        name=name,
        counter=counter,
        section=_phase_in(prose),
        phase=_phase_in(words[0]) if len(words) > 1 else None,
        stray_words=len(re.findall(r"[^\W\d]{3,}", " ".join(words[:cut]))),
        is_retelling=bool(_RETELLING.search(" ".join([*before[-1:], *words] if counter else words[:1]))),
    )


def _counter_in(words: list[str], step_key: str | None) -> tuple[str | None, int]:
    """What the last words count, and how many of them it takes."""
    for length in (2, 1):
        name = " ".join(words[-length:])
        plain = plain_name(name)
        if len(words) < length or _NOT_A_COUNTER.search(" ".join([*words[:-length], ""])):
            continue
        if step_key is not None and plain == plain_name(step_key):
            return step_key, length
        if plain in _EPOCH_WORDS:
            return _EPOCH_WORDS[plain], length
        if plain in _STEP_WORDS or steps.is_sure_step_name(name):
            return _STEP, length
        if steps.is_step_name(name):
            return name, length
    return None, 0


def _phase_in(text: str) -> str | None:
    words = [word.lower() for word in text.split()]
    if held_out := next(filter(HELD_OUT_WORD.fullmatch, words), None):
        return "val" if held_out.startswith("val") else held_out
    return "" if "train" in words or "training" in words else None
