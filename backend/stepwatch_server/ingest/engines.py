"""A run's rule engines: one for its newest attempt, and one for each earlier attempt that may still log."""

import hashlib
import logging
from collections.abc import Container

import msgspec

from stepwatch_server.detect.engine import Engine, RunContext
from stepwatch_server.detect.finding import Finding
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.store.points import journal

log = logging.getLogger(__name__)


class _Snapshot(msgspec.Struct):
    rules: bytes
    newest: bytes
    earlier: dict[int, bytes]


class Engines:
    """There is always an engine to take a batch. If need be it is a blank one, until a replay replaces it."""

    def __init__(self, rules: RuleSet, context: RunContext) -> None:
        self.rules = rules
        self.newest = Engine(rules, context)
        self.is_blank = False  # `newest` has missed part of the run
        self.has_new_rules = False  # which have yet to see the run's history
        self._context = context
        # Most of these never log again, so they stay snapshots until they do.
        self._earlier: dict[int, Engine | bytes] = {}

    @property
    def needs_replay(self) -> bool:
        return self.is_blank or self.has_new_rules or self.newest.saw_late_points

    def restore(self, snapshot: bytes) -> None:
        try:
            saved = msgspec.msgpack.decode(snapshot, type=_Snapshot)
        except (msgspec.DecodeError, UnicodeDecodeError):
            self.start_over()
            return
        self._earlier = dict(saved.earlier)
        self.has_new_rules = saved.rules != self._rules_digest()
        if restored := Engine.restore(saved.newest, self.rules, self._context):
            self.newest = restored
        else:
            self.start_over()

    def snapshot(self, earlier_pks: Container[int | None]) -> bytes:
        """Of the earlier attempts' engines, only those named are kept."""
        self._earlier = {pk: engine for pk, engine in self._earlier.items() if pk in earlier_pks}
        earlier = {pk: e if isinstance(e, bytes) else e.snapshot() for pk, e in self._earlier.items()}
        return msgspec.msgpack.encode(_Snapshot(self._rules_digest(), self.newest.snapshot(), earlier))

    def start_over(self) -> None:
        self.newest, self.is_blank = Engine(self.rules, self._context), True

    def adopt(self, replayed: Engine) -> None:
        self.newest, self.is_blank, self.has_new_rules = replayed, False, False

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

    def update_context(self, context: RunContext) -> None:
        rules_before = self._rules_digest()
        engines = [self.newest, *map(self.of_earlier, self._earlier)]
        self._context = context
        for engine in engines:
            engine.update_context(context)
        self.has_new_rules |= self._rules_digest() != rules_before

    def feed(self, entry: journal.Entry, newest_pk: int) -> list[Finding]:
        """An engine contains a failing rule. Should it fail itself, the points still matter more."""
        is_newest = entry.attempt_pk == newest_pk
        try:
            engine = self.newest if is_newest else self.of_earlier(entry.attempt_pk)
            return engine.feed(entry.frames, entry.rank)
        except Exception:
            log.exception("the rule engine failed on a batch, which is stored all the same")
            if is_newest:
                self.start_over()
            self._earlier.pop(entry.attempt_pk, None)
            return []

    def _rules_digest(self) -> bytes:
        """Of the rules as they apply to this run, so that an edit for other runs costs this one nothing."""
        applied = msgspec.msgpack.encode(self.rules.for_run(self._context), order="deterministic")
        return hashlib.sha256(applied).digest()
