import pytest

from stepwatch.wire import Row
from stepwatch_server.detect.engine import RunContext
from stepwatch_server.detect.rules import RuleError, RuleSet
from tests.detect.cases import LOSS
from tests.detect.runs import INF, NAN, judge, rows, switch, user_rule

BUILTIN = RuleSet.builtin()
X_HIGH = {"type": "threshold", "metric": "x", "above": 5}
Y_LOW = {"type": "threshold", "metric": "y", "below": 0}
X = switch(50, 1, 10, until=60)
Y = switch(55, 1, -1, until=70)


@pytest.mark.parametrize(
    ("when", "curves", "expected"),
    [
        (X_HIGH, {"x": X}, [(50, 50, 62)]),
        (X_HIGH | {"for": 10}, {"x": X}, [(50, 59, 62)]),
        (X_HIGH | {"for": 11}, {"x": X}, []),
        (X_HIGH, {"x": switch(50, 1, INF)}, [(50, 50, None)]),
        (X_HIGH, {"x": switch(50, 1, NAN)}, []),
        (X_HIGH | {"metric": "a/*/x"}, {"a/1/x": X, "a/2/x": X, "b/1/x": X}, [(50, 50, 62)] * 2),
        ({"type": "threshold", "role": "reference_kl", "above": 5}, {"train/kl": X}, [(50, 50, 62)]),
        ({"type": "change", "metric": "x", "above": 8}, {"x": X}, [(50, 50, 53)]),
        ({"type": "change", "metric": "x", "above": 9}, {"x": X}, []),
        (
            {"type": "change", "metric": "x", "over": 5, "below": -0.5, "relative": True},
            {"x": X},
            [(60, 60, 67)],
        ),
        ({"type": "ratio", "metric": "x", "window": 4, "above": 9, "for": 8}, {"x": X}, [(50, 57, 62)]),
        ({"type": "ratio", "metric": "x", "window": 4, "above": 11}, {"x": X}, []),
        (
            {"type": "zscore", "metric": "x", "window": 30, "above": 8},
            {"x": switch(50, 1.0, 2.0)},
            [(50, 50, None)],
        ),
        ({"type": "zscore", "metric": "x", "window": 30, "above": 8}, {"x": X}, []),
        ({"type": "compare", "metric": "x", "to_metric": "y", "above": 10}, {"x": X, "y": Y}, [(55, 55, 62)]),
        ({"type": "compare", "metric": "x", "to_metric": "y", "above": 10}, {"x": X}, []),
        (
            {"type": "absence", "metric": "x", "steps": 5},
            {"x": switch(50, 1, None, 60), "y": 1},
            [(49, 54, 62)],
        ),
        ({"type": "absence", "metric": "x", "steps": 20}, {"y": 1}, [(1, 21, None)]),
        ({"type": "absence", "metric": "x", "steps": 20}, {"x": switch(50, 1, None, 60), "y": 1}, []),
        ({"type": "all", "of": [X_HIGH, Y_LOW]}, {"x": X, "y": Y}, [(55, 55, 62)]),
        ({"type": "all", "of": [X_HIGH, Y_LOW], "for": 6}, {"x": X, "y": Y}, []),
        ({"type": "any", "of": [X_HIGH, Y_LOW], "for": 15}, {"x": X, "y": Y}, [(50, 64, 72)]),
    ],
)
def test_condition(when, curves, expected):
    findings = judge(rows(100, curves), rules=user_rule(when))
    assert [(found.onset_step, found.step, found.resolved_step) for found in findings] == expected


def test_a_joins_duration_counts_steps_however_many_rows_they_span():
    run = [Row(row.step, {k: v}) for row in rows(100, {"x": X, "y": Y}) for k, v in row.metrics.items()]
    (found,) = judge(run, rules=user_rule({"type": "all", "of": [X_HIGH, Y_LOW], "for": 4}))
    assert found.step == 58


def test_a_users_words_and_action_reach_the_finding_untouched():
    words = {"description": "{x} is {high}", "advice": ["Call {me}"], "causes": ["{Why}"]}
    rules = user_rule(X_HIGH | {"metric": "{x}", "for": 2}, severity="critical", action="stop", **words)
    (found,) = judge(rows(100, {"{x}": X}), rules=rules)
    assert (found.title, found.advice, found.causes) == ("{x} is {high}", ("Call {me}",), ("{Why}",))
    assert found.message == "{x} is 10, above 5 for 10 samples."
    assert (found.severity, found.action, found.thresholds[0].value) == ("critical", "stop", 5)


@pytest.mark.parametrize(
    ("scope", "applies"),
    [
        ({"project": "rl"}, True),
        ({"project": ["a", "b"]}, False),
        ({"tag": ["big", "other"]}, True),
        ({"project": "rl", "tag": "small"}, False),
        ({"config": {"optim.lr": 0.001, "algo": "ppo"}}, True),
        ({"config": {"algo": "dqn"}}, False),
        ({"config": {"missing": None}}, False),
    ],
)
def test_scope(scope, applies):
    config = {"algo": "ppo", "optim": {"lr": "1e-3"}}
    findings = judge(rows(3, {"x": 9}), config, user_rule(X_HIGH, scope=scope), project="rl", tags=["big"])
    assert bool(findings) == applies


