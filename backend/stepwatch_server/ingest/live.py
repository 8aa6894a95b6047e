"""What the writing thread remembers of recent runs. All of it can be read again from the database."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.ingest import replay
from stepwatch_server.ingest.engines import Engines
from stepwatch_server.store import events, presence, ranks, rule_states, runs
from stepwatch_server.store.events import Action
from stepwatch_server.store.points import catalog
from stepwatch_server.store.points.catalog import KnownSeries, SeriesKey
from stepwatch_server.store.ranks import Rank
from stepwatch_server.store.runs import Attempt, Run
from stepwatch_server.store.transaction import Transaction
from stepwatch_server.store.writer import Writer

_CAPACITY = 2000


class OpenRequest(NamedTuple):
    """Something that a person or a rule has asked of an attempt."""

    id: str
    attempt_pk: int | None
    action: Action
    by: str | None
    reason: str
    broken: bool  # the weights are not worth saving
    is_seen: bool


@dataclass
class LiveRun:
    """Valid while `generation` is the run's."""

    generation: int
    attempts: list[Attempt]
    ranks: defaultdict[int, dict[int, Rank]]  # by attempt: those that have sent heartbeats
    requests: list[OpenRequest]
    series: dict[SeriesKey, KnownSeries] = field(default_factory=dict)
    first_steps: dict[str, dict[int, int]] = field(default_factory=dict)  # by metric and attempt, on any rank
    lowest_rank: dict[int, int] = field(default_factory=dict)  # by attempt, of those that log
    engines: Engines | None = None
    fed_batch: int = 0
    last_series_pk: int = 0
    replays_paid_off: float = 0.0  # when its allowance for replays on the writing thread is whole again

    def note_series(self, entries: Iterable[KnownSeries]) -> None:
        for entry in entries:
            name, attempt_pk, rank = entry.key
            self.series[entry.key] = entry
            self.last_series_pk = max(self.last_series_pk, entry.pk)
            by_attempt = self.first_steps.setdefault(name, {})
            by_attempt[attempt_pk] = min(entry.first_step, by_attempt.get(attempt_pk, entry.first_step))
            self.lowest_rank[attempt_pk] = min(rank, self.lowest_rank.get(attempt_pk, rank))


@dataclass
class LockedRun:
    """A run that one transaction holds, and all that is known of it."""

    tx: Transaction
    run: Run
    live: LiveRun
    now: float
    rulebook: RuleBook
    is_crowded: bool  # many other runs wait for the writing thread

    @cached_property
    def rules(self) -> RuleSet:
        return self.rulebook.current(self.tx)

    @property
    def newest(self) -> Attempt:
        return self.live.attempts[-1]

    def requests_of(self, attempt: Attempt) -> list[OpenRequest]:
        """With those just made, so that the reply to the batch which broke a run brings its stop."""
        live = self.live
        requests = live.requests if live.generation == self.run.generation else _requests(self.tx, self.run)
        # A request made before any attempt began is meant for the first.
        return [asked for asked in requests if (asked.attempt_pk or live.attempts[0].pk) == attempt.pk]

    def engines(self) -> Engines:
        """They have seen every stored batch."""
        run, live = self.run, self.live
        is_behind = live.fed_batch < run.last_batch  # other replicas have taken batches since
        has_missed = live.fed_batch < run.sealed_batch or (
            is_behind and rule_states.load(self.tx, run, after=live.fed_batch)
        )
        if live.engines is None or has_missed:
            live.engines = replay.load(self.tx, run, self.rules)
        else:
            live.engines.update_rules(self.rules)
            if is_behind:
                replay.catch_up(self.tx, run, live.engines, after=live.fed_batch)
        live.fed_batch = run.last_batch
        return live.engines

    def save_engines(self) -> None:
        """Needed whenever feeding the journal to the last snapshot would not give them back."""
        engines = self.engines()
        rule_states.save(self.tx, self.run, engines.snapshot(presence.earlier(self.run)))
        if engines.needs_replay and not self.run.replay_due:
            runs.change(self.tx, self.run, replay_due=True)

    def change_attempt(self, attempt: Attempt, **values: object) -> None:
        runs.change_attempt(self.tx, attempt, **values)
        self.invalidate_others()

    def save_rank(self, attempt: Attempt, number: int, rank: Rank) -> None:
        ranks.save(self.tx, self.run, attempt, number, rank)
        self.live.ranks[attempt.pk][number] = rank
        self.invalidate_others()

    def invalidate_others(self, **values: object) -> None:
        """Make other replicas read the run again, after a change that `live` already shows."""
        in_step = self.live.generation == self.run.generation
        runs.change(self.tx, self.run, generation=self.run.generation + 1, **values)
        if in_step:
            self.live.generation = self.run.generation


class LiveRuns:
    def __init__(self, rulebook: RuleBook, writer: Writer) -> None:
        self._rulebook = rulebook
        self._writer = writer
        self._by_pk: OrderedDict[int, LiveRun] = OrderedDict()

    def series_count(self, run: Run) -> int | None:
        """None unless the run's latest batches came here. Any thread may ask."""
        live = self._by_pk.get(run.pk)
        return len(live.series) if live and live.fed_batch > run.sealed_batch else None

    def open(self, tx: Transaction, run: Run, now: float) -> LockedRun:
        """`run` must be locked."""
        tx.on_rollback(lambda: self.forget(run))
        live = self._by_pk.get(run.pk)
        if live is None or live.generation != run.generation:
            live = self._by_pk[run.pk] = _load(tx, run, live)
            if len(self._by_pk) > _CAPACITY:
                self._by_pk.popitem(last=False)
        self._by_pk.move_to_end(run.pk)
        return LockedRun(tx, run, live, now, self._rulebook, self._writer.is_crowded)

    def forget(self, run: Run) -> None:
        self._by_pk.pop(run.pk, None)


def _carry_over(tx: Transaction, run: Run, outdated: LiveRun, live: LiveRun) -> None:
    """What is slow to read, and still holds. A first step that has moved back since only costs a replay."""
    live.series, live.first_steps = outdated.series, outdated.first_steps
    live.lowest_rank, live.last_series_pk = outdated.lowest_rank, outdated.last_series_pk
    state = rule_states.load(tx, run)
    if outdated.engines and outdated.engines.stem_from(state and state.snapshot, replay.context_of(tx, run)):
        live.engines, live.fed_batch = outdated.engines, outdated.fed_batch


def _load(tx: Transaction, run: Run, outdated: LiveRun | None) -> LiveRun:
    live = LiveRun(run.generation, runs.attempts_of(tx, run), ranks.of_run(tx, run), _requests(tx, run))
    if outdated:
        _carry_over(tx, run, outdated, live)
    live.note_series(catalog.added_since(tx, run, live.last_series_pk))
    return live


def _requests(tx: Transaction, run: Run) -> list[OpenRequest]:
    asked = events.of_run(tx, run, events.REQUEST_KINDS.values())
    return [_request_of(event) for event in asked if not event.is_settled]


def _request_of(event: events.Event) -> OpenRequest:
    """To a trainer, a roll-back is a stop."""
    action: Action = "checkpoint" if event.kind == "checkpoint_request" else "stop"
    broken = action == "stop" and (event.is_by_rule or event.kind == "rollback_request")
    return OpenRequest(
        event.id, event.attempt_pk, action, event.author, event.text, broken, event.state == "seen"
    )
