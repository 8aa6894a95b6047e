"""Runs a rule set over one run's points. Live ingest, `stepwatch check` and backtests all use this.

Rows are taken one at a time and all state is in the snapshot, so neither batching nor a restore changes
the findings.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from math import isfinite
from operator import attrgetter

import msgspec

from stepwatch.wire import Frame
from stepwatch_server.detect.condition import Detector
from stepwatch_server.detect.context import RunContext
from stepwatch_server.detect.engine.coverage import Watcher, describe_watcher
from stepwatch_server.detect.engine.monitors import BuiltinMonitor, CustomMonitor, Monitor, MonitorState
from stepwatch_server.detect.engine.stretches import Stretch, stretches_of
from stepwatch_server.detect.episodes import Episodes
from stepwatch_server.detect.finding import Finding
from stepwatch_server.detect.profile import Profile, profile_of
from stepwatch_server.detect.roles import ROLES, RoleBook
from stepwatch_server.detect.rules import Rule, RuleSet
from stepwatch_server.detect.rules.comparisons import Comparison, Lasting, OnMetric, leaves
from stepwatch_server.detect.rules.rows import RowRule
from stepwatch_server.detect.tracks.table import ColumnPlaces, TrackTable
from stepwatch_server.detect.tracks.track import Track
from stepwatch_server.detect.tracks.view import RunView

__all__ = ["Engine", "RunContext", "Watcher"]

# Raise this with any change to the state's shape or to how roles, tracks and built-in rules behave.
STATE_VERSION = 10

# No rule reads these, so they need no track.
_CHART_ONLY_ROLES = frozenset(
    {
        *("gpu_utilization", "gpu_memory", "gpu_temperature", "gpu_power", "learning_rate"),
        *("suggested_v_min", "suggested_v_max", "support_coverage", "reward_min", "reward_max"),
    }
)
_NO_SIGN_OF_HEALTH = ("nonfinite", "gpu_errors", "throughput_drop")  # their silence says little of training

_BY_SERIES = attrgetter("metric", "rank")

_StateKey = tuple[str, str | None, int | None]


class _Position(msgspec.Struct):
    """How far the run has come."""

    first_step: int = 0
    top_step: int = 0
    distinct_steps: int = 0
    saw_late_points: bool = False
    changed_after: int | None = None  # the latest expected change that the tracks began anew at

    def advance(self, step: int) -> None:
        if not self.distinct_steps:
            self.first_step = step
        elif step <= self.top_step:
            return
        self.top_step = step
        self.distinct_steps += 1

    def advance_over(self, steps: list[int]) -> None:
        """The same as `advance` for each of these steps, which are in order and not the first."""
        self.distinct_steps += len(set(steps[bisect_right(steps, self.top_step) :]))
        self.top_step = max(self.top_step, steps[-1])


class _Snapshot(msgspec.Struct):
    stamp: str
    editions: dict[str, str]
    setup: str
    names: list[str]
    ranks: list[int]
    followed: list[Track]
    side: list[Track]
    states: list[MonitorState]
    episodes: Episodes
    errors: dict[str, str]
    position: _Position
    edited: frozenset[str] = frozenset()


class Engine:
    """The rules' view of one run. Not thread-safe."""

    def __init__(self, rules: RuleSet, context: RunContext | None = None) -> None:
        self._rule_set = rules
        self._run = RunView()
        self._episodes = Episodes()
        self._position = _Position()
        self._states: dict[_StateKey, MonitorState] = {}
        self._errors: dict[str, str] = {}
        self._edited: frozenset[str] = frozenset()
        self._monitors: list[Monitor] = []
        self._by_track: dict[int, list[BuiltinMonitor]] = {}
        self._custom: list[CustomMonitor] = []
        self._waiting: list[BuiltinMonitor] = []
        self._configure(context or RunContext())
        self._wire()

    @property
    def saw_late_points(self) -> bool:
        """A watched series went backwards. Such points are only checked for being finite: replay in order."""
        return self._position.saw_late_points

    @property
    def edited_rules(self) -> frozenset[str]:
        """Those that concern this run, and have changed since it began. See `take_over`."""
        return self._edited

    @property
    def profile(self) -> Profile:
        return self._run.profile

    @property
    def can_judge(self) -> bool:
        """Whether the run has logged anything that a rule can read more from than that it is finite."""
        return self._can_judge

    def feed(
        self, frames: Iterable[Frame], rank: int = 0, pause: Callable[[], None] | None = None
    ) -> list[Finding]:
        """Take a batch. Returns the episodes that began, changed or resolved, in their latest form.

        `pause` is called between rows, for a caller that must let other work in.
        """
        for stretch in stretches_of(frames):
            self._take_stretch(stretch, rank, pause)
        if len(self._tracks.ranks) > 1:
            self._look_for_blame()
        return self._episodes.collect_changes()

    def findings(self) -> list[Finding]:
        """Every episode so far, in the order in which they fired."""
        return list(self._episodes.findings)

    def roles(self) -> dict[str, str]:
        return dict(self._tracks.book.roles)

    def followed(self) -> Collection[str]:
        return self._tracks.followed.keys()

    def watchers(self) -> list[Watcher]:
        """What each rule is doing for this run."""
        return [
            describe_watcher(name, rule, self._monitors_named(name), self._run, self._errors.get(name))
            for name, rule in self._rules.items()
        ]

    def update_context(self, context: RunContext, rules: RuleSet | None = None) -> None:
        """Apply a new config, project, tags, role overrides or rules from the next row on."""
        self._rule_set = rules or self._rule_set
        tracks, editions, setup = self._tracks, self._editions, self._setup
        self._configure(context)
        self._tracks.adopt(tracks.book.names, tracks.ranks, tracks.followed.values(), tracks.side.values())
        self._carry_on_from(editions, setup)

    def take_over(self, replayed: "Engine", rules: frozenset[str]) -> None:
        """Have these rules go on from what they made of the whole run in an engine of their own."""
        places, offset = self._episodes.replace_rules(rules, replayed._episodes)
        self._states = {key: state for key, state in self._states.items() if state.rule not in rules}
        for state in self._states.values():
            state.episode = None if state.episode is None else places[state.episode]
        for key, state in replayed._states.items():
            state.episode = None if state.episode is None else state.episode + offset
            self._states[key] = state
        self._errors = {name: text for name, text in self._errors.items() if name not in rules}
        self._errors |= replayed._errors
        self._tracks.add_longer(replayed._tracks.followed.values())
        self._edited -= rules
        self._wire()

    def needed_to_rewind(self, step: int) -> dict[str, int]:
        """For `rewound`: by metric, the step from which on it needs the samples before `step`."""
        starts = {name: track.refill_from(step) for name, track in self._tracks.followed.items()}
        return {name: start for name, start in starts.items() if start < step}

    def rewound(self, step: int, recent: Mapping[str, tuple[list[int], list[float]]]) -> "Engine":
        """An engine with the levels that this one had before a step, near enough, and with no episodes."""
        engine = Engine(self._rule_set, self._context)
        tracks = [
            one.before(step, *recent.get(name, ([], []))) for name, one in self._tracks.followed.items()
        ]
        if kept := [track for track in tracks if track.logged]:
            engine._tracks.adopt(self._tracks.book.names, (), kept, ())
            changes = [change for change in self._expected_changes if change < step - 1]
            top_step = min(self._position.top_step, step - 1)
            engine._position = _Position(
                self._position.first_step, top_step, 1, False, max(changes, default=None)
            )
            engine._wire()
        return engine

    def snapshot(self) -> bytes:
        return msgspec.msgpack.encode(
            _Snapshot(
                self._stamp,
                self._editions,
                self._setup,
                list(self._tracks.book.names),
                sorted(self._tracks.ranks),
                list(self._tracks.followed.values()),
                list(self._tracks.side.values()),
                list(self._states.values()),
                self._episodes,
                self._errors,
                self._position,
                self._edited,
            )
        )

    @classmethod
    def restore(cls, snapshot: bytes, rules: RuleSet, context: RunContext | None = None) -> "Engine | None":
        """Carry on from a snapshot, under rules that may have been edited since.

        None if it is damaged, or is from other role overrides or other code: replay instead.
        """
        engine = cls(rules, context)
        try:
            saved = msgspec.msgpack.decode(snapshot, type=_Snapshot)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        if saved.stamp != engine._stamp:
            return None
        engine._episodes, engine._errors, engine._position = saved.episodes, saved.errors, saved.position
        engine._edited = saved.edited
        engine._states = {(state.rule, state.metric, state.rank): state for state in saved.states}
        engine._tracks.adopt(saved.names, saved.ranks, saved.followed, saved.side)
        engine._carry_on_from(saved.editions, saved.setup)
        return engine

    def _configure(self, context: RunContext) -> None:
        overrides = {**self._rule_set.role_overrides, **context.roles}
        self._context = context
        self._rules, self._tags = self._rule_set.for_run(context), context.tags
        self._run.settings, self._expected_changes = context.settings(), sorted(context.expected_changes)
        self._stamp = _digest(STATE_VERSION, overrides)
        self._editions = {name: _digest(rule) for name, rule in self._rules.items()}
        self._setup = _digest(self._stamp, self._run.settings, list(self._tags))
        custom = [leaf for rule in self._rules.values() for leaf in _leaves_of(rule)]
        self._tracks = TrackTable(
            RoleBook(overrides),
            frozenset(ROLES) - _CHART_ONLY_ROLES,
            lambda metric, role: any(leaf.reads(metric, role) for leaf in custom),
        )

    def _carry_on_from(self, editions: dict[str, str], setup: str) -> None:
        """Tracks depend on the data alone, so only the rules that were edited have to think again."""
        edited = {name for name, edition in self._editions.items() if editions.get(name) != edition}
        self._errors = {name: error for name, error in self._errors.items() if name not in edited}
        self._wire()
        self._edited |= set(filter(self._is_concerned_by, edited | (editions.keys() - self._editions.keys())))
        for monitor in self._monitors:
            if monitor.state.rule in edited:
                monitor.state.is_edited, monitor.state.muted_until = True, 0
                if isinstance(monitor, BuiltinMonitor) and monitor.track.logged:
                    self._look(monitor)
        if setup != self._setup:
            for track in self._tracks.all():
                track.wake()

    def _is_concerned_by(self, name: str) -> bool:
        """Whether a rule has something to read in this run, or has had something to say of it."""
        book, rule = self._tracks.book, self._rules.get(name)
        if name in self._episodes.counts or (book.names and self._monitors_named(name)):
            return True
        own = _leaves_of(rule) if rule else []
        return any(leaf.reads(metric, book.roles.get(metric)) for leaf in own for metric in book.names)

    def _take_stretch(self, stretch: Stretch, rank: int, pause: Callable[[], None] | None) -> None:
        names, steps, rows = stretch
        row = 0
        while row < len(steps):
            if pause:
                pause()
            row_values = rows[row].tolist()
            layout = self._tracks.layout(names, rank, row_values)
            if layout.moves_step and self._begin_anew_before(steps[row]):
                continue
            if self._tracks.changed:
                self._wire()
            self._take_row(layout, steps[row], row_values)
            row += 1
            if not (self._custom or self._waiting or self._tracks.changed or self._changes_ahead()):
                calm = layout.take_calm_rows(steps, rows, row)
                if calm and layout.moves_step:
                    self._position.advance_over(steps[row : row + calm])
                row += calm

    def _changes_ahead(self) -> list[int]:
        passed = self._position.changed_after
        return [step for step in self._expected_changes if passed is None or step > passed]

    def _begin_anew_before(self, step: int) -> bool:
        """If a planned change came before this step, forget the levels from before it, and their alerts."""
        due = [change for change in self._changes_ahead() if change < step]
        if due:
            self._position.changed_after = due[-1]
            self._tracks.begin_anew()
            for monitor in self._monitors:
                if isinstance(monitor.rule.when, RowRule):
                    monitor.state.is_edited, monitor.state.muted_until = True, 0
                elif isinstance(monitor, CustomMonitor):
                    for progress in monitor.state.memory.values():
                        progress.past.clear()
        return bool(due)

    def _take_row(self, layout: ColumnPlaces, step: int, values: Sequence[float]) -> None:
        position = self._position
        if layout.moves_step:
            position.advance(step)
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
        for monitor in self._custom:
            try:
                monitor.look(step, position.first_step, position.top_step, position.distinct_steps)
            except Exception as error:
                self._disable(monitor, error)

    def _look_for_blame(self) -> None:
        """What one rank has just reported may show that another is alone in its trouble."""
        builtin = (monitor for monitor in self._monitors if isinstance(monitor, BuiltinMonitor))
        if unblamed := {id(m.track): m.track for m in builtin if m.lacks_rank or m.track.nonfinite_streak}:
            self._look_at(list(unblamed.values()))

    def _look_at(self, due: list[Track]) -> None:
        if self._waiting:
            due = list({id(one): one for one in due + [m.track for m in self._waiting]}.values())
            self._waiting = []
        for track in sorted(due, key=_BY_SERIES):
            for monitor in self._by_track.get(id(track), ()):
                state = monitor.state
                if track.stands_out or state.pending or state.notable or state.episode is not None:
                    self._look(monitor)

    def _look(self, monitor: BuiltinMonitor) -> None:
        try:
            monitor.look(name_rank=self._tracks.ranks != {0})
        except Exception as error:
            self._disable(monitor, error)
        if monitor.state.waiting:
            self._waiting.append(monitor)

    def _disable(self, monitor: Monitor, error: Exception) -> None:
        """A rule that throws is reported and sits out the rest of the run. The others carry on."""
        self._errors[monitor.state.rule] = f"{type(error).__name__}: {error}"
        self._tracks.changed = True

    def _wire(self) -> None:
        """Put every rule to work on the series that it applies to, keeping the state of those it had."""
        self._tracks.fill(self._run)
        self._tracks.changed = False
        self._run.profile = profile_of(self._tracks.book.roles, self._tags)
        former, self._states, self._monitors = self._states, {}, []
        for name, rule in self._rules.items():
            if rule.enabled and name not in self._errors:
                self._monitors += self._monitors_for(name, rule, former)
        for key, state in former.items():
            if key in self._states or state.episode is None:
                continue
            if state.rule in self._errors:
                self._states[key] = state  # nothing is known to have healed
            else:
                self._episodes.resolve(state.episode, self._position.top_step)
        self._custom = [monitor for monitor in self._monitors if isinstance(monitor, CustomMonitor)]
        builtin = [monitor for monitor in self._monitors if isinstance(monitor, BuiltinMonitor)]
        self._waiting = [monitor for monitor in builtin if monitor.state.waiting]
        self._by_track = {}
        for monitor in builtin:
            self._by_track.setdefault(id(monitor.track), []).append(monitor)
        self._can_judge = any(
            monitor.state.metric and monitor.state.rule not in _NO_SIGN_OF_HEALTH
            for monitor in self._monitors
        )

    def _monitors_named(self, name: str) -> list[Monitor]:
        return [monitor for monitor in self._monitors if monitor.state.rule == name]

    def _monitors_for(
        self, name: str, rule: Rule, former: dict[_StateKey, MonitorState]
    ) -> Iterator[Monitor]:
        def state_for(metric: str | None, rank: int | None = None) -> MonitorState:
            key = (name, metric, rank)
            self._states[key] = former.get(key) or MonitorState(name, metric, rank)
            return self._states[key]

        condition, episodes, run = rule.when, self._episodes, self._run
        followed = list(run.by_metric.values())
        if isinstance(condition, Detector):
            peers: dict[str | None, list[BuiltinMonitor]] = {}
            for track in followed + run.side * condition.every_series:
                if condition.applies_to(track.role):
                    state = state_for(track.metric, track.rank if condition.every_series else None)
                    family = peers.setdefault(condition.family_of(track.role), [])
                    family.append(BuiltinMonitor(rule, state, episodes, run, track, family))
                    yield family[-1]
        elif isinstance(condition, Comparison):
            for track in followed:
                if condition.selects(track.metric, track.role):
                    yield CustomMonitor(rule, state_for(track.metric), episodes, run, [track], track)
        elif isinstance(condition, Lasting):
            yield CustomMonitor(rule, state_for(None), episodes, run, followed, None)


def _leaves_of(rule: Rule) -> list[OnMetric]:
    return list(leaves(rule.when)) if rule.enabled and isinstance(rule.when, Lasting) else []


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(parts, order="deterministic")).hexdigest()[:16]
