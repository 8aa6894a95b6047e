import re
from pathlib import Path

import pytest

from stepwatch_server.detect.roles import ROLES
from stepwatch_server.detect.rules import RuleSet

DOCS = Path(__file__).parents[2] / "docs"
RULES_PAGE = (DOCS / "rules.md").read_text(encoding="utf-8")
LIVENESS_PAGE = (DOCS / "liveness.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("rule", RuleSet.builtin().describe(), ids=lambda rule: rule.name)
def test_a_rule_is_listed_with_its_defaults(rule):
    entry = re.search(
        rf"(?ms)^### `{rule.name}`.*?^###|^\| `{rule.name}` [^\n]*", RULES_PAGE + LIVENESS_PAGE
    )[0]
    for setting, default in rule.definition["when"].items():
        assert setting == "type" or f"`{setting}: {default:g}`" in entry


def test_the_example_file_loads():
    (example,) = re.findall(r"(?s)```yaml\n(.*?)```", RULES_PAGE)
    assert "runaway_length" in [rule.name for rule in RuleSet.from_yaml(example).describe()]


def test_every_role_is_listed():
    page = (DOCS / "roles.md").read_text(encoding="utf-8")
    assert [role for role in ROLES if f"`{role}`" not in page] == []
