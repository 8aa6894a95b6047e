"""Rules, and the set of them that a server or a check runs. docs/rules.md gives the format."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from stepwatch_server.detect.condition import Detector
from stepwatch_server.detect.context import RunContext, as_number
from stepwatch_server.detect.finding import Severity
from stepwatch_server.detect.roles import ROLES, UNBOUND
from stepwatch_server.detect.rules.catalog import BUILTIN_RULES, BuiltinCondition
from stepwatch_server.detect.rules.comparisons import UserCondition
from stepwatch_server.detect.rules.files import Path, RuleError, convert, read_yaml, suggestion

__all__ = ["Rule", "RuleError", "RuleInfo", "RuleSet"]

Origin = Literal["builtin", "file", "api"]
Text = Annotated[str, msgspec.Meta(max_length=2000)]

_RULE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


class Scope(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The runs that a definition is for. All parts must match; of a list, any one entry."""

    project: str | tuple[str, ...] = ()
    tag: str | tuple[str, ...] = ()
    config: dict[str, str | float | bool | None] = {}

    def covers(self, context: RunContext) -> bool:
        projects = {self.project} if isinstance(self.project, str) else set(self.project)
        tags = {self.tag} if isinstance(self.tag, str) else set(self.tag)
        config = dict(context.entries()) if self.config else {}
        return (
            (not projects or context.project in projects)
            and (not tags or not tags.isdisjoint(context.tags))
            and all(key in config and _same(config[key], wanted) for key, wanted in self.config.items())
        )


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


class RuleInfo(msgspec.Struct, frozen=True):
    """A rule as it is listed."""

    name: str
    origin: Origin  # of its latest definition
    builtin: bool
    description: str
    enabled: bool
    definition: dict[str, Any]  # complete, and valid as input


class _Layer(NamedTuple):
    """One definition of a rule. A built-in rule has its default and any tunings of it."""

    origin: Origin
    definition: dict[str, Any]
    scope: Scope | None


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
        return RuleSet({name: (_Layer("builtin", rule, None),) for name, rule in defaults.items()}, {})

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

    def with_rules(self, definitions: Mapping[str, Any], origin: Origin = "api") -> "RuleSet":
        """Add or replace rules by name; a built-in's name tunes it. Raises RuleError, naming the field."""
        return self._with(definitions, origin, None)

    @property
    def names(self) -> Collection[str]:
        return self._layers.keys()

    def only(self, name: str) -> "RuleSet":
        """Just this rule, as for a backtest."""
        return RuleSet({name: self._layers[name]}, self.role_overrides)

    def for_run(self, context: RunContext) -> dict[str, Rule]:
        """The rules whose scope covers a run, as tuned for it. Those switched off are included."""
        found = {name: self.rule_for(name, context) for name in self._layers}
        return {name: rule for name, rule in found.items() if rule is not None}

    def rule_for(self, name: str, context: RunContext) -> Rule | None:
        stack = self._layers.get(name, ())
        applies = tuple(layer.scope is None or layer.scope.covers(context) for layer in stack)
        if not any(applies):
            return None
        if (name, applies) not in self._resolved:
            chosen = [layer.definition for layer, applied in zip(stack, applies, strict=True) if applied]
            self._resolved[name, applies] = convert(_merged(chosen), Rule, ())
        return self._resolved[name, applies]

    def describe(self) -> list[RuleInfo]:
        listed = []
        for name, stack in self._layers.items():
            rule = convert(_merged([layer.definition for layer in stack]), Rule, ())
            definition = _without_nulls(msgspec.to_builtins(rule))
            builtin = stack[0].origin == "builtin"
            listed.append(
                RuleInfo(name, stack[-1].origin, builtin, rule.description, rule.enabled, definition)
            )
        return listed

    def _with(self, definitions: Mapping[Any, Any], origin: Origin, parent: Path | None) -> "RuleSet":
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
    name: str, stack: tuple[_Layer, ...], given: Any, origin: Origin, path: Path
) -> tuple[_Layer, ...]:
    """A rule's layers once `given` is added. It replaces a user's rule if it has a `when` of its own."""
    definition = convert(given, dict[str, Any], path)
    builtin = bool(stack) and stack[0].origin == "builtin"
    base = tuple(layer for layer in stack if layer.origin != origin)
    if not builtin and "when" in definition:
        base = ()
    if not base and "when" not in definition:
        close = suggestion(name, [name for name, _, _ in BUILTIN_RULES])
        raise RuleError((*path, "when"), f"is required, since {name!r} is not a built-in rule{close}")
    when = definition.get("when")
    if builtin and isinstance(when, dict) and when.get("type", name) != name:
        raise RuleError((*path, "when", "type"), f"{name!r} is built in: tune it, or choose another name")
    rule = convert(_merged([*(layer.definition for layer in base), definition]), Rule, path)
    if not builtin and not isinstance(rule.when, UserCondition | Detector):
        raise RuleError((*path, "when", "type"), "this rule follows the clock: tune it under its own name")
    if rule.action and (
        rule.severity or ("warning" if isinstance(rule.when, UserCondition) else "critical")
    ) != ("critical"):
        raise RuleError((*path, "action"), "is taken only on a critical alert: set `severity: critical`")
    inherited = base[0].scope if base else None
    return (*base, _Layer(origin, definition, rule.scope if "scope" in definition else inherited))


def _merged(definitions: Sequence[dict[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for definition in definitions:
        earlier, later = merged.get("when"), definition.get("when")
        merged |= definition
        if isinstance(earlier, dict) and isinstance(later, dict):
            merged["when"] = earlier | later
    return merged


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
