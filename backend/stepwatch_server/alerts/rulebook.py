"""The rules that the server runs: the built-in ones, then the rules file, then those saved by API."""

import json
import logging
import threading
from pathlib import Path
from typing import Any, NamedTuple

from stepwatch_server.detect.context import RunContext
from stepwatch_server.detect.rules import RuleError, RuleSet
from stepwatch_server.errors import Conflict, InvalidInput, NotFound
from stepwatch_server.store import rule_definitions
from stepwatch_server.store.transaction import Reader, Transaction

log = logging.getLogger(__name__)

MAX_SAVED_RULES = 200
MAX_DEFINITION_LENGTH = 100_000

# A run that no scope covers, to ask how a rule stands apart from its scoped tunings.
ANY_OTHER_RUN = RunContext(project="\0")

_EDITIONS_KEPT = 4  # a reader whose snapshot predates an edit still asks for the edition before it


class Edition(NamedTuple):
    rules: RuleSet
    saved: dict[str, dict[str, Any]]  # as they were given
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

    def trial(self, name: str, definition: dict[str, Any]) -> RuleSet:
        """The one rule, as it would be if this were saved."""
        text = json.dumps(definition)
        if len(text) > MAX_DEFINITION_LENGTH:
            raise InvalidInput(f"the definition is over the limit of {MAX_DEFINITION_LENGTH:,} characters")
        # A rule's words end up in columns that PostgreSQL would refuse them in.
        if "\\u0000" in text:
            raise InvalidInput("the definition must not contain a NUL character")
        try:
            return self.base.with_rules({name: definition}).only(name)
        except RuleError as error:
            raise InvalidInput(str(error)) from None

    def save(
        self, tx: Transaction, name: str, definition: dict[str, Any], author: str | None, now: float
    ) -> None:
        self.trial(name, definition)
        if len({*rule_definitions.listed(tx), name}) > MAX_SAVED_RULES:
            raise InvalidInput(f"the limit of {MAX_SAVED_RULES} saved rules is reached; delete one first")
        rule_definitions.save(tx, name, definition, author, now)

    def remove(self, tx: Transaction, name: str) -> None:
        """A rule that is built in or in the file goes back to how it is defined there."""
        if rule_definitions.remove(tx, name):
            return
        for rule in self.base.describe():
            if rule.name == name:
                origin = "is built in" if rule.origin == "builtin" else "comes from the rules file"
                raise Conflict(f"the rule {name!r} {origin}; to switch it off, save it with `enabled: false`")
        raise NotFound(f"there is no rule {name!r}")

    def _compile(self, saved: dict[str, dict[str, Any]]) -> Edition:
        rules, errors = self.base, {}
        for name, definition in saved.items():
            try:
                rules = rules.with_rules({name: definition})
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
