"""The trainers' arithmetic, against cases worked by hand and against its defining properties."""

import pytest
import torch
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from stepwatch.reference import c51, dqn, grpo, ppo
from stepwatch.reference.environments import EPISODE_LENGTH, Arena, Homing, Market, Transitions


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("environment", [Market, Homing])
def test_the_environments_pass_gymnasiums_checks(environment):
    check_env(environment(), skip_render_check=True)


def test_an_arena_plays_whole_unbroken_episodes_that_differ():
    arena = Arena(Market, 3, seed=0, device="cpu")
    first, second = (arena.play(dqn.cautious_trader) for _ in range(2))
    assert first.rewards.shape == (EPISODE_LENGTH, 3)
    assert torch.equal(first.states[1:], first.next_states[:-1])
    # The last state is the episode's own, and not the next one's first, in which no position is held.
    assert torch.equal(first.next_states[..., 2], torch.tensor(Market.POSITIONS)[first.actions])
    assert len(torch.cat([first.states[0], second.states[0]]).unique(dim=0)) == 6


def test_the_language_model_cannot_see_the_token_that_it_predicts():
    policy = grpo.Policy(hidden=8)
    torch.nn.init.normal_(policy.head)
    prompts, completions = torch.randint(grpo.DIGITS, (2, 4, grpo.LENGTH))
    changed = completions.clone()
    changed[:, 3:] = (changed[:, 3:] + 1) % grpo.DIGITS
    same = (policy(prompts, completions) == policy(prompts, changed)).all(-1).all(0)
    assert same.tolist() == [True] * 4 + [False] * 2


def test_the_sampler_draws_from_the_policy_mixed_with_exploration():
    policy = grpo.Policy(hidden=8)
    torch.nn.init.normal_(policy.head, std=3)
    prompts = torch.zeros(20_000, grpo.LENGTH, dtype=torch.long)
    drawn = policy.sample(prompts, exploration=0.5)[:, 0].bincount(minlength=grpo.DIGITS) / len(prompts)
    expected = policy(prompts[:1], prompts[:1])[0, 0].exp() / 2 + 0.05
    torch.testing.assert_close(drawn, expected, atol=0.01, rtol=0)


@given(st.lists(st.floats(-9, 9), min_size=5, max_size=5))
def test_the_projection_keeps_the_mass_and_the_mean_of_the_clamped_atoms(values):
    support, atoms = torch.linspace(-2, 2, 5), torch.tensor([values])
    weights = torch.tensor([[0.1, 0.2, 0.3, 0.15, 0.25]])
    projected = c51.project(atoms, weights, support)
    assert projected.min() >= 0
    assert projected.sum().item() == pytest.approx(1, abs=1e-6)
    assert (projected @ support).item() == pytest.approx(
        (weights * atoms.clamp(-2, 2)).sum().item(), abs=1e-5
    )


def test_gradients_reach_the_source_of_the_projection():
    support, weights = torch.tensor([0.0, 1.0, 2.0]), torch.full((1, 3), 1 / 3, requires_grad=True)
    (c51.project(torch.tensor([[0.5, 1.0, 7.0]]), weights, support) @ support).backward()
    assert weights.grad.tolist() == [[0.5, 1, 2]]


@pytest.mark.parametrize("level", [0.1, 0.5, 0.8])
def test_the_quantile_loss_is_least_at_the_quantile(level):
    targets, levels = torch.linspace(0, 100, 1001)[None], torch.tensor([[level]])
    best = min(range(101), key=lambda q: dqn.quantile_huber(torch.tensor([[float(q)]]), levels, targets))
    assert best == pytest.approx(100 * level, abs=1)


def test_advantages_bootstrap_through_the_time_limit():
    episode = Transitions(None, None, torch.tensor([[1.0], [2.0]]), None)
    values, next_values = torch.tensor([[3.0], [4.0]]), torch.tensor([[4.0], [10.0]])
    advantages = ppo.estimate_advantages(episode, values, next_values, ppo.Config(gamma=0.5, gae_lambda=0.5))
    assert advantages.flatten().tolist() == [0 + 0.25 * 3, 2 + 5 - 4]


def test_the_gaussian_log_probabilities_match_torchs():
    agent, states = ppo.ActorCritic(hidden=4), torch.randn(8, 2)
    actions = agent.act(states, noise=0.1)
    expected = torch.distributions.Normal(agent.actor(states), 0.1).log_prob(actions)
    torch.testing.assert_close(agent.log_probs(states, actions, noise=0.1), expected)
