"""The clamp, value, reward and input probes."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stepwatch import probes

DTYPES = [torch.float16, torch.bfloat16, torch.float32]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def floats(metrics):
    return {name: value.item() for name, value in metrics.items()}


def exact_summary(prefix, values):
    array = values.double().numpy()
    return {prefix + name: getattr(np, name)(array) for name in ("mean", "min", "max", "std")}


def test_the_clamp_binds_on_the_share_that_the_gaussian_predicts_at_each_denoising_step():
    noise = torch.tensor([0.1, 0.03, 0.01])[:, None]
    policy = torch.distributions.Normal(torch.zeros(3, 4), noise)
    metrics = floats(probes.log_prob_clamp(policy.log_prob(policy.sample((20_000,))), high=2, step_dim=1))

    peaks = [-math.log(sigma * math.sqrt(2 * math.pi)) for sigma in noise.flatten().tolist()]
    expected = [math.erf(math.sqrt(max(0, peak - 2))) for peak in peaks]
    assert [metrics[f"clamp/fraction_step_{step}"] for step in range(3)] == pytest.approx(expected, abs=0.01)
    assert (
        metrics["clamp/fraction"]
        == metrics["clamp/high_fraction"]
        == pytest.approx(sum(expected) / 3, abs=0.01)
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_clamp_reads_the_same_before_and_after_clamping(dtype):
    log_probs = torch.tensor([-9, 0, 1, 3, 4, 99], dtype=dtype)
    mask = torch.tensor([1, 1, 1, 1, 1, 0])
    expected = pytest.approx({"clamp/fraction": 0.6, "clamp/low_fraction": 0.2, "clamp/high_fraction": 0.4})
    assert floats(probes.log_prob_clamp(log_probs, -5.1, 2.1, mask)) == expected
    assert floats(probes.log_prob_clamp(log_probs.clamp(-5.1, 2.1), -5.1, 2.1, mask)) == expected


def test_an_infinite_bound_never_binds():
    assert probes.log_prob_clamp(torch.tensor([-math.inf, 0, math.inf]))["clamp/fraction"] == 0


@pytest.mark.parametrize("dtype", DTYPES)
def test_q_statistics_match_float64_for_each_head_and_for_all(dtype):
    heads = {"a": (torch.randn(64, 3) * 9000).to(dtype), "b": torch.randn(5).to(dtype)}
    expected = exact_summary("q_", torch.cat([q.flatten() for q in heads.values()]))
    expected |= exact_summary("q/a/", heads["a"]) | exact_summary("q/b/", heads["b"])
    assert floats(probes.q_values(heads)) == pytest.approx(expected, rel=1e-5)


def test_one_q_value_has_no_deviation():
    assert floats(probes.q_values(torch.tensor([2.0]))) == {"q_mean": 2, "q_min": 2, "q_max": 2, "q_std": 0}


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_support_of_2_covers_half_a_percent_of_targets_of_375(dtype):
    probabilities = torch.tensor([[0.5, 0.25, 0.25], [0, 1, 0]], dtype=dtype)
    support, targets = torch.tensor([-2, 0, 2], dtype=dtype), torch.tensor([-375.0, 3, 375])
    assert floats(probes.c51(probabilities, support, targets)) == pytest.approx(
        {
            "v_min": -2,
            "v_max": 2,
            "c51/edge_mass": 0.375,
            "c51/target_min": -375,
            "c51/target_max": 375,
            "c51/coverage": 4 / 750,
            "c51/suggested_v_min": -600,
            "c51/suggested_v_max": 600,
        }
    )


@pytest.mark.parametrize(
    ("targets", "coverage"),
    [([-1, 1], 1), ([0, 4], 0.5), ([5, 9], 0), ([1, 1], 1), ([3, 3], 0), ([0, math.nan], math.nan)],
)
def test_coverage_is_the_share_of_the_target_range_inside_the_support(targets, coverage):
    metrics = probes.c51(torch.ones(1, 2) / 2, torch.tensor([-2.0, 2.0]), torch.tensor(targets))
    assert metrics["c51/coverage"].item() == pytest.approx(coverage, nan_ok=True)


@given(st.lists(st.floats(-9000, 9000, width=32), min_size=1, max_size=8))
def test_suggested_bounds_hold_the_values_and_keep_to_the_cap(values):
    low, high = (bound.item() for bound in probes.suggest_bounds(torch.tensor(values)))
    assert -10_000 <= low <= min(values) <= max(values) <= high <= 10_000
    assert low < high


@pytest.mark.parametrize("dtype", DTYPES)
def test_reward_statistics_match_float64(dtype):
    before, after = torch.randn(2, 4, 8).to(dtype)
    after[0] = 0.1
    expected = exact_summary("reward_before_", before) | exact_summary("reward_after_", after)
    expected |= exact_summary("reward_change_", after.double() - before.double()) | {
        "frac_reward_zero_std": 0.25
    }
    assert floats(probes.reward_shaping(before, after)) == pytest.approx(expected, rel=1e-5)


def test_flat_rewards_have_groups_only_when_given_a_group_size():
    rewards = torch.tensor([True, True, True, False])
    assert "frac_reward_zero_std" not in probes.reward_shaping(rewards, rewards)
    assert probes.reward_shaping(rewards, rewards, group_size=2)["frac_reward_zero_std"] == 0.5


@pytest.fixture
def normaliser():
    """A batch with its true statistics, whose deviations span four orders of magnitude."""
    mean, std = torch.randn(42), torch.logspace(-3.3, 0.4, 42)
    return mean + std * torch.randn(512, 42), mean, std


def test_inputs_that_fit_their_statistics_have_scale_1_and_no_faults(normaliser):
    assert probes.inputs(*normaliser)["input/scale"].item() == pytest.approx(1, abs=0.02)
    assert probes.input_faults(*normaliser) == ([], [], [], [])


def test_faulty_features_are_counted_and_named(normaliser):
    batch, mean, std = normaliser
    batch[:, 1] += 5 * std[1]
    batch[:, 2] = mean[2] + (batch[:, 2] - mean[2]) * 27
    batch[:, 4] = mean[4] + (batch[:, 4] - mean[4]) / 27
    batch[7, 5] = math.nan
    batch[:, 20:22], mean[20:22] = 0, 0
    for original, copy in (0, 12), (3, 10), (3, 41):
        batch[:, copy], mean[copy], std[copy] = batch[:, original], mean[original], std[original]

    pairs = [(3, 10), (0, 12), (3, 41)]
    assert probes.input_faults(batch, mean, std) == ([1, 2, 4, 5], [20, 21], pairs, pairs)
    counts = floats(probes.inputs(batch, mean, std))
    assert [counts[f"input/{kind}_features"] for kind in ("drifted", "constant", "duplicated")] == [4, 2, 3]


@given(st.lists(st.tuples(*[st.sampled_from([-1.0, -0.0, 0.0, 1.0, 2.0])] * 3), min_size=1, max_size=30))
def test_duplicates_are_exactly_the_varying_features_that_equal_an_earlier_one(columns):
    expected = [
        (columns.index(c), i) for i, c in enumerate(columns) if columns.index(c) < i and len(set(c)) > 1
    ]
    ones = torch.ones(len(columns))
    assert probes.input_faults(torch.tensor(columns).T, ones, ones).duplicated == expected


def test_equal_stored_statistics_are_named_whatever_the_batch_holds():
    mean, std = torch.tensor([0.3, 0.3, 0.3, 0, 0]), torch.tensor([2.4, 0.1, 2.4, 1, 1])
    faults = probes.input_faults(mean + std * torch.randn(64, 5), mean, std)
    assert (faults.duplicated, faults.same_statistics) == ([], [(0, 2)])


def test_a_stored_deviation_of_zero_fits_only_a_feature_that_stays_constant():
    batch, zeros = torch.tensor([[0.0, 1.0], [0.0, -1.0]]), torch.zeros(2)
    assert probes.inputs(batch, zeros, zeros)["input/scale"].isfinite()
    assert probes.input_faults(batch, zeros, zeros) == ([1], [0], [], [])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: probes.log_prob_clamp(torch.zeros(2), 2, -5), "low must be below high"),
        (lambda: probes.q_values({"a": torch.zeros(0)}), "head 'a' is empty"),
        (lambda: probes.c51(torch.ones(2, 5), torch.ones(4), torch.ones(2)), r"\(4,\) and \(2, 5\)"),
        (lambda: probes.reward_shaping(torch.ones(5), torch.ones(5), group_size=2), "5 rewards do not split"),
        (
            lambda: probes.inputs(torch.ones(8, 3), torch.ones(4), torch.ones(4)),
            r"shape \(8, 3\) does not fit",
        ),
        (lambda: probes.inputs(torch.ones(3), torch.ones(3), torch.ones(3)), "two or more samples"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
