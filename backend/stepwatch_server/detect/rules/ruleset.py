"""Rules, and the set of them that a server or a check runs. docs/rules.md gives the format."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import compress
from typing import Annotated, Any, Literal, NamedTuple, get_args

import msgspec

from stepwatch_server.detect.condition import Detector
from stepwatch_server.detect.context import RunContext, as_number
from stepwatch_server.detect.finding import Severity
from stepwatch_server.detect.roles import ROLES, UNBOUND
from stepwatch_server.detect.rules.catalog import BUILTIN_RULES, BuiltinCondition
from stepwatch_server.detect.rules.comparisons import UserCondition
from stepwatch_server.detect.rules.files import Path, RuleError, convert, read_yaml, suggestion

__all__ = ["Rule", "RuleError", "RuleInfo", "RuleSet"]

RuleSource = Literal["builtin", "file", "api"]
Text = Annotated[str, msgspec.Meta(max_length=2000)]

_RULE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


class Scope(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The runs that a definition is for. All parts must match; of a list, any one entry."""

    project: str | tuple[str, ...] = ()
    group: str | tuple[str, ...] = ()
    run: str | tuple[str, ...] = ()  # ids
    tag: str | tuple[str, ...] = ()
    config: dict[str, str | float | bool | None] = {}

    def covers(self, context: RunContext) -> bool:
        held = ([context.run], [context.group], [context.project], context.tags)
        config = dict(context.entries()) if self.config else {}
        return all(
            not wanted or any(name in wanted for name in own)
            for wanted, own in zip(self._names(), held, strict=True)
        ) and all(key in config and _same(config[key], wanted) for key, wanted in self.config.items())

    @property
    def narrowness(self) -> tuple[bool, ...]:
        """Of two tunings that cover a run, the narrower has the last word."""
        return (*map(bool, self._names()), bool(self.config))

    @property
    def key(self) -> str:
        """The same for scopes that say the same."""
        if not any(self.narrowness):
            return "all"
        encoded = msgspec.json.encode([self._names(), self.config], order="deterministic")
        return hashlib.sha256(encoded).hexdigest()[:12]

    def _names(self) -> list[list[str]]:
        parts = (self.run, self.group, self.project, self.tag)
        return [sorted({part} if isinstance(part, str) else set(part)) for part in parts]


_ALL = Scope()


def scope_of(definition: Mapping[str, Any], path: Path = ()) -> Scope:
    """Raises RuleError."""
    given = definition.get("scope")
    return _ALL if given is None else convert(given, Scope, (*path, "scope"))


