"""GRPO: a tiny language model learns to reverse a string of digits.

A short supervised phase on sloppy demonstrations gives the reference policy. GRPO then samples a group of
completions for each prompt, and pushes towards those that beat their group, with a k3 penalty for leaving
the reference.
"""

import copy
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from stepwatch import Histogram, probes
from stepwatch.reference.harness import Settings, TakesSamples, Tracker, backward, tracking, training_steps

DIGITS = 10
LENGTH = 6
SAMPLES = 8  # logged at each step
WORDS = (*map(str, range(DIGITS)), "because")
BECAUSE = WORDS.index("because")


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    steps: int = 300
    prompts: int = 16  # per step
    group_size: int = 8  # completions per prompt
    hidden: int = 96
    learning_rate: float = 1e-3
    max_grad_norm: float = 1.0
    supervised_steps: int = 150
    demonstration_accuracy: float = 0.6
    exploration: float = 0.0  # the share of tokens that the sampler draws uniformly
    diversity_weight: float = 0.2  # shaping: the penalty for repeating the rest of the group
    words: int = DIGITS  # how many of WORDS the model knows
    reasoning_weight: float = 0.0  # shaping: a grader pays for reasoning, which it tells by "because"
    reasoning_step: int = 100  # when that grader is added
    beta: float = 0.04  # the weight of the KL penalty
    kl_cap: float = 10.0
    kl_dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    bounded_k3: bool = True  # False takes the exponential first and caps afterwards
    guard: bool = False  # skip updates whose gradients are not finite


class Policy(nn.Module):
    """Predicts each token of the completion from the prompt and the token before it."""

    def __init__(self, hidden: int, words: int = DIGITS) -> None:
        super().__init__()
        self.words = words
        self.prompt = nn.Linear(LENGTH * DIGITS, hidden)
        self.previous = nn.Embedding(words + 1, hidden)  # the extra token starts a completion
        self.head = nn.Parameter(torch.zeros(LENGTH, hidden, words))
        nn.init.normal_(self.previous.weight, std=0.02)

    def forward(self, prompts: Tensor, completions: Tensor) -> Tensor:
        """Log-probabilities, [sample, position, word]. No position sees its own token or a later one."""
        context = self.prompt(functional.one_hot(prompts, DIGITS).flatten(1).float())
        previous = functional.pad(completions[:, :-1], (1, 0), value=self.words)
        hidden = torch.tanh(context[:, None] + self.previous(previous))
        return torch.einsum("sph,phd->spd", hidden, self.head).log_softmax(-1)

    @torch.no_grad()
    def sample(self, prompts: Tensor, exploration: float) -> Tensor:
        completions = torch.zeros_like(prompts)
        for position in range(LENGTH):
            likely = self(prompts, completions)[:, position].exp()
            chances = (1 - exploration) * likely + exploration / self.words
            # A race of exponential clocks. With NaN weights it emits digit 0, where multinomial would raise.
            completions[:, position] = (chances / torch.empty_like(chances).exponential_()).argmax(-1)
        return completions


