"""PPO with Gaussian actions, scheduled noise, and a clamp on each element's log-probability.

The density of a Gaussian peaks at -log(noise) - 0.92. Once that is above the clamp, the likeliest actions
all read the same: their ratio is exactly 1, and they give no gradient.
"""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from stepwatch import probes
from stepwatch.reference.environments import Arena, Homing, Transitions
from stepwatch.reference.harness import Settings, Tracker, backward, mlp, tracking, training_steps


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    steps: int = 200
    episodes_per_step: int = 16
    epochs: int = 4  # passes over each step's episodes
    hidden: int = 32
    actor_learning_rate: float = 3e-4
    critic_learning_rate: float = 3e-3
    max_grad_norm: float = 1.0
    gamma: float = 0.9
    gae_lambda: float = 0.8
    clip_range: float = 0.2
    initial_noise: float = 0.1
    final_noise: float = 0.1
    noise_decay_steps: int = 150
    log_prob_min: float = -5.0  # either bound may be infinite
    log_prob_max: float = 2.0


class ActorCritic(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.actor = mlp(Homing.FEATURES, hidden, Homing.CONTROLS, nn.Tanh)
        self.critic = mlp(Homing.FEATURES, hidden, 1, nn.Tanh)

    def act(self, states: Tensor, noise: float) -> Tensor:
        means: Tensor = self.actor(states)
        return means + noise * torch.randn_like(means)

    def log_probs(self, states: Tensor, actions: Tensor, noise: float) -> Tensor:
        """Of each element of each action."""
        means: Tensor = self.actor(states)
        return peak_log_prob(noise) - ((actions - means) / noise).square() / 2

    def value(self, states: Tensor) -> Tensor:
        values: Tensor = self.critic(states)
        return values.squeeze(-1)


def train(config: Config, run: Tracker | None = None) -> ActorCritic:
    with tracking(config, run, project="ppo") as run:
        arena = Arena(Homing, config.episodes_per_step, config.seed, config.device)
        agent = ActorCritic(config.hidden).to(config.device)
        groups = [
            {"params": agent.actor.parameters(), "lr": config.actor_learning_rate},
            {"params": agent.critic.parameters(), "lr": config.critic_learning_rate},
        ]
        optimizer = torch.optim.Adam(groups, fused=True)
        bounds = config.log_prob_min, config.log_prob_max

        for step in training_steps(config, run, agent, optimizer):
            progress = min(1, step / config.noise_decay_steps)
            noise = config.initial_noise * (config.final_noise / config.initial_noise) ** progress
            episodes = arena.play(partial(agent.act, noise=noise))
            with torch.no_grad():
                old_log_probs = agent.log_probs(episodes.states, episodes.actions, noise)
                values = agent.value(episodes.states)
                advantages = estimate_advantages(episodes, values, agent.value(episodes.next_states), config)
                returns = values + advantages
                advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

            for _ in range(config.epochs):
                log_probs = agent.log_probs(episodes.states, episodes.actions, noise)
                log_ratio = (log_probs.clamp(*bounds) - old_log_probs.clamp(*bounds)).sum(-1)
                ratio = log_ratio.exp()
                clipped = ratio.clamp(1 - config.clip_range, 1 + config.clip_range)
                policy_loss = -torch.minimum(ratio * advantages, clipped * advantages).mean()
                value_loss = (agent.value(episodes.states) - returns).square().mean()
                backward(policy_loss + value_loss / 2, optimizer)
                gradients = probes.gradients(agent)
                for network in agent.actor, agent.critic:
                    nn.utils.clip_grad_norm_(network.parameters(), config.max_grad_norm)
                optimizer.step()

            metrics = {
                "episode_return": episodes.rewards.sum(0).mean(),
                "policy_loss": policy_loss.detach(),
                "value_loss": value_loss.detach(),
                "approx_kl": (ratio - 1 - log_ratio).detach().mean(),
                "clip_fraction": (ratio != clipped).float().mean(),
                "entropy": 0.5 - peak_log_prob(noise),  # per element, and set by the noise alone
                "noise": noise,
            }
            run.log(metrics | gradients | probes.log_prob_clamp(old_log_probs, *bounds), step=step)
    return agent


def estimate_advantages(episodes: Transitions, values: Tensor, next_values: Tensor, config: Config) -> Tensor:
    """GAE, [time, episode]. A time limit is no terminal state, so the last step bootstraps too."""
    advantages = episodes.rewards + config.gamma * next_values - values
    for time in reversed(range(len(advantages) - 1)):
        advantages[time] += config.gamma * config.gae_lambda * advantages[time + 1]
    return advantages


def peak_log_prob(noise: float) -> float:
    return -math.log(noise * math.sqrt(2 * math.pi))
