"""Offline DQN with an implicit quantile (IQN) head, a conservative (CQL) term and an MSE warm-up.

It learns to trade from the log of a cautious trader who never used leverage. Nothing in the log corrects Q
for those actions, so a maximum over actions feeds on its own errors. CQL holds that down on the quantile
head. The MSE head is outside its reach: a short warm-up does no harm, but a lasting term runs away.
"""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from stepwatch import probes
from stepwatch.reference.environments import Arena, Market, Transitions
from stepwatch.reference.harness import Settings, Tracker, backward, follow, mlp, tracking, training_steps

COSINES = 8  # the size of a quantile level's embedding


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    steps: int = 300
    updates_per_step: int = 4
    logged_episodes: int = 128
    batch_size: int = 64
    hidden: int = 32
    quantiles: int = 4  # levels sampled for each transition
    learning_rate: float = 1e-3
    gamma: float = 0.97
    max_abs_reward: float = Market.MAX_ABS_REWARD
    target_rate: float = 0.05  # how far the target network follows at each update
    cql_weight: float = 0.05
    mse_warmup_steps: int = 20
    mse_weight_after_warmup: float = 0.0
    loss_cap: float = math.inf  # meant to tame a bad batch; a capped loss has no gradient
    rescale_step: int | None = None  # from this step on, rewards are divided by `position_fraction`
    position_fraction: float = 1.0
    evaluation_interval: int = 3


class QNetwork(nn.Module):
    """A trunk over state and position, under a quantile head and a plain head for the MSE warm-up."""

    positions: Tensor
    frequencies: Tensor

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.trunk = mlp(Market.FEATURES + 1, hidden, hidden)
        self.embedding = nn.Linear(COSINES, hidden)
        self.iqn_head = nn.Linear(hidden, 1)
        self.mse_head = nn.Linear(hidden, 1)
        self.register_buffer("positions", torch.tensor(Market.POSITIONS))
        self.register_buffer("frequencies", math.pi * torch.arange(COSINES))

    def forward(self, states: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        """The return's quantiles at `levels`, [sample, action, level], and the plain Q, [sample, action]."""
        shape = len(states), len(self.positions), -1
        features = self.trunk(
            torch.cat([states[:, None].expand(shape), self.positions[:, None].expand(shape)], -1)
        )
        embedded = self.embedding(torch.cos(levels[..., None] * self.frequencies)).relu()
        quantiles = self.iqn_head(features[:, :, None] * embedded[:, None])
        return quantiles.squeeze(-1), self.mse_head(features).squeeze(-1)

    def act(self, states: Tensor) -> Tensor:
        levels = torch.linspace(0.1, 0.9, 5, device=states.device).expand(len(states), -1)
        return self.forward(states, levels)[0].mean(-1).argmax(-1)


def train(config: Config, run: Tracker | None = None) -> QNetwork:
    with tracking(config, run, project="dqn") as run:
        log = (
            Arena(Market, config.logged_episodes, config.seed, config.device).play(cautious_trader).flatten()
        )
        arena = Arena(Market, 16, config.seed + 1, config.device)
        network = QNetwork(config.hidden).to(config.device)
        target = copy.deepcopy(network).requires_grad_(False)
        optimizer = torch.optim.Adam(network.parameters(), config.learning_rate, fused=True)

        for step in training_steps(config, run, network, target, optimizer):
            mse_weight = 1.0 if step <= config.mse_warmup_steps else config.mse_weight_after_warmup
            network.mse_head.requires_grad_(mse_weight > 0)
            is_rescaled = config.rescale_step is not None and step >= config.rescale_step
            reward_scale = 1 / config.position_fraction if is_rescaled else 1.0
            if step == config.mse_warmup_steps + 1:
                run.annotate(f"Warm-up over: the MSE weight is now {mse_weight:g}", step=step)
            if step == config.rescale_step:
                run.annotate(f"Rewards are now divided by {config.position_fraction:g}", step=step)

            metrics = {}
            if (step - 1) % config.evaluation_interval == 0:
                metrics["episode_return"] = arena.play(network.act).rewards.sum(0).mean()

            for _ in range(config.updates_per_step):
                batch = log.sample(config.batch_size)
                batch = batch._replace(rewards=batch.rewards * reward_scale)
                terms, heads = losses(network, target, batch, config)
                loss = terms["iqn"] + config.cql_weight * terms["cql"]
                if mse_weight:
                    loss = loss + mse_weight * terms["mse"]
                else:
                    del heads["mse"]
                loss = loss.clamp(max=config.loss_cap)
                backward(loss, optimizer)
                optimizer.step()
                follow(target, network, config.target_rate)

            metrics |= probes.q_values(heads) | probes.gradients(network)
            run.log({"loss": loss.detach(), **metrics}, step=step)
    return network


def losses(
    network: QNetwork, target: QNetwork, batch: Transitions, config: Config
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The three loss terms, and each head's Q for the logged actions."""
    rows = torch.arange(len(batch.rewards), device=config.device)
    levels, next_levels = torch.rand(2, len(rows), config.quantiles, device=config.device)
    with torch.no_grad():
        next_quantiles, next_plain = target(batch.next_states, next_levels)
        best = next_quantiles.mean(-1).argmax(-1)
        quantile_targets = batch.rewards[:, None] + config.gamma * next_quantiles[rows, best]
        plain_targets = batch.rewards + config.gamma * next_plain.amax(-1)

    quantiles, plain = network(batch.states, levels)
    q = quantiles.mean(-1)
    terms = {
        "iqn": quantile_huber(quantiles[rows, batch.actions], levels, quantile_targets),
        "cql": (q.logsumexp(-1) - q[rows, batch.actions]).mean(),
        "mse": functional.mse_loss(plain[rows, batch.actions], plain_targets),
    }
    return terms, {"iqn": q[rows, batch.actions], "mse": plain[rows, batch.actions]}


def quantile_huber(quantiles: Tensor, levels: Tensor, targets: Tensor) -> Tensor:
    """Every quantile against every target sample; all three are [sample, level]."""
    errors = targets[:, None, :] - quantiles[:, :, None]
    huber = functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
    return ((levels[:, :, None] - (errors < 0).float()).abs() * huber).mean()


def cautious_trader(states: Tensor) -> Tensor:
    """Follows the trend without leverage, and at times picks such a position at random."""
    usual = torch.where(states[:, 0] > 0, 3, 1)
    whim = torch.randint(1, 4, usual.shape, device=states.device)
    return torch.where(torch.rand(usual.shape, device=states.device) < 0.3, whim, usual)