class Rule(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    when: UserCondition | BuiltinCondition
    description: Text = ""
    enabled: bool = True
    severity: Severity | None = None  # None leaves it to the condition
    clear_after: Annotated[int, msgspec.Meta(ge=1, le=10**12)] | None = None  # quiet samples that resolve it
    scope: Scope | None = None
    action: Literal["stop", "checkpoint"] | None = None
    causes: tuple[Text, ...] = ()
    advice: tuple[Text, ...] = ()

    def severity_of(self, judged: Severity) -> Severity:
        """A set severity replaces the condition's own, but never turns a mere note into an alarm."""
        return judged if self.severity is None or judged == "info" else self.severity


class Tuning(msgspec.Struct, frozen=True):
    """What one definition changes in a rule, for the runs in its scope."""

    key: str  # of its scope
    origin: RuleSource
    definition: dict[str, Any]
    enabled: bool  # in its scope, where no narrower one applies


class RuleInfo(msgspec.Struct, frozen=True):
    """A rule as it is listed."""

    name: str
    origin: RuleSource  # of its latest definition
    builtin: bool
    description: str
    enabled: bool
    definition: dict[str, Any]  # complete, valid as input, and with the latest of its scoped tunings
    tunings: list[Tuning]


class _Layer(NamedTuple):
    """One definition of a rule. A built-in rule has its default and any tunings of it."""

    origin: RuleSource
    definition: dict[str, Any]
    scope: Scope


class _File(msgspec.Struct, forbid_unknown_fields=True):
    rules: dict[Any, Any] | None = None
    roles: dict[str, Any] | None = None


class RuleSet:
    """Immutable. Start from `builtin()` or `from_yaml()`, and add definitions with `with_rules()`."""

    def __init__(self, layers: Mapping[str, tuple[_Layer, ...]], role_overrides: Mapping[str, str]) -> None:
        self._layers = dict(layers)
        self._resolved: dict[tuple[str, tuple[bool, ...]], Rule] = {}
        self.role_overrides: Mapping[str, str] = dict(role_overrides)
        content = {name: [layer.definition for layer in stack] for name, stack in layers.items()}
        encoded = msgspec.json.encode([content, self.role_overrides], order="deterministic")
        self.fingerprint = hashlib.sha256(encoded).hexdigest()[:16]

    @staticmethod
    @cache
    def builtin() -> "RuleSet":
        defaults = {
            name: msgspec.to_builtins(Rule(when=when, description=text)) for name, when, text in BUILTIN_RULES
        }
        return RuleSet({name: (_Layer("builtin", rule, _ALL),) for name, rule in defaults.items()}, {})

    @staticmethod
    def from_yaml(text: str, source: str = "rules") -> "RuleSet":
        """The built-in rules with a rules file applied. Raises RuleError, naming the line and the field."""
        document = read_yaml(text, source)
        try:
            file = convert(document.content or {}, _File, ())
            roles = {
                metric: _valid_role(role, ("roles", metric)) for metric, role in (file.roles or {}).items()
            }
            rules = RuleSet.builtin()._with(file.rules or {}, "file", ("rules",))
        except RuleError as error:
            raise document.locate(error) from None
        return RuleSet(rules._layers, roles)

    def with_rules(self, definitions: Mapping[str, Any], origin: RuleSource = "api") -> "RuleSet":
        """Add or replace rules by name; a built-in's name tunes it, once or with a list of tunings.

        Raises RuleError, naming the field.
        """
        return self._with(definitions, origin, None)

    @property
    def names(self) -> Collection[str]:
        return self._layers.keys()

    def only(self, *names: str) -> "RuleSet":
        """Just those of its rules, as for a backtest."""
        return RuleSet(
            {name: own for name, own in self._layers.items() if name in names}, self.role_overrides
        )

    def for_run(self, context: RunContext) -> dict[str, Rule]:
        """The rules whose scope covers a run, as tuned for it. Those switched off are included."""
        found = {name: self.rule_for(name, context) for name in self._layers}
        return {name: rule for name, rule in found.items() if rule is not None}

    def rule_for(self, name: str, context: RunContext) -> Rule | None:
        stack = self._layers.get(name, ())
        applies = tuple(layer.scope == _ALL or layer.scope.covers(context) for layer in stack)
        if not any(applies[:1]):
            return None
        if (name, applies) not in self._resolved:
            self._resolved[name, applies] = _resolve(compress(stack, applies))
        return self._resolved[name, applies]

    def describe(self) -> list[RuleInfo]:
        listed = []
        for name, stack in self._layers.items():
            latest = {layer.origin: layer for layer in stack}.values()
            rule = _resolve(layer for layer in stack if layer in latest or layer.scope.key == "all")
            tunings = [
                Tuning(one.scope.key, one.origin, one.definition, _resolve(_covering(stack, one)).enabled)
                for one in stack[1:]
            ]
            definition = _without_nulls(msgspec.to_builtins(rule))
            builtin = stack[0].origin == "builtin"
            listed.append(
                RuleInfo(name, stack[-1].origin, builtin, rule.description, rule.enabled, definition, tunings)
            )
        return listed

    def _with(self, definitions: Mapping[Any, Any], origin: RuleSource, parent: Path | None) -> "RuleSet":
        layers = dict(self._layers)
        for name, definition in definitions.items():
            path = () if parent is None else (*parent, name)
            if not isinstance(name, str) or not _RULE_NAME.fullmatch(name):
                raise RuleError(
                    path or ("name",), "a rule's name is up to 64 letters, digits, '.', '_' and '-'"
                )
            layers[name] = _stacked(name, layers.get(name, ()), definition, origin, path)
        return RuleSet(layers, self.role_overrides)


def _stacked(
    name: str, stack: tuple[_Layer, ...], given: Any, origin: RuleSource, path: Path
) -> tuple[_Layer, ...]:
    """A rule's layers once `given` has replaced those from its origin."""
    builtin = bool(stack) and stack[0].origin == "builtin"
    base = [layer for layer in stack if layer.origin != origin]
    entries = given if isinstance(given, list) and given else [given]
    added: dict[str, tuple[_Layer, Path]] = {}
    for index, entry in enumerate(entries):
        # The API is given one at a time, so a place in the list would mean nothing to its caller.
        place = (*path, index) if entry is not given and origin == "file" else path
        definition = convert(entry, dict[str, Any], place)
        if not builtin and "when" in definition:
            if len(entries) > 1:
                raise RuleError(path, f"a list is for tunings, and {name!r} is not a built-in rule")
            base = []  # a user's rule is replaced whole
        elif not base:
            close = suggestion(name, [name for name, _, _ in BUILTIN_RULES])
            raise RuleError((*place, "when"), f"is required, since {name!r} is not a built-in rule{close}")
        layer = _Layer(origin, definition, scope_of(definition, place))
        if layer.scope.key in added:
            raise RuleError(place, "an earlier tuning has the same scope")
        added[layer.scope.key] = layer, place
    stack = (*base, *(layer for layer, _ in added.values()))
    for layer, place in sorted(added.values(), key=lambda one: one[0].scope.narrowness):
        _check(name, stack, layer, place)
    return stack


def _check(name: str, stack: tuple[_Layer, ...], layer: _Layer, path: Path) -> None:
    builtin, when = stack[0].origin == "builtin", layer.definition.get("when")
    if builtin and isinstance(when, dict) and when.get("type", name) != name:
        raise RuleError((*path, "when", "type"), f"{name!r} is built in: tune it, or choose another name")
    rule = _resolve(_covering(stack, layer), path)
    if not builtin and not isinstance(rule.when, UserCondition | Detector):
        raise RuleError((*path, "when", "type"), "this rule follows the clock: tune it under its own name")
    severity = rule.severity or ("warning" if isinstance(rule.when, UserCondition) else "critical")
    # A narrow tuning may quieten a rule whose action was set more widely.
    if rule.action and severity != "critical" and (layer.scope == _ALL or layer.definition.get("action")):
        raise RuleError((*path, "action"), "is taken only on a critical alert: set `severity: critical`")


def _covering(stack: Sequence[_Layer], layer: _Layer) -> list[_Layer]:
    """Those that apply wherever this one does."""
    return [stack[0], *(one for one in stack[1:] if one.scope.key in ("all", layer.scope.key))]


def _resolve(layers: Iterable[_Layer], path: Path = ()) -> Rule:
    """The API's lie on top of the file's, and of each the narrow on top of the wide."""
    merged: dict[str, Any] = {}
    for layer in sorted(
        layers, key=lambda one: (get_args(RuleSource).index(one.origin), one.scope.narrowness)
    ):
        earlier, later = merged.get("when"), layer.definition.get("when")
        merged |= layer.definition
        if isinstance(earlier, dict) and isinstance(later, dict):
            merged["when"] = earlier | later
    return convert(merged, Rule, path)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: item if key == "scope" else _without_nulls(item)
            for key, item in value.items()
            if item is not None
        }
    return [_without_nulls(item) for item in value] if isinstance(value, list | tuple) else value


def _valid_role(role: object, path: Path) -> str:
    if isinstance(role, str) and (role in ROLES or role == UNBOUND):
        return role
    raise RuleError(path, f"there is no role called {role!r}{suggestion(str(role), ROLES)}")


def _same(actual: object, wanted: object) -> bool:
    number = as_number(wanted)
    return actual == wanted or (number is not None and as_number(actual) == number)
