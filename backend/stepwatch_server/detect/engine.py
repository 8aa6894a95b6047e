"""Runs a rule set over one run's points. Live ingest, `stepwatch check` and backtests all use this.

Rows are taken one at a time and all state is in the snapshot, so neither batching nor a restore changes
the findings.
"""

import hashlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from math import inf, isfinite
from operator import itemgetter

import msgspec

from stepwatch.wire import Frame
from stepwatch_server.detect.comparisons import Comparison, Lasting, leaves
from stepwatch_server.detect.condition import Detector, RunView
from stepwatch_server.detect.context import RunContext
from stepwatch_server.detect.episodes import Ledger, WatchState
from stepwatch_server.detect.finding import Finding
from stepwatch_server.detect.roles import ROLES, RoleBook
from stepwatch_server.detect.rules import Rule, RuleSet
from stepwatch_server.detect.series import SeriesTable
from stepwatch_server.detect.track import Track
from stepwatch_server.detect.watchers import Watcher, describe_watcher
from stepwatch_server.detect.watches import DetectorWatch, RowWatch, Watch

__all__ = ["Engine", "RunContext", "Watcher"]

# Raise this with any change to the state's shape or to how roles and built-in rules behave.
STATE_VERSION = 7

# No rule reads these, so they need no track.
_CHART_ONLY_ROLES = frozenset(
    {"gpu_utilization", "gpu_memory", "gpu_temperature", "gpu_power", "suggested_v_min", "suggested_v_max"}
)

_StateKey = tuple[str, str | None, int | None]
_PlainRow = tuple[int, tuple[str, ...], Sequence[float]]


class _Position(msgspec.Struct):
    """How far the run has come."""

    first_step: int = 0
    top_step: int = 0
    distinct_steps: int = 0
    saw_late_points: bool = False


class _Snapshot(msgspec.Struct):
    stamp: str
    setup: str
    names: list[str]
    ranks: list[int]
    followed: list[Track]
    side: list[Track]
    states: list[WatchState]
    ledger: Ledger
    errors: dict[str, str]
    position: _Position


