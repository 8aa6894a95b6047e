"""Whole failures as trainers log them: what pages, how soon, what leads, and what the alert says."""

import pytest

from stepwatch.wire import frames_of
from stepwatch_server.detect.finding import distance_from_cause
from tests.detect.cases import GRPO, LOSS
from tests.detect.runs import NAN, fed, judge, rows, settle, switch


def pages(findings):
    return [found for found in findings if found.severity == "critical"]


def cartpole(v_max, length):
    """CleanRL's C51. A step pays 1, and Q is what the episodes earn, as far as the support allows."""
    curves = {
        "charts/episodic_return": length,
        "charts/episodic_length": length,
        "losses/q_values": lambda step: min(0.97 * v_max, 100 * (1 - 0.99 ** length(step))),
    }
    return judge(rows(300, curves, noise=0.005), {"v_min": -v_max, "v_max": v_max, "gamma": 0.99})


def test_a_support_that_cuts_off_the_returns_pages_with_bounds_that_hold_them():
    (found,) = pages(cartpole(10, settle(9.0, 250.0, 80)))
    assert found.rule == "bounds_mismatch"
    assert found.evidence["suggested_v_min"] < 0
    assert found.evidence["suggested_v_max"] > 100 * (1 - 0.99**240)


def test_a_support_that_just_fits_the_returns_is_left_alone():
    assert cartpole(100, settle(9.0, 500.0, 80)) == []


def test_suggested_bounds_hold_all_that_q_has_been():
    (found,) = pages(judge(rows(300, {"q_mean": settle(3.0, 33.0, 60)}), {"v_min": -10, "v_max": 10}))
    assert found.evidence["suggested_v_min"] < 3
    assert found.evidence["suggested_v_max"] > 33


def test_a_last_row_that_is_all_nan_pages_at_once():
    curves = {name: switch(59, curve, NAN) for name, curve in GRPO.items() if name != "reward"}
    assert {found.step for found in pages(judge(rows(59, curves)))} == {59}


def test_a_gradient_of_zero_pages_within_ten_steps_if_rewards_differ_within_groups():
    (found,) = pages(judge(rows(50, {**GRPO, "reward": 0.3, "grad_norm": 0, "frac_reward_zero_std": 0.1})))
    assert found.rule == "gradient_collapse"
    assert found.step <= 10


def test_a_hack_pages_once_the_task_is_lost_and_leads_its_symptoms():
    curves = {
        "reward": lambda step: 0.5 + 2 * min(step, 60) / 60,
        "rewards/correctness/mean": lambda step: 0.4 * min(1.0, max(0.0, (50 - step) / 25)),
        "completions/mean_length": lambda step: 40.0 + 3 * min(step, 70),
        "completions/clipped_ratio": lambda step: min(0.95, step / 60),
    }
    findings = judge(rows(120, curves))
    lead = min(pages(findings), key=distance_from_cause)
    assert (lead.rule, lead.metric) == ("reward_hacking", "rewards/correctness/mean")
    assert lead.step <= 70
    assert lead == min(findings, key=distance_from_cause)
    assert "truncation" in {found.rule for found in findings}


def test_a_warning_of_a_dip_resolves_when_the_reward_has_recovered():
    reward = switch(90, switch(60, settle(0.1, 0.5, 10), 0.2), lambda step: min(0.9, 0.2 + (step - 90) / 50))
    (found,) = judge(rows(300, {**GRPO, "reward": reward}))
    assert found.rule == "reward_collapse"
    assert 90 < found.resolved_step < 150


def test_an_open_alerts_words_follow_the_run():
    run = rows(400, {"loss": switch(200, switch(150, LOSS, 9.0), 90.0)})
    engine = fed(run[:180])
    (early,) = engine.findings()
    engine.feed(frames_of(run[180:]))
    (late,) = engine.findings()
    assert early.evidence["value"] == pytest.approx(9, rel=0.1)
    assert late.evidence["value"] == pytest.approx(90, rel=0.1)
    assert f"to {late.evidence['value']:.3g} " in late.message
    assert (late.fired_step, late.resolved_step) == (early.fired_step, None)
