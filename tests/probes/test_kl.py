import math

import pytest
import torch

from stepwatch import probes
from stepwatch.reference.grpo import overflowing_k3

DTYPES = [torch.float16, torch.bfloat16, torch.float32]


def sweep(dtype):
    """Log-probabilities whose log-ratios run from ordinary to far past every dtype's limit, in both signs."""
    log_ratios = torch.cat([torch.linspace(-15, 15, 601), torch.tensor([-600, -90, 88, 89, 200, 600])])
    reference = (-1 + log_ratios.clamp(max=0)).to(dtype)
    return (-1 - log_ratios.clamp(min=0)).to(dtype).requires_grad_(), reference


@pytest.mark.parametrize("cap", [0.5, 10, 1000])
@pytest.mark.parametrize("dtype", DTYPES)
def test_k3_has_the_values_and_gradients_of_the_usual_form_in_float64(dtype, cap):
    log_probs, reference = sweep(dtype)
    exact_input = log_probs.detach().double().requires_grad_()
    exact = overflowing_k3(exact_input, reference.double(), cap=cap)
    exact.sum().backward()

    value = probes.k3(log_probs, reference, cap=cap)
    value.sum().backward()

    torch.testing.assert_close(value.double(), exact, rtol=1e-5, atol=1e-7)
    rounding = max(torch.finfo(dtype).eps, 1e-5)
    torch.testing.assert_close(log_probs.grad.double(), exact_input.grad, rtol=rounding, atol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_reported_limit_is_where_the_usual_form_gets_a_nan_gradient(dtype):
    reference = torch.zeros(2, dtype=dtype)
    limit = probes.kl(reference, reference)["kl/log_ratio_limit"].item()
    log_probs = torch.tensor([-0.99 * limit, -1.01 * limit], dtype=dtype, requires_grad=True)

    value = overflowing_k3(log_probs, reference, cap=10)
    value.sum().backward()

    assert value.tolist() == [10, 10]
    assert log_probs.grad.isnan().tolist() == [False, True]


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_estimates_match_float64(dtype):
    log_probs, reference = sweep(dtype)
    x = reference.double() - log_probs.detach().double()
    k3 = (x.exp() - 1 - x).clamp(max=10)
    expected = {
        "kl": k3.mean(),
        "kl/k1": -x.mean(),
        "kl/k2": (x**2 / 2).mean(),
        "kl/k3": k3.mean(),
        "kl/max_log_ratio": x.max(),
        "kl/log_ratio_limit": 11.0899 if dtype == torch.float16 else 88.72,
        "kl/capped_fraction": (k3 == 10).double().mean(),
    }
    measured = {name: value.item() for name, value in probes.kl(log_probs, reference).items()}
    assert measured == pytest.approx({name: float(value) for name, value in expected.items()}, rel=1e-4)


def test_the_estimates_approach_the_true_divergence():
    torch.manual_seed(0)
    policy, reference = torch.distributions.Normal(0.0, 1.0), torch.distributions.Normal(0.2, 1.0)
    actions = policy.sample((400_000,))
    metrics = probes.kl(policy.log_prob(actions), reference.log_prob(actions))
    for name in "kl/k1", "kl/k2", "kl/k3":
        assert metrics[name].item() == pytest.approx(0.02, rel=0.05)


@pytest.mark.parametrize("padding", [-1e10, -math.inf, math.nan])
def test_padding_reaches_neither_the_metrics_nor_the_gradient(padding):
    log_probs = torch.tensor([-1.0, -2.0, padding], requires_grad=True)
    reference, mask = torch.tensor([-1.5, -3.0, -math.inf]), torch.tensor([1, 1, 0])

    probes.k3(log_probs, reference, mask).sum().backward()

    assert log_probs.grad.tolist() == pytest.approx([1 - math.exp(-0.5), 1 - math.exp(-1), 0])
    torch.testing.assert_close(probes.kl(log_probs, reference, mask), probes.kl(log_probs[:2], reference[:2]))


def test_impossible_tokens_read_as_the_cap_and_give_no_gradient():
    log_probs = torch.tensor([-math.inf, -1.0], requires_grad=True)
    value = probes.k3(log_probs, torch.tensor([-1.0, -math.inf]))
    value.sum().backward()
    assert (value.tolist(), log_probs.grad.tolist()) == ([10, 10], [0, 0])


def test_a_batch_that_is_all_padding_raises_no_false_alarm():
    metrics = probes.kl(torch.full((3,), -50.0), torch.zeros(3), torch.zeros(3))
    del metrics["kl/log_ratio_limit"]
    assert {value.item() for value in metrics.values()} == {0}


def test_a_nan_that_is_not_padding_shows():
    metrics = probes.kl(torch.tensor([-1.0, math.nan]), torch.zeros(2))
    assert metrics["kl"].isnan()
    assert metrics["kl/max_log_ratio"].isnan()


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((torch.zeros(4, 1), torch.zeros(4)), {}, r"log_probs is \(4, 1\), reference_log_probs is \(4,\)"),
        ((torch.zeros(4, 4), torch.zeros(4, 4), torch.ones(4)), {}, r"mask of shape \(4,\)"),
        ((torch.zeros(0), torch.zeros(0)), {}, "log_probs is empty"),
        ((torch.zeros(4), torch.zeros(4)), {"cap": math.inf}, "cap must be"),
    ],
)
def test_bad_input_is_named(arguments, options, cause):
    with pytest.raises(ValueError, match=cause):
        probes.kl(*arguments, **options)
