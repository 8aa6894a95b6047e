import json

import pytest
from click.testing import CliRunner

from stepwatch_server.cli import main
from tests.detect.cases import GRPO, LOSS
from tests.detect.runs import NAN, rows, switch

HEALTHY = rows(100, {"loss": LOSS})
OVERFLOW = rows(100, {**GRPO, "grad_norm": switch(90, 0.5, NAN)})


def lines(run):
    return "".join(json.dumps({"step": row.step, **row.metrics}) + "\n" for row in run)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_text(content if isinstance(content, str) else lines(content))
        return str(path)

    return write


def check(*arguments, **options):
    return CliRunner().invoke(main, ["check", *arguments], catch_exceptions=False, **options)


def reports(result):
    return [json.loads(line, parse_constant=pytest.fail) for line in result.stdout.splitlines()]


def test_json_is_one_strict_line_per_run(write):
    paths = write("good.jsonl", HEALTHY), write("bad.jsonl", OVERFLOW)
    result = check("--json", *paths)
    good, bad = reports(result)
    assert result.exit_code == 1
    assert (good["source"], good["alerts"]) == (paths[0], [])
    assert bad["metrics"]["grad_norm"] == {
        "count": 100,
        "first_step": 1,
        "last_step": 100,
        "last_value": "NaN",
    }
    expected = {
        "rule": "kl_overflow",
        "severity": "critical",
        "metric": "grad_norm",
        "step": 91,
        "onset_step": 90,
    }
    assert bad["alerts"][0].items() >= expected.items()


def test_a_warning_does_not_fail_the_check(write):
    result = check(write("run.jsonl", rows(20, {"clamp/fraction": 0.5})))
    assert result.exit_code == 0
    assert result.stdout.startswith("WARNING")


def test_an_unreadable_file_exits_2_and_the_others_are_still_reported(write, tmp_path):
    result = check("--json", str(tmp_path / "gone.jsonl"), write("bad.jsonl", OVERFLOW))
    assert result.exit_code == 2
    assert len(reports(result)) == 1
    assert "gone.jsonl" in result.stderr


def test_config_supplies_the_bounds(write):
    path = write("run.jsonl", rows(3, {"q_min": -375, "q_max": 375}))
    assert check(path).exit_code == 0
    result = check(path, "--config", "v_min=-2", "--config", "v_max=2")
    assert result.exit_code == 1
    assert "0.53%" in result.stdout
    assert "KEY=VALUE" in check(path, "--config", "v_min").stderr


def test_a_rules_file_adds_rules_and_roles(write):
    rules = write(
        "rules.yaml",
        "roles: {j: reward}\nrules:\n  low:\n    severity: critical\n    scope: {project: rl}\n"
        "    when: {type: threshold, role: reward, below: 0}",
    )
    path = write("run.jsonl", rows(3, {"j": -1}))
    assert check(path, "--rules", rules).exit_code == 0
    (report,) = reports(check(path, "--json", "--rules", rules, "--project", "rl"))
    assert [(alert["rule"], alert["metric"]) for alert in report["alerts"]] == [("low", "j")]


def test_a_bad_rules_file_exits_2_and_names_the_line(write):
    result = check(write("run.jsonl", HEALTHY), "--rules", write("rules.yaml", "rules:\n  a: {}"))
    assert result.exit_code == 2
    assert "line 2: rules.a.when" in result.stderr


def test_standard_input_and_a_step_key():
    text = "tick,loss\n10,1\n20,nan\n30,nan\n"
    (report,) = reports(check("-", "--json", "--format", "csv", "--step-key", "tick", input=text))
    assert [(alert["rule"], alert["step"]) for alert in report["alerts"]] == [("nonfinite", 30)]


def test_a_failure_that_was_rolled_back_is_counted_but_not_judged(write):
    run = rows(100, {"loss": switch(90, LOSS, NAN)}) + rows(150, {"loss": LOSS})[80:]
    (report,) = reports(check("--json", write("run.jsonl", run)))
    assert (report["metrics"]["loss"]["count"], report["alerts"]) == (170, [])


def test_the_report_explains_the_alert_and_says_what_was_checked(write):
    output = check(write("good.jsonl", HEALTHY), write("bad.jsonl", OVERFLOW), env={"COLUMNS": "80"}).stdout
    assert max(map(len, output.splitlines())) <= 80
    text = " ".join(output.split())
    for part in ("KL overflow broke the gradients", "began at 90, critical at 91", "Roll back", "No input"):
        assert part in text
    assert text.endswith("2 runs: 1 critical, 0 with warnings, 1 ok")


def test_names_from_a_file_stay_text(write):
    output = check(write("run.jsonl", rows(9, {"[bold]\x1b[2J/critic_loss": switch(5, 1.0, NAN)}))).stdout
    assert "[bold]\\x1b[2J/critic_loss" in output
    assert "\x1b" not in output