class Engine:
    """The rules' view of one run. Not thread-safe."""

    def __init__(self, rules: RuleSet, context: RunContext | None = None) -> None:
        self._rule_set = rules
        self._run = RunView()
        self._ledger = Ledger()
        self._position = _Position()
        self._states: dict[_StateKey, WatchState] = {}
        self._errors: dict[str, str] = {}
        self._watches: list[Watch] = []
        self._by_track: dict[int, list[DetectorWatch]] = {}
        self._row_watches: list[RowWatch] = []
        self._waiting: list[DetectorWatch] = []
        self._configure(context or RunContext(), None)

    @property
    def saw_late_points(self) -> bool:
        """A watched series went backwards. Such points are only checked for being finite: replay in order."""
        return self._position.saw_late_points

    @property
    def can_judge(self) -> bool:
        """Whether the run has logged anything that a rule can read more from than that it is finite."""
        return bool(self._run.by_metric)

    def feed(self, frames: Iterable[Frame], rank: int = 0) -> list[Finding]:
        """Take a batch. Returns the episodes that began, escalated or resolved, in their latest form."""
        for step, names, values in _rows_in_order(frames):
            self._take_row(step, names, values, rank)
        if len(self._series.ranks) > 1:
            self._look_for_blame()
        return self._ledger.collect_changes()

    def findings(self) -> list[Finding]:
        """Every episode so far, in the order in which they fired."""
        return list(self._ledger.findings)

    def roles(self) -> dict[str, str]:
        return dict(self._series.book.roles)

    def watchers(self) -> list[Watcher]:
        """What each rule is doing for this run."""
        return [
            describe_watcher(
                name,
                rule,
                [watch for watch in self._watches if watch.state.rule == name],
                self._run,
                self._errors.get(name),
            )
            for name, rule in self._rules.items()
        ]

    def update_context(self, context: RunContext) -> None:
        """Apply a new config, project, tags or role overrides from the next row on."""
        setup, stamp = self._setup, self._stamp
        self._configure(context, self._series)
        if (setup, stamp) != (self._setup, self._stamp):
            self._look_again()

    def snapshot(self) -> bytes:
        return msgspec.msgpack.encode(
            _Snapshot(
                self._stamp,
                self._setup,
                list(self._series.book.names),
                sorted(self._series.ranks),
                list(self._series.followed.values()),
                list(self._series.side.values()),
                list(self._states.values()),
                self._ledger,
                self._errors,
                self._position,
            )
        )

    @classmethod
    def restore(cls, snapshot: bytes, rules: RuleSet, context: RunContext | None = None) -> "Engine | None":
        """None if the snapshot is damaged, or is from other rules, role overrides or code: replay instead."""
        engine = cls(rules, context)
        try:
            saved = msgspec.msgpack.decode(snapshot, type=_Snapshot)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        if saved.stamp != engine._stamp:
            return None
        engine._ledger, engine._errors, engine._position = saved.ledger, saved.errors, saved.position
        engine._states = {(state.rule, state.metric, state.rank): state for state in saved.states}
        engine._series.adopt(saved.names, saved.ranks, saved.followed, saved.side)
        engine._wire()
        if saved.setup != engine._setup:
            engine._look_again()
        return engine

    def _configure(self, context: RunContext, previous: SeriesTable | None) -> None:
        overrides = {**self._rule_set.role_overrides, **context.roles}
        self._rules = self._rule_set.for_run(context)
        self._run.settings = context.settings()
        self._stamp = _digest(STATE_VERSION, self._rule_set.fingerprint, overrides)
        self._setup = _digest(self._run.settings, self._rules)
        users = [
            leaf
            for rule in self._rules.values()
            if rule.enabled and isinstance(rule.when, Lasting)
            for leaf in leaves(rule.when)
        ]
        self._series = SeriesTable(
            RoleBook(overrides),
            frozenset(ROLES) - _CHART_ONLY_ROLES,
            lambda metric, role: any(leaf.reads(metric, role) for leaf in users),
        )
        if previous:
            self._series.adopt(
                previous.book.names, previous.ranks, previous.followed.values(), previous.side.values()
            )
        self._wire()

    def _look_again(self) -> None:
        for track in self._series.tracks():
            track.wake()

    def _look_for_blame(self) -> None:
        """What one rank has just reported may show that another is alone in its trouble."""
        detecting = (watch for watch in self._watches if isinstance(watch, DetectorWatch))
        if unblamed := [watch.track for watch in detecting if watch.lacks_rank]:
            self._look_at(unblamed)

    def _take_row(self, step: int, names: tuple[str, ...], values: Sequence[float], rank: int) -> None:
        layout = self._series.layout(names, rank, values)
        if self._series.changed:
            self._wire()
        position = self._position
        if step > position.top_step or not position.distinct_steps:
            if not position.distinct_steps:
                position.first_step = step
            position.top_step = step
            position.distinct_steps += 1
        due = []
        for column, track in layout.tracked:
            if step >= track.step:
                if track.add(step, values[column]):
                    due.append(track)
            else:
                position.saw_late_points = True
                if not isfinite(values[column]) and track.add(track.step, values[column]):
                    due.append(track)
        # The whole row is in before any rule looks, so the order of its columns does not matter.
        if due or self._waiting:
            self._look_at(due)
        for watch in self._row_watches:
            try:
                watch.look(step, position.first_step, position.top_step, position.distinct_steps)
            except Exception as error:
                self._disable(watch, error)

    def _look_at(self, due: list[Track]) -> None:
        tracks = {id(track): track for track in (*due, *(watch.track for watch in self._waiting))}
        name_rank = self._series.ranks != {0}
        self._waiting = [watch for watch in self._waiting if id(watch.track) not in tracks]
        for track in sorted(tracks.values(), key=lambda track: (track.metric, track.rank)):
            low, high = -inf, inf
            for watch in self._by_track.get(id(track), ()):
                try:
                    band = watch.look(name_rank)
                except Exception as error:
                    self._disable(watch, error)
                    continue
                low, high = max(low, band[0]), min(high, band[1])
                if watch.state.waiting:
                    self._waiting.append(watch)
            track.calm_low, track.calm_high = low, high

    def _disable(self, watch: Watch, error: Exception) -> None:
        """A rule that throws is reported and sits out the rest of the run. The others carry on."""
        self._errors[watch.state.rule] = f"{type(error).__name__}: {error}"
        self._series.changed = True

    def _wire(self) -> None:
        """Put every rule to work on the series that it applies to, keeping the state of those it had."""
        self._series.fill(self._run)
        self._series.changed = False
        former, self._states, self._watches = self._states, {}, []
        for name, rule in self._rules.items():
            if rule.enabled and name not in self._errors:
                self._watches += self._watches_of(name, rule, former)
        for key, state in former.items():
            if key in self._states or state.episode is None:
                continue
            if state.rule in self._errors:
                self._states[key] = state  # nothing is known to have healed
            else:
                self._ledger.resolve(state.episode, self._position.top_step)
        self._row_watches = [watch for watch in self._watches if isinstance(watch, RowWatch)]
        detecting = [watch for watch in self._watches if isinstance(watch, DetectorWatch)]
        self._waiting = [watch for watch in detecting if watch.state.waiting]
        self._by_track = {}
        for watch in detecting:
            self._by_track.setdefault(id(watch.track), []).append(watch)

    def _watches_of(self, name: str, rule: Rule, former: dict[_StateKey, WatchState]) -> Iterator[Watch]:
        def state_for(metric: str | None, rank: int | None = None) -> WatchState:
            key = (name, metric, rank)
            self._states[key] = former.get(key) or WatchState(name, metric, rank)
            return self._states[key]

        condition, ledger, run = rule.when, self._ledger, self._run
        followed = list(run.by_metric.values())
        if isinstance(condition, Detector):
            peers: dict[str | None, list[DetectorWatch]] = {}
            for track in followed + run.side * condition.every_series:
                if condition.applies_to(track.role):
                    state = state_for(track.metric, track.rank if condition.every_series else None)
                    group = peers.setdefault(condition.family_of(track.role), [])
                    group.append(DetectorWatch(rule, state, ledger, run, track, group))
                    yield group[-1]
        elif isinstance(condition, Comparison):
            for track in followed:
                if condition.selects(track.metric, track.role):
                    yield RowWatch(rule, state_for(track.metric), ledger, run, [track], track)
        elif isinstance(condition, Lasting):
            yield RowWatch(rule, state_for(None), ledger, run, followed, None)


def _rows_in_order(frames: Iterable[Frame]) -> Iterable[_PlainRow]:
    rows: list[_PlainRow] = []
    positions: list[int] = []
    for frame in frames:
        names, width = frame.names, len(frame.names)
        values = array("d", frame.values).tolist()
        positions += array("I", frame.positions) or range(len(rows), len(rows) + len(frame))
        rows += [
            (step, names, values[i * width : (i + 1) * width])
            for i, step in enumerate(array("q", frame.steps))
        ]
    return map(itemgetter(1), sorted(zip(positions, rows, strict=True), key=itemgetter(0)))


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(parts, order="deterministic")).hexdigest()[:16]
