"""Stage 5, rules. `catalog` lists the built-in ones, `custom` runs users' own, and `ruleset` joins them."""

from stepwatch_server.detect.rules.files import RuleError
from stepwatch_server.detect.rules.ruleset import Rule, RuleInfo, RuleSet, Scope, scope_of

__all__ = ["Rule", "RuleError", "RuleInfo", "RuleSet", "Scope", "scope_of"]