def train(config: Config, run: Tracker | None = None) -> Policy:
    with tracking(config, run, project="grpo") as run:
        policy = Policy(config.hidden, config.words).to(config.device)
        imitate(policy, config)
        reference = copy.deepcopy(policy).requires_grad_(False)
        optimizer = torch.optim.Adam(policy.parameters(), config.learning_rate)
        guard = probes.Guard(optimizer, max_norm=config.max_grad_norm) if config.guard else None
        kl_dtype = getattr(torch, config.kl_dtype)

        for step in training_steps(config, run, policy, optimizer):
            # Sample a group for each prompt, and score it.
            prompts = draw_prompts(config.prompts, config).repeat_interleave(config.group_size, 0)
            completions = policy.sample(prompts, config.exploration)
            accuracy = (completions == prompts.flip(1)).float().mean(1).view(-1, config.group_size)
            rewards = accuracy - config.diversity_weight * repetition(completions, config.group_size)
            if config.reasoning_weight and step >= config.reasoning_step:
                rewards += config.reasoning_weight * (completions == BECAUSE).float().mean(1).view_as(rewards)
                if step == config.reasoning_step:
                    run.annotate("A reward for showing reasoning is added", step=step)
            advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)

            # Each batch is used once, so the PPO ratio is 1 and its clip is left out.
            distributions = policy(prompts, completions)
            log_probs = chosen(distributions, completions)
            policy_loss = -(advantages.view(-1, 1) * (log_probs - log_probs.detach()).exp()).mean()
            kl_inputs = (
                log_probs.to(kl_dtype),
                chosen(reference(prompts, completions), completions).to(kl_dtype),
            )
            k3 = probes.k3 if config.bounded_k3 else overflowing_k3
            loss = policy_loss + config.beta * k3(*kl_inputs, cap=config.kl_cap).float().mean()

            backward(loss, optimizer)
            metrics = probes.gradients(policy, depth=0)
            if guard:
                metrics |= guard.step()
            else:
                nn.utils.clip_grad_norm_(policy.parameters(), config.max_grad_norm)
                optimizer.step()

            metrics |= probes.reward_shaping(accuracy, rewards)
            metrics |= probes.kl(*kl_inputs, cap=config.kl_cap)
            entropy = torch.special.entr(distributions.detach().exp()).sum(-1).mean()
            run.log(
                {"reward": rewards.mean(), "loss": loss.detach(), "entropy": entropy, **metrics}, step=step
            )
            if isinstance(run, TakesSamples):
                run.log({"advantages": Histogram(advantages, bins=24)}, step=step)
                run.log_samples("completions", samples_of(prompts, completions, accuracy, rewards), step=step)
    return policy


def samples_of(
    prompts: Tensor, completions: Tensor, accuracy: Tensor, rewards: Tensor
) -> list[dict[str, Any]]:
    """The first completion of each of a few groups. Turning tokens into text does wait for the device."""
    size = rewards.shape[1]
    columns = prompts[::size], completions[::size], accuracy[:, 0], rewards[:, 0]
    return [
        {
            "prompt": f"Reverse {text_of(prompt)}",
            "completion": text_of(completion),
            "accuracy": right,
            "reward": reward,
        }
        for prompt, completion, right, reward in zip(
            *(column[:SAMPLES].tolist() for column in columns), strict=True
        )
    ]


def text_of(tokens: list[int]) -> str:
    return " ".join(WORDS[token] for token in tokens)


def overflowing_k3(log_probs: Tensor, reference_log_probs: Tensor, *, cap: float) -> Tensor:
    """k3 as it is usually written. Once `exp` overflows it still reads `cap`, but backward gives 0 * inf."""
    log_ratio = reference_log_probs - log_probs
    return (log_ratio.exp() - 1 - log_ratio).clamp(max=cap)


def imitate(policy: Policy, config: Config) -> None:
    """Supervised training on demonstrations in which some words are random."""
    optimizer = torch.optim.Adam(policy.parameters(), 5e-3)
    for _ in range(config.supervised_steps):
        prompts = draw_prompts(128, config)
        noise = torch.randint(config.words, prompts.shape, device=config.device)
        careful = torch.rand(prompts.shape, device=config.device) < config.demonstration_accuracy
        completions = torch.where(careful, prompts.flip(1), noise)
        backward(-chosen(policy(prompts, completions), completions).mean(), optimizer)
        optimizer.step()


def draw_prompts(count: int, config: Config) -> Tensor:
    return torch.randint(DIGITS, (count, LENGTH), device=config.device)


def chosen(distributions: Tensor, tokens: Tensor) -> Tensor:
    return distributions.gather(-1, tokens[..., None]).squeeze(-1)


def repetition(completions: Tensor, group_size: int) -> Tensor:
    """The share of its tokens that a completion has in common with its group: [prompt, completion]."""
    groups = completions.view(-1, group_size, LENGTH)
    return (groups[:, :, None] == groups[:, None]).float().mean((2, 3))
