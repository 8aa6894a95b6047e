import math
import random

import pytest

from stepwatch.wire import Row, frames_of
from stepwatch_server.detect.engine import RunContext
from stepwatch_server.detect.finding import SEVERITY_ORDER
from stepwatch_server.detect.liveness import LIVENESS_NAMES
from stepwatch_server.detect.rules import RuleSet
from tests.detect.cases import BOUNDS, CASES, GRPO, LEARNING, LOSS
from tests.detect.runs import NAN, at_steps, fed, judge, rows, switch


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.rule}: {case.story}")
@pytest.mark.parametrize("seed", [0, 1])
def test_case(case, seed):
    findings = [found for found in judge(case.rows(seed), case.config) if found.severity != "info"]
    severities = [found.severity for found in findings if found.rule == case.rule]
    assert max(severities, key=SEVERITY_ORDER.get, default=None) == case.worst
    for found in findings:
        assert found.causes
        assert found.advice
        assert found.onset_step <= found.fired_step <= found.step


def test_every_rule_has_a_case_that_fires_and_a_near_miss():
    on_metrics = {rule.name for rule in RuleSet.builtin().describe()} - set(LIVENESS_NAMES)
    assert {case.rule for case in CASES if case.worst} == on_metrics
    assert {case.rule for case in CASES if not case.worst} == on_metrics


def test_a_norm_that_is_never_positive_breaks_no_rule():
    engine = fed([Row(step, {"grad_norm": -2.0 if step else 0.0}) for step in range(100)])
    assert [watcher.error for watcher in engine.watchers() if watcher.error] == []


def only(findings, rule):
    (found,) = [found for found in findings if found.rule == rule]
    return found


@pytest.mark.parametrize(
    "reach",
    [375, switch(40, 1, 375), lambda step: min(375, step * 8)],
    ids=["from the start", "suddenly", "by a ramp"],
)
@pytest.mark.parametrize("split", [False, True], ids=["one row", "a row per metric"])
def test_a_narrow_support_reports_coverage_and_bounds(reach, split):
    high = reach if callable(reach) else lambda step: reach
    run = rows(60, {"q_min": lambda step: -high(step), "q_max": high})
    if split:
        run = [Row(row.step, {name: value}) for row in run for name, value in row.metrics.items()]
    found = only(judge(run, BOUNDS), "bounds_mismatch")
    assert found.severity == "critical"
    assert "0.53%" in found.message
    assert (found.evidence["suggested_v_min"], found.evidence["suggested_v_max"]) == (-600, 600)


def test_the_margin_and_cap_of_suggested_bounds_can_be_set():
    rules = RuleSet.builtin().with_rules({"bounds_mismatch": {"when": {"margin": 1, "cap": 500}}})
    found = only(judge(rows(3, {"q_min": -10, "q_max": 375}), BOUNDS, rules), "bounds_mismatch")
    assert (found.evidence["suggested_v_min"], found.evidence["suggested_v_max"]) == (-395, 500)


def test_a_mismatch_resolves_when_logged_bounds_fit():
    bounds = {"v_min": switch(50, -2, -600), "v_max": switch(50, 2, 600)}
    found = only(judge(rows(80, {"q_min": -375, "q_max": 375, **bounds})), "bounds_mismatch")
    assert 50 <= found.resolved_step <= 60


def test_a_mismatch_resolves_when_the_config_changes():
    run = rows(80, {"q_min": -375, "q_max": 375})
    engine = fed(run[:50], BOUNDS)
    engine.update_context(RunContext({"v_min": -600, "v_max": 600}))
    (found,) = engine.feed(frames_of(run[50:]))
    assert found.resolved_step == 60


