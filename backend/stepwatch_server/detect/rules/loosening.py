"""Variants of a rule that each differ in one setting, so that one replay can show which would be quiet."""

from collections.abc import Iterator
from math import isfinite
from typing import NamedTuple

import msgspec

from stepwatch_server.detect.rules.files import RuleError
from stepwatch_server.detect.rules.ruleset import Rule, RuleSet

_FACTORS = (1.25, 1.5, 2, 3, 5, 10, 30, 100)


class Loosening(NamedTuple):
    setting: str
    before: float
    after: float


def variants(rules: RuleSet, rule: Rule) -> tuple[RuleSet, dict[str, Loosening]]:
    """`rules` with the variants added, and by their names what each changes, the least change first."""
    definition = msgspec.to_builtins(msgspec.structs.replace(rule, scope=None, action=None))
    changes: dict[str, Loosening] = {}
    for change in dict.fromkeys(_changes(definition["when"])):
        name, when = f"variant.{len(changes)}", definition["when"] | {change.setting: change.after}
        try:
            rules = rules.with_rules({name: definition | {"when": when}})
        except RuleError:
            continue  # beyond the setting's range
        changes[name] = change
    return rules, changes


def _changes(settings: dict[str, object]) -> Iterator[Loosening]:
    """Both ways, since which one is the quieter depends on the setting."""
    for factor in _FACTORS:
        for setting, value in settings.items():
            if isinstance(value, bool) or not isinstance(value, int | float) or not isfinite(value):
                continue
            for scaled in (value * factor, value / factor):
                after = round(scaled) if isinstance(value, int) else float(f"{scaled:.2g}")
                if after != value:
                    yield Loosening(setting, value, after)
