"""What the writing thread remembers of recent runs. All of it can be read again from the database."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from stepwatch_server.detect.engine import Engine
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.ingest import replay
from stepwatch_server.store import events, runs
from stepwatch_server.store.events import Action
from stepwatch_server.store.points import catalog
from stepwatch_server.store.points.catalog import Entry, SeriesKey
from stepwatch_server.store.runs import Attempt, Run
from stepwatch_server.store.transaction import Transaction

_CAPACITY = 2000


class Request(NamedTuple):
    """Something that a person or a rule has asked of an attempt."""

    id: str
    attempt_pk: int | None
    action: Action
    by: str | None
    reason: str


@dataclass
class LiveRun:
    """Valid while `generation` is the run's."""

    generation: int
    attempts: list[Attempt]
    series: dict[SeriesKey, Entry]
    requests: list[Request]
    engine: Engine | None = None
    rules: RuleSet | None = None
    fed_batch: int = 0
    enrolled: set[tuple[int, int]] = field(default_factory=set)  # attempt and rank
    replays_paid_off: float = 0.0  # when its allowance for replays on the writing thread is whole again

    def adopt(self, engine: Engine | None, rules: RuleSet, run: Run) -> None:
        """Keep an engine that has seen every batch of `run`."""
        self.engine, self.rules, self.fed_batch = engine, rules, run.last_batch

    def current_engine(self, tx: Transaction, run: Run, rules: RuleSet) -> Engine | None:
        """An engine that has seen every stored batch. None if only a replay can give one."""
        if self.engine and self.rules is rules and self.fed_batch >= run.sealed_batch:
            # Other replicas may have taken batches since.
            replay.catch_up(tx, run, self.engine, after=self.fed_batch)
            self.fed_batch = run.last_batch
        else:
            self.adopt(replay.resume(tx, run, rules), rules, run)
        return self.engine

    def invalidate_others(self, tx: Transaction, run: Run, **values: object) -> None:
        """Make other replicas read the run again, after a change that this object already shows."""
        in_step = self.generation == run.generation
        runs.change(tx, run, generation=run.generation + 1, **values)
        if in_step:
            self.generation = run.generation


class LiveRuns:
    def __init__(self) -> None:
        self._by_pk: OrderedDict[int, LiveRun] = OrderedDict()

    def get(self, tx: Transaction, run: Run) -> LiveRun:
        """`run` must be locked."""
        tx.on_rollback(lambda: self.forget(run))
        live = self._by_pk.get(run.pk)
        if live is None or live.generation != run.generation:
            live = self._by_pk[run.pk] = _load(tx, run)
            if len(self._by_pk) > _CAPACITY:
                self._by_pk.popitem(last=False)
        self._by_pk.move_to_end(run.pk)
        return live

    def forget(self, run: Run) -> None:
        self._by_pk.pop(run.pk, None)


def _load(tx: Transaction, run: Run) -> LiveRun:
    action_of = {kind: action for action, kind in events.REQUEST_KINDS.items()}
    requests = [
        Request(event.id, event.attempt_pk, action_of[event.kind], event.author, event.text)
        for event in events.of_run(tx, run, action_of)
    ]
    series = {entry.key: entry for entry in catalog.of_run(tx, run)}
    return LiveRun(run.generation, runs.attempts_of(tx, run), series, requests)
