"""A run's rule engines: one for its newest attempt, and one for each earlier attempt that may still log."""

import logging
from collections.abc import Callable, Container
from typing import NamedTuple

import msgspec

from stepwatch_server.detect.engine import Engine, RunContext
from stepwatch_server.detect.finding import Finding
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.store.points import journal

log = logging.getLogger(__name__)


class _Snapshot(msgspec.Struct):
    newest: bytes
    earlier: dict[int, bytes]
    is_outdated: bool = False


class Replayed(NamedTuple):
    engine: Engine
    rules: frozenset[str] | None  # those that it was for, unless it was for all


class Engines:
    """There is always an engine to take a batch. If need be it is a stand-in, until a replay replaces it."""

    def __init__(self, rules: RuleSet, context: RunContext) -> None:
        self.rules = rules
        self.newest = Engine(rules, context)
        self.is_outdated = False  # `newest` has not seen the run as it now stands
        self._context = context
        # Most of these never log again, so they stay snapshots until they do.
        self._earlier: dict[int, Engine | bytes] = {}
        self._stem = hash(None)  # of the snapshot that they last were

    @property
    def needs_replay(self) -> bool:
        return self.is_outdated or self.newest.saw_late_points or bool(self.newest.edited_rules)

    @property
    def rules_to_replay(self) -> frozenset[str] | None:
        """None for all of them. After an edit, the other rules' findings stand."""
        is_sound = not (self.is_outdated or self.newest.saw_late_points)
        return self.newest.edited_rules if is_sound and self.newest.edited_rules else None

    def stem_from(self, snapshot: bytes | None, context: RunContext) -> bool:
        """Whether they are this snapshot and some of the batches since."""
        return self._stem == hash(snapshot) and self._context == context

    def restore(self, snapshot: bytes) -> None:
        self._stem = hash(snapshot)
        try:
            saved = msgspec.msgpack.decode(snapshot, type=_Snapshot)
        except (msgspec.DecodeError, UnicodeDecodeError):
            self.start_over()
            return
        self._earlier, self.is_outdated = dict(saved.earlier), saved.is_outdated
        if restored := Engine.restore(saved.newest, self.rules, self._context):
            self.newest = restored
        else:
            self.start_over()

    def snapshot(self, earlier_pks: Container[int | None]) -> bytes:
        """Of the earlier attempts' engines, only those named are kept."""
        self._earlier = {pk: engine for pk, engine in self._earlier.items() if pk in earlier_pks}
        earlier = {pk: e if isinstance(e, bytes) else e.snapshot() for pk, e in self._earlier.items()}
        snapshot = msgspec.msgpack.encode(_Snapshot(self.newest.snapshot(), earlier, self.is_outdated))
        self._stem = hash(snapshot)
        return snapshot

    def start_over(self, stand_in: Engine | None = None) -> None:
        self.newest, self.is_outdated = stand_in or Engine(self.rules, self._context), True

    def adopt(self, replayed: Replayed, is_final: bool) -> None:
        if replayed.rules is None:
            self.newest, self.is_outdated = replayed.engine, not is_final
        else:
            self.newest.take_over(replayed.engine, replayed.rules)

    def hand_over(self, from_pk: int, to_pk: int) -> None:
        """Another attempt is now the newest. A new one goes on from what the last had seen."""
        self._earlier[from_pk] = self.newest.snapshot()
        if to_pk in self._earlier:
            self.newest = self.of_earlier(to_pk)
            del self._earlier[to_pk]

    def of_earlier(self, attempt_pk: int) -> Engine:
        engine = self._earlier.get(attempt_pk)
        if not isinstance(engine, Engine):
            restored = Engine.restore(engine, self.rules, self._context) if engine else None
            engine = self._earlier[attempt_pk] = restored or Engine(self.rules, self._context)
        return engine

    def update_rules(self, rules: RuleSet) -> None:
        """An edit for other runs costs this one next to nothing."""
        before, self.rules = self.rules, rules
        if rules is not before and rules.for_run(self._context) != before.for_run(self._context):
            self.update_context(self._context)

    def update_context(self, context: RunContext) -> None:
        engines = [self.newest, *map(self.of_earlier, self._earlier)]
        self._context = context
        for engine in engines:
            engine.update_context(context, self.rules)

    def feed(
        self, entry: journal.StoredBatch, newest_pk: int, pause: Callable[[], None] | None = None
    ) -> list[Finding]:
        """An engine contains a failing rule. Should it fail itself, the points still matter more."""
        is_newest = entry.attempt_pk == newest_pk
        try:
            engine = self.newest if is_newest else self.of_earlier(entry.attempt_pk)
            return engine.feed(entry.frames, entry.rank, pause)
        except Exception:
            log.exception("the rule engine failed on a batch, which is stored all the same")
            if is_newest:
                self.start_over()
            self._earlier.pop(entry.attempt_pk, None)
            return []