DIVERGING = rows(200, {"loss": switch(150, LOSS, 8.0)})


@pytest.mark.parametrize(
    ("tuning", "severities"),
    [
        ({}, ["critical"]),
        ({"enabled": False}, []),
        ({"severity": "warning"}, ["warning"]),
        ({"when": {"loss_factor": 50}}, []),
        ({"enabled": False, "scope": {"project": "here"}}, []),
        ({"enabled": False, "scope": {"project": "elsewhere"}}, ["critical"]),
    ],
)
def test_a_builtin_rule_can_be_tuned(tuning, severities):
    findings = judge(DIVERGING, rules=BUILTIN.with_rules({"divergence": tuning}), project="here")
    assert [found.severity for found in findings] == severities


def test_a_builtin_condition_can_be_used_under_another_name():
    (found,) = judge(DIVERGING, rules=user_rule({"type": "divergence", "samples": 2}, action="checkpoint"))
    assert (found.rule, found.step, found.action) == ("mine", 151, "checkpoint")


def test_api_tunings_lie_on_top_of_the_file():
    from_file = RuleSet.from_yaml("rules:\n  divergence: {when: {q_factor: 2e1}}\nroles: {objective: loss}")
    rules = from_file.with_rules({"divergence": {"when": {"samples": 3}}})
    condition = rules.rule_for("divergence", RunContext()).when
    assert (condition.q_factor, condition.samples, rules.role_overrides) == (20, 3, {"objective": "loss"})
    assert len({BUILTIN.fingerprint, from_file.fingerprint, rules.fingerprint}) == 3
    assert BUILTIN.rule_for("divergence", RunContext()).when.samples == 6


def test_a_listed_definition_is_valid_input_and_means_the_same():
    rules = BUILTIN.with_rules({"mine": {"when": {"type": "all", "of": [X_HIGH]}, "scope": {"tag": "a"}}})
    again = BUILTIN.with_rules({rule.name: rule.definition for rule in rules.describe()})
    assert again.for_run(RunContext(tags=["a"])) == rules.for_run(RunContext(tags=["a"]))


def test_an_empty_file_is_the_builtin_rules():
    assert RuleSet.from_yaml("# nothing yet\n").fingerprint == BUILTIN.fingerprint


RULE = "rules:\n  mine:\n    when:\n      type: threshold\n      metric: x\n"


@pytest.mark.parametrize(
    ("text", "line", "field", "words"),
    [
        (RULE + "      abov: 3", 6, "rules.mine.when.abov", "did you mean 'above'"),
        (RULE + "      above: high", 6, "rules.mine.when.above", "expected `float`, got `str`"),
        (RULE + "      above: .nan", 6, "rules.mine.when.above", "expected `float`"),
        (RULE + "      above: 1\n      for: 0", 7, "rules.mine.when.for", ">= 1"),
        (RULE, 3, "rules.mine.when", "give `above`, `below` or both"),
        (RULE + "      above: 1\n    severity: loud", 7, "rules.mine.severity", "critical, info, warning"),
        (RULE + "      above: 1\n    action: stop", 7, "rules.mine.action", "severity: critical"),
        (RULE + "      metric: y", 6, "", "'metric' is given twice"),
        (RULE.replace("threshold", "treshold"), 4, "rules.mine.when.type", "use threshold"),
        (RULE.replace("metric: x", "role: kl"), 5, "rules.mine.when.role", "no role called 'kl'"),
        (
            "rules:\n  a:\n    when:\n      type: any\n      of:\n        - {type: absence, metric: x}",
            6,
            "rules.a.when.of[0].steps",
            "is required",
        ),
        ("rules:\n  divergance: {enabled: false}", 2, "rules.divergance.when", "did you mean 'divergence'"),
        ("rules:\n  divergence:\n    when: {q_factor: 1}", 3, "rules.divergence.when.q_factor", "> 1"),
        ("rules:\n  divergence:\n    when: {type: absence}", 3, "rules.divergence.when.type", "built in"),
        ("rules:\n  mine: {when: {type: lost}}", 2, "rules.mine.when.type", "own name"),
        ("rules:\n  no spaces: {}", 2, "rules.no spaces", "name"),
        ("rules:\n  - name: mine", 1, "rules", "expected `mapping`"),
        ("\nrule: {}", 2, "rule", "did you mean 'rules'"),
        ("roles:\n  a: loss\n  b: los", 3, "roles.b", "did you mean 'loss'"),
        ("rules:\n  a: [\n", 3, "", "not valid YAML"),
        ("rules: !!python/object:os.system x", 1, "", "not valid YAML"),
        ("rules: &loop {a: *loop}", 1, "", "too deeply nested"),
    ],
)
def test_errors_name_the_line_and_the_field(text, line, field, words):
    with pytest.raises(RuleError) as caught:
        RuleSet.from_yaml(text, "rules.yaml")
    assert (caught.value.line, caught.value.field) == (line, field)
    assert str(caught.value).startswith(f"rules.yaml, line {line}: {field}")
    assert words in str(caught.value)


def test_errors_in_plain_data_name_the_field():
    with pytest.raises(RuleError, match=r"^when\.window: expected `int` <= 1000"):
        user_rule({"type": "ratio", "metric": "x", "above": 2, "window": 10**6})
