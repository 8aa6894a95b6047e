"""The rules that the server runs: the built-in ones, then the rules file, then those saved by API."""

import json
import logging
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stepwatch_server.detect.context import RunContext
from stepwatch_server.detect.rules import RuleError, RuleSet, scope_of
from stepwatch_server.errors import Conflict, InvalidInput, NotFound
from stepwatch_server.store import rule_definitions
from stepwatch_server.store.transaction import Reader, Transaction

log = logging.getLogger(__name__)

MAX_SAVED_RULES = 200
MAX_TUNINGS = 100  # of one rule
MAX_DEFINITION_LENGTH = 100_000

# A run that no scope covers, to ask how a rule stands apart from its scoped tunings.
ANY_OTHER_RUN = RunContext(project="\0")

_EDITIONS_KEPT = 4  # a reader whose snapshot predates an edit still asks for the edition before it


Definition = dict[str, Any]


class Edition(NamedTuple):
    rules: RuleSet
    saved: dict[str, list[Definition]]  # as they were given, the latest last
    errors: dict[str, str]  # for saved rules that are left out, such as a tuning of a rule that has gone


class RuleBook:
    def __init__(self, rules_file: Path | None) -> None:
        self.base = RuleSet.builtin() if rules_file is None else _read(rules_file)
        self._editions: dict[frozenset[str], Edition] = {}
        self._lock = threading.Lock()

    def current(self, reader: Reader) -> RuleSet:
        """The same object until a rule changes, on any replica."""
        return self.edition(reader).rules

    def edition(self, reader: Reader) -> Edition:
        revisions = rule_definitions.revisions(reader)
        with self._lock:
            if revisions not in self._editions:
                self._editions[revisions] = self._compile(rule_definitions.listed(reader))
                if len(self._editions) > _EDITIONS_KEPT:
                    del self._editions[next(iter(self._editions))]
            return self._editions[revisions]

    def trial(self, name: str, definition: Definition, saved: Sequence[Definition] = ()) -> RuleSet:
        """The one rule, as it would be if this were saved beside what is."""
        return self.base.with_rules({name: self._joined(name, definition, saved)}).only(name)

    def save(
        self, tx: Transaction, name: str, definition: Definition, author: str | None, now: float
    ) -> None:
        joined = self._joined(name, definition, rule_definitions.held(tx, name))
        if len({*rule_definitions.listed(tx), name}) > MAX_SAVED_RULES:
            raise InvalidInput(f"the limit of {MAX_SAVED_RULES} saved rules is reached; delete one first")
        if len(joined) > MAX_TUNINGS:
            raise InvalidInput(f"the limit of {MAX_TUNINGS} tunings of one rule is reached; delete one first")
        rule_definitions.save(tx, name, joined, author, now)

    def remove_tuning(self, tx: Transaction, name: str, key: str, author: str | None, now: float) -> None:
        saved = self._usable(name, rule_definitions.held(tx, name))
        if len(rest := [one for one in saved if scope_of(one).key != key]) == len(saved):
            raise NotFound(f"the rule {name!r} has no saved tuning {key!r}")
        if rest:
            rule_definitions.save(tx, name, rest, author, now)
        else:
            rule_definitions.remove(tx, name)

    def remove(self, tx: Transaction, name: str) -> None:
        """A rule that is built in or in the file goes back to how it is defined there."""
        if rule_definitions.remove(tx, name):
            return
        for rule in self.base.describe():
            if rule.name == name:
                origin = "is built in" if rule.origin == "builtin" else "comes from the rules file"
                raise Conflict(f"the rule {name!r} {origin}; to switch it off, save it with `enabled: false`")
        raise NotFound(f"there is no rule {name!r}")

    def _joined(self, name: str, definition: Definition, saved: Sequence[Definition]) -> list[Definition]:
        """A tuning takes the place of the one for the same scope. A rule of the user's takes that of all."""
        text = json.dumps(definition)
        if len(text) > MAX_DEFINITION_LENGTH:
            raise InvalidInput(f"the definition is over the limit of {MAX_DEFINITION_LENGTH:,} characters")
        # A rule's words end up in columns that PostgreSQL would refuse them in.
        if "\\u0000" in text:
            raise InvalidInput("the definition must not contain a NUL character")
        try:
            key, is_builtin = scope_of(definition).key, name in RuleSet.builtin().names
            joined = [
                one
                for one in self._usable(name, saved)
                if scope_of(one).key != key and (is_builtin or not ("when" in one or "when" in definition))
            ]
            self.base.with_rules({name: [*joined, definition]})
        except RuleError as error:
            raise InvalidInput(str(error)) from None
        return [*joined, definition]

    def _usable(self, name: str, saved: Sequence[Definition]) -> Sequence[Definition]:
        try:
            self.base.with_rules({name: list(saved)})
        except RuleError:
            return ()
        return saved

    def _compile(self, saved: dict[str, list[Definition]]) -> Edition:
        rules, errors = self.base, {}
        for name, definitions in saved.items():
            try:
                rules = rules.with_rules({name: definitions})
            except RuleError as error:
                errors[name] = str(error)
                log.warning("the saved rule %r is no longer valid and is left out: %s", name, error)
        return Edition(rules, saved, errors)


def _read(path: Path) -> RuleSet:
    try:
        return RuleSet.from_yaml(path.read_text(encoding="utf-8"), str(path))
    except OSError as error:
        raise InvalidInput(f"cannot read the rules file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"the rules file {path} is not UTF-8 text") from None
    except RuleError as error:
        raise InvalidInput(str(error)) from None
