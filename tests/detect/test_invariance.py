"""How a run is logged must not change whether it pages."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwatch.wire import Row
from tests.detect.cases import CASES, LEARNING, LOSS
from tests.detect.runs import judge, rows, settle, switch

STEADY = settings(derandomize=True, deadline=None, database=None, max_examples=40)
RETURNS = settle(20.0, 400.0, 40)

# Runs of 400 steps, and the rules that page for them.
STORIES = [
    ({"loss": LOSS}, set()),
    ({"loss": switch(250, LOSS, 8.0)}, {"divergence"}),
    ({"q_mean": settle(5.0, 900.0, 120)}, set()),
    ({"q_mean": switch(200, 2.0, lambda step: 2 * 1.05 ** (step - 200))}, {"divergence"}),
    ({"episode_return": RETURNS}, set()),
    ({"episode_return": switch(250, RETURNS, 20.0)}, {"reward_collapse"}),
    ({"reward": LEARNING, "kl": 0.02}, set()),
    ({"reward": 0.3, "kl": switch(250, 0.02, 9.0)}, {"kl_overflow"}),
    ({"loss": 2.0, "grad_norm": switch(250, 1.0, 500.0)}, {"gradient_explosion"}),
]
seeds = st.integers(0, 10_000)


def paging(run, config=None):
    return {found.rule for found in judge(run, config) if found.severity == "critical"}


@STEADY
@given(st.sampled_from(STORIES), st.sampled_from([0.25, 0.5, 1, 3, 10]), seeds)
def test_the_logging_rate_does_not_matter(story, rate, seed):
    curves, expected = story
    resampled = {
        name: (lambda step, curve=curve: curve(step / rate)) if callable(curve) else curve
        for name, curve in curves.items()
    }
    assert paging(rows(int(400 * rate), resampled, seed)) == expected


def always_moves(case):
    """A constant, or a NaN, looks the same whether it is repeated or lasts."""
    values = [value for row in case.rows() for value in row.metrics.values()]
    return len(set(filter(math.isfinite, values))) == len(values)


@settings(STEADY, max_examples=80)
@given(st.sampled_from(CASES).filter(always_moves), st.sampled_from([2, 4, 7]), seeds)
def test_repeating_each_value_adds_no_evidence(case, times, seed):
    run = case.rows(seed)
    repeated = [Row(row.step * times + n, row.metrics) for row in run for n in range(times)]
    assert paging(repeated, case.config) == paging(run, case.config)


@STEADY
@given(st.floats(0, 1), st.floats(-1e4, 1e4), st.sampled_from([1e-3, 0.1, 1, 250]), seeds)
def test_a_rewards_offset_and_scale_do_not_matter(kept, offset, scale, seed):
    def verdicts(run):
        return [(found.rule, found.severity, found.step, found.onset_step) for found in judge(run)]

    run = rows(400, {"episode_return": switch(250, RETURNS, 20 + 380 * kept)}, seed, noise=0.1)
    moved = [Row(step, {name: scale * value + offset for name, value in m.items()}) for step, m, *_ in run]
    assert verdicts(moved) == verdicts(run)


@pytest.mark.parametrize("seed", range(20))
def test_a_run_that_abruptly_loses_all_that_it_learned_pages(seed):
    at = 150 + 10 * seed
    run = rows(400, {"episode_return": switch(at, RETURNS, 20.0)}, seed, noise=0.25)
    assert paging(run) == {"reward_collapse"}


def test_a_reward_that_is_only_noise_seldom_warns_and_never_pages():
    verdicts = [judge(rows(400, {"reward": 0.6, "kl": 0.02}, seed, noise=0.1)) for seed in range(200)]

    assert not [finding for found in verdicts for finding in found if finding.severity == "critical"]
    assert sum(map(bool, verdicts)) <= 4


def test_a_long_run_whose_reward_is_only_noise_seldom_warns_and_hardly_ever_pages():
    verdicts = [judge(rows(2000, {"reward": 0.6, "kl": 0.02}, seed, noise=0.1)) for seed in range(300)]

    assert sum(any(finding.severity == "critical" for finding in found) for found in verdicts) <= 1
    assert sum(map(bool, verdicts)) <= 9


@pytest.mark.parametrize("seed", range(5))
def test_a_collapse_that_is_smaller_than_one_episodes_noise_pages_once_it_is_sure(seed):
    gauss, level = random.Random(seed).gauss, switch(6000, settle(0.0, 0.8, pace=1000), 0.0)
    run = [Row(step, {"episode_return": level(step) + gauss(0, 1)}) for step in range(9000)]
    assert paging(run) == {"reward_collapse"}