def test_an_overflow_is_announced_and_then_explained():
    curves = {**GRPO, "kl/max_log_ratio": lambda step: step // 2, "grad_norm": switch(180, 0.5, NAN)}
    early, overflow = [found for found in judge(rows(200, curves)) if found.rule == "kl_overflow"]
    assert (early.severity, early.step) == ("warning", 90)
    assert (overflow.severity, overflow.step, overflow.onset_step) == ("critical", 180, 89)
    assert [signal.metric for signal in overflow.signals][:2] == ["kl/max_log_ratio", "grad_norm"]
    assert overflow.signals[0].movement == "rose"
    assert "88.7" in overflow.message


@pytest.mark.parametrize(("skipped", "severity"), [(0, "critical"), (1, "warning")])
def test_an_overflow_waits_for_the_rest_of_its_step(skipped, severity):
    curves = {
        "grad_norm": switch(50, 0.5, NAN),
        "kl": 0.02,
        "kl/max_log_ratio": switch(50, 2, 95),
        "guard/skipped": switch(50, 0, skipped),
    }
    run = [Row(row.step, {name: value}) for row in rows(50, curves) for name, value in row.metrics.items()]
    (found,) = [found for found in judge(run) if (found.rule, found.metric) == ("kl_overflow", "grad_norm")]
    assert (found.severity, found.step) == (severity, 50)


def test_spikes_that_heal_warn_once():
    found = only(judge(rows(200, {**GRPO, "kl": at_steps({100, 140, 180}, 20.0, 0.02)})), "kl_overflow")
    assert (found.severity, found.step, found.resolved_step) == ("warning", 100, 110)


def test_a_note_that_resolved_does_not_mute_a_warning():
    gradient = at_steps({100, *range(130, 170, 3)}, NAN, 1.0)
    findings = judge(rows(170, {"grad_norm": gradient, "loss_scale": 1024}))
    assert [found.severity for found in findings] == ["info", "warning"]


def test_an_alert_gives_the_onset_the_baseline_and_what_moved_first():
    curves = {"loss": switch(150, LOSS, 9), "grad_norm": switch(140, 0.5, 4.0), "learning_rate": 1e-4}
    found = only(judge(rows(200, curves)), "divergence")
    assert (found.onset_step, found.step) == (150, 155)
    assert found.evidence["baseline"] == pytest.approx(1, abs=0.1)
    assert found.message.startswith("loss rose from 0.999 to 9 between steps 150 and ")
    assert [(signal.metric, signal.step) for signal in found.signals] == [("grad_norm", 140), ("loss", 150)]


def test_a_failure_that_heals_and_returns_pages_again():
    loss = switch(300, switch(100, LOSS, 9.0, until=120), 9.0)
    first, second = judge(rows(330, {"loss": loss}))
    assert 120 < first.resolved_step < 140
    assert (second.severity, second.onset_step, second.resolved_step) == ("critical", 300, None)


def test_twin_critics_share_one_alert():
    q = switch(100, 2.0, lambda step: 1.2 ** (step - 96))
    assert (
        len([f for f in judge(rows(200, {"qf1_values": q, "qf2_values": q})) if f.severity == "critical"])
        == 1
    )


def test_a_sudden_failure_late_in_a_long_run_is_seen_at_once():
    found = only(judge(rows(50_020, {"loss": switch(50_001, LOSS, 100_000)})), "divergence")
    assert (found.onset_step, found.step) == (50_001, 50_003)


@pytest.mark.parametrize("seed", range(10))
def test_noisy_healthy_runs_page_nobody(seed):
    rng = random.Random(seed)
    curves = {
        "reward": lambda step: sum(rng.random() < LEARNING(step / 10) for _ in range(2)) / 2,
        "grad_norm": lambda step: rng.lognormvariate(0, 1.5) * (rng.random() < 0.6),
        "kl": lambda step: 1e-5 * step * rng.lognormvariate(0, 1),
        "critic_loss": lambda step: rng.lognormvariate(0, 2),
        "policy_loss": lambda step: rng.gauss(0, 1),
    }
    supervised = {"loss": lambda step: (0.05 + 2 * math.exp(-step / 100)) * rng.lognormvariate(0, 0.8)}
    findings = judge(rows(1500, curves)) + judge(rows(1500, supervised))
    assert [found.message for found in findings if found.severity == "critical"] == []


def wander(seed, level, memory):
    rng, value = random.Random(seed), 0.0
    for step in range(300):
        value = memory * value + rng.gauss(0, math.sqrt(1 - memory**2))
        yield Row(step, {"rollout/ep_rew_mean": level + value})


def test_a_reward_that_only_wanders_seldom_pages():
    runs = [wander(seed, level, 0.95) for seed in range(20) for level in (-2, 0, 2)]
    paged = [any(found.severity == "critical" for found in judge(list(run))) for run in runs]
    assert sum(paged) <= len(runs) / 10


def test_a_wandering_reward_pages_once_it_lies_still_at_the_bottom():
    rng, value, run = random.Random(1), -110.0, []
    for step in range(400):
        trend = 3 if step < 30 else -3 if 40 <= step < 70 else 0
        value += trend + rng.gauss(0, 4 if step < 70 else 0.1)
        run.append(Row(step, {"episode_reward_mean": value}))
    assert only(judge(run), "reward_collapse").severity == "critical"
