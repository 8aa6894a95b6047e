"""The completions that TRL's online trainers keep for their own tables, and offer to no callback."""

import inspect
import operator
from typing import Any

from stepwatch.media import Sample

Mark = tuple[object, ...]  # a row's very objects: a model may well write the same text twice


class Completions:
    """Gives each once. TRL keeps the latest batch in one place, be it training's or an evaluation's."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._given: Mark = ()
        self._trained: Mark = ()

    def note_training(self, state: object) -> None:
        """Those kept so far are not an evaluation's."""
        if columns := _columns_of(_trainer_of(state)):
            self._trained = _mark_of(columns, -1)

    def take(self, state: object, is_evaluation: bool) -> list[Sample]:
        trainer = _trainer_of(state)
        if not self._most or not (columns := _columns_of(trainer)):
            return []
        old = (self._given, self._trained) if is_evaluation else (self._given,)
        first = size = len(columns["completion"])
        while first and not any(_is_same(_mark_of(columns, first - 1), mark) for mark in old):
            first -= 1
        self._given = _mark_of(columns, -1)
        places = range(first, size)[: self._most]
        rows = [{name: column[place] for name, column in columns.items()} for place in places]
        functions = getattr(trainer, "reward_func_names", ())
        if functions and "reward" not in columns and columns.keys() >= set(functions):
            weights = list(zip(functions, trainer.reward_weights.tolist(), strict=False))
            for row in rows:
                # NaN is a function's way to leave a sample to the others.
                terms = [row[name] * weight for name, weight in weights if row[name] == row[name]]
                row["reward"] = sum(terms) if terms else None
        return rows


def _trainer_of(state: object) -> Any:
    """Callbacks are not told their trainer, but it is what calls them."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        # Reading a frame's locals keeps them alive, so the training loop's, with its tensors, is passed over.
        if frame.f_code.co_name in ("log", "train"):
            caller = frame.f_locals.get("self")
            if getattr(caller, "state", None) is state:
                return caller
    return None


def _columns_of(trainer: object) -> dict[str, list[Any]]:
    logs = getattr(trainer, "_logs", None) or getattr(trainer, "_textual_logs", None)
    if not isinstance(logs, dict) or not logs.get("completion"):
        return {}
    texts = {"prompt": logs.get("prompt", ()), "completion": logs["completion"]}
    found = {**texts, **logs.get("rewards", {}), **logs.get("extra", {}), **texts}
    found["advantage"] = logs.get("advantages", ())
    return {name: list(column) for name, column in found.items() if len(column) == len(logs["completion"])}


def _mark_of(columns: dict[str, list[Any]], place: int) -> Mark:
    return tuple(columns[name][place] for name in ("prompt", "completion", "advantage") if name in columns)


def _is_same(one: Mark, other: Mark) -> bool:
    return len(one) == len(other) and all(map(operator.is_, one, other))
