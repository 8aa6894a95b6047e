"""C51: Q-learning with a categorical distribution over a fixed set of returns, the support.

A target outside the support is clamped to its edge. So when the scale of the rewards changes and the support
does not, Q cannot follow, and the loss says nothing about it.
"""

import copy
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from stepwatch import probes
from stepwatch.reference.environments import Arena, Market, Transitions
from stepwatch.reference.harness import Settings, Tracker, backward, follow, mlp, tracking, training_steps

ACTIONS = len(Market.POSITIONS)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    steps: int = 300
    episodes_per_step: int = 8
    updates_per_step: int = 4
    replay_size: int = 8192
    batch_size: int = 128
    hidden: int = 48
    learning_rate: float = 2e-3
    gamma: float = 0.8
    target_rate: float = 0.1
    n_atoms: int = 31
    v_min: float = -2.0
    v_max: float = 3.0
    final_epsilon: float = 0.1
    exploration_steps: int = 60  # over which epsilon falls from 1
    rescale_step: int | None = None  # from this step on, rewards are multiplied by `reward_scale`
    reward_scale: float = 1.0
    adapt_step: int | None = None  # from this step on, a support that does not fit is replaced
    adapt_interval: int = 5
    min_coverage: float = 0.97


class CategoricalNetwork(nn.Module):
    support: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.layers = mlp(Market.FEATURES, config.hidden, ACTIONS * config.n_atoms)
        self.register_buffer("support", torch.linspace(config.v_min, config.v_max, config.n_atoms))

    def forward(self, states: Tensor) -> Tensor:
        """Log-probabilities, [sample, action, atom]."""
        logits: Tensor = self.layers(states)
        return logits.view(len(states), ACTIONS, -1).log_softmax(-1)

    def act(self, states: Tensor, epsilon: float) -> Tensor:
        greedy = (self.forward(states).exp() @ self.support).argmax(-1)
        explore = torch.rand(greedy.shape, device=states.device) < epsilon
        return torch.where(explore, torch.randint_like(greedy, ACTIONS), greedy)


def train(config: Config, run: Tracker | None = None) -> CategoricalNetwork:
    with tracking(config, run, project="c51") as run:
        arena = Arena(Market, config.episodes_per_step, config.seed, config.device)
        network = CategoricalNetwork(config).to(config.device)
        target = copy.deepcopy(network).requires_grad_(False)
        optimizer = torch.optim.Adam(network.parameters(), config.learning_rate, fused=True)
        rows = torch.arange(config.batch_size, device=config.device)
        replay = arena.play(partial(network.act, epsilon=1.0)).flatten()

        for step in training_steps(config, run, network, target, optimizer):
            is_rescaled = config.rescale_step is not None and step >= config.rescale_step
            reward_scale = config.reward_scale if is_rescaled else 1.0
            if step == config.rescale_step:
                run.annotate(f"Rewards are now multiplied by {reward_scale:g}", step=step)
            if config.adapt_step and step >= config.adapt_step and step % config.adapt_interval == 0:
                adapt_support(network, target, replay, reward_scale, config, run, step)

            epsilon = max(config.final_epsilon, 1 - step / config.exploration_steps)
            episodes = arena.play(partial(network.act, epsilon=epsilon))
            pairs = zip(replay, episodes.flatten(), strict=True)
            replay = Transitions(*(torch.cat(pair)[-config.replay_size :] for pair in pairs))

            for _ in range(config.updates_per_step):
                batch = replay.sample(config.batch_size)
                atoms, weights = bellman_targets(target, batch, reward_scale, config.gamma)
                log_probs = network(batch.states)[rows, batch.actions]
                loss = -(project(atoms, weights, network.support) * log_probs).sum(-1).mean()
                backward(loss, optimizer)
                optimizer.step()
                follow(target, network, config.target_rate)

            probabilities = log_probs.detach().exp()
            metrics = {"episode_return": episodes.rewards.sum(0).mean(), "loss": loss.detach()}
            metrics |= probes.q_values(probabilities @ network.support)
            metrics |= probes.c51(probabilities, network.support, (atoms * weights).sum(-1))
            metrics |= probes.gradients(network, depth=0)
            run.log({**metrics, "epsilon": epsilon}, step=step)
    return network


@torch.no_grad()
def bellman_targets(
    target: CategoricalNetwork, batch: Transitions, reward_scale: float, gamma: float
) -> tuple[Tensor, Tensor]:
    """The target distribution before any clamp: its atoms and their weights, both [sample, atom]."""
    probabilities = target.forward(batch.next_states).exp()
    best = (probabilities @ target.support).argmax(-1)
    atoms = reward_scale * batch.rewards[:, None] + gamma * target.support
    return atoms, probabilities[torch.arange(len(best), device=best.device), best]


def project(atoms: Tensor, weights: Tensor, support: Tensor) -> Tensor:
    """Share each atom's weight between its two neighbours in the support, or give it to the nearest edge."""
    last = len(support) - 1
    place = ((atoms - support[0]) / (support[-1] - support[0]) * last).clamp(0, last)
    below = place.floor().clamp(max=last - 1)
    upper_share = weights * (place - below)
    projected = torch.zeros_like(weights).scatter_add(-1, below.long(), weights - upper_share)
    return projected.scatter_add(-1, below.long() + 1, upper_share)


def adapt_support(
    network: CategoricalNetwork,
    target: CategoricalNetwork,
    replay: Transitions,
    reward_scale: float,
    config: Config,
    run: Tracker,
    step: int,
) -> None:
    """Take the suggested bounds if the support covers too little of a large sample's targets."""
    atoms, weights = bellman_targets(target, replay.sample(1000), reward_scale, config.gamma)
    fit = probes.c51(weights, network.support, (atoms * weights).sum(-1))
    if fit["c51/coverage"] >= config.min_coverage:
        return
    v_min, v_max = float(fit["c51/suggested_v_min"]), float(fit["c51/suggested_v_max"])
    # In place, and no part of the graph: the optimiser and the gradients carry on as they were.
    for model in network, target:
        model.support.copy_(torch.linspace(v_min, v_max, config.n_atoms))
    run.annotate(f"The support is now [{v_min:.4g}, {v_max:.4g}]", step=step)
