"""How repetitive a model's samples are, and how alike. Both lie between 0 and 1, and become metrics."""

import re
from collections.abc import Sequence
from itertools import combinations, pairwise
from statistics import fmean

from stepwatch.media import Sample
from stepwatch_server.store.media.columns import output_of, prompt_of

_MOST_SAMPLES = 32
_MOST_CHARACTERS = 2000  # from the end, where a model that loops is looping
_LONGEST_PHRASE = 8  # code and maths repeat shorter ones all the time
_FEWEST_TOKENS = 3

# A word, or one other character. Scripts that are written without spaces give a token for each character.
_TOKEN = re.compile(r"[^\W_\u0e00-\u0eff\u3040-\u9fff]{1,12}|\S")


def measures_of(name: str, rows: Sequence[Sample]) -> dict[str, float]:
    """By metric name. Empty for a table in which no column is known to be a model's output."""
    chosen = rows[:: -(-len(rows) // _MOST_SAMPLES)]
    texts = [(prompt_of(row), _tokens(output)) for row in chosen if (output := output_of(row)) is not None]
    if not texts:
        return {}
    prefix = f"samples/{name[:400]}"
    measures = {f"{prefix}/repetition": fmean(repetition(tokens) for _, tokens in texts)}
    if len(texts) > 1:
        measures[f"{prefix}/similarity"] = _similarity(texts)
    return measures


def _tokens(text: str) -> list[str]:
    end = text[-_MOST_CHARACTERS:]
    return _TOKEN.findall(end.lower()) or list(end)  # nothing but white space is a loop too


def repetition(tokens: list[str]) -> float:
    """The share of phrases that have occurred before. A phrase is a quarter of the text, within bounds."""
    if len(tokens) < _FEWEST_TOKENS:
        return 0.0
    length = min(max(len(tokens) // 4, 1), _LONGEST_PHRASE)
    phrases = list(zip(*(tokens[start:] for start in range(length)), strict=False))
    return (len(phrases) - len(set(phrases))) / (len(phrases) - 1)


def _similarity(texts: list[tuple[str | None, list[str]]]) -> float:
    """The mean overlap (Jaccard) of two texts' word pairs. Answers to one prompt are meant to be alike."""
    sets = [(prompt, set(map(hash, pairwise(["", *tokens, ""])))) for prompt, tokens in texts]
    has_one_prompt = len({prompt for prompt, _ in sets}) == 1
    return fmean(
        (shared := len(one & other)) / (len(one) + len(other) - shared)
        for (prompt, one), (other_prompt, other) in combinations(sets, 2)
        if has_one_prompt or prompt != other_prompt
    )
