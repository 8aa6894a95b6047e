"""Which column of a table of samples holds the prompt, what the model wrote, and the reward."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from stepwatch.media import Sample

# The last word of a column's name, the likeliest first.
_PROMPTS = ("prompt", "input", "query", "question", "instruction", "problem")
_OUTPUTS = (
    *("completion", "response", "output", "generation", "rollout", "prediction"),
    *("message", "conversation", "trajectory", "text", "content"),
)
_REWARDS = ("reward", "score", "return")
_NOT_THE_MODELS = re.compile(r"ref|reference|gold|target|expected|true|truth|prompt|input|tool|judge")
_MODEL_ROLES = ("assistant", "model", "gpt", "ai")


class SampleColumns(NamedTuple):
    prompt: str | None
    output: str | None
    reward: str | None


def of(rows: Iterable[Sample]) -> SampleColumns:
    """By name, among the columns whose values are of the right type."""
    types: dict[str, type] = {}
    for row in rows:
        types |= {name: type(value) for name, value in row.items() if value is not None}
    return _by_name(tuple(types.items()))


@lru_cache(maxsize=256)
def _by_name(types: tuple[tuple[str, type], ...]) -> SampleColumns:
    texts = [name for name, kind in types if kind in (str, list)]
    numbers = [name for name, kind in types if kind in (int, float)]
    own = [name for name in texts if not any(map(_NOT_THE_MODELS.fullmatch, _words(name)))]
    # TRL gives each reward function a column under its own name, beside the advantage.
    named = (name for word in ("reward", "advantage") for name in numbers if word in _words(name))
    reward = _best(numbers, _REWARDS) or next(named, None)
    return SampleColumns(_best(texts, _PROMPTS), _best(own, _OUTPUTS), reward)


def _best(names: list[str], endings: tuple[str, ...]) -> str | None:
    ranked = [
        (endings.index(words[-1]), len(words), place)
        for place, name in enumerate(names)
        if (words := _words(name)) and words[-1] in endings
    ]
    return names[min(ranked)[2]] if ranked else None


def _words(name: str) -> list[str]:
    return [word.removesuffix("s") for word in re.findall(r"[a-z]+", name.lower())]


def prompt_of(row: Sample) -> str | None:
    column = of([row]).prompt
    return None if column is None else text_of(row[column])


def output_of(row: Sample) -> str | None:
    """Of a conversation, the model's turns. None if there is no text, as in a list of token ids."""
    if (column := of([row]).output) is None:
        return None
    if isinstance(cell := row[column], str):
        return cell
    turns = [turn for turn in cell if isinstance(turn, dict)]
    own = [turn for turn in turns if turn.get("role", turn.get("from")) in _MODEL_ROLES]
    return text_of(own if turns else cell) or None


def text_of(cell: Any) -> str:
    """The words in a text, a chat message, or a list of either."""
    if isinstance(cell, dict):
        return text_of(cell.get("content", cell.get("text", cell.get("value"))))
    if isinstance(cell, list):
        return "\n".join(filter(None, map(text_of, cell)))
    return cell if isinstance(cell, str) else ""
