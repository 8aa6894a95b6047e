"""Roles: what a metric means, whatever it is called. Rules and default charts bind to roles."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from stepwatch_server.detect.roles.patterns import DIALECTS, PATTERNS
from stepwatch_server.detect.roles.spelling import words_of

__all__ = ["ROLES", "UNBOUND", "assign"]

UNBOUND = "none"  # the override that takes a metric's role away

ROLES: dict[str, str] = {
    "reward": "Reward",
    "reward_before_shaping": "Reward before shaping",
    "reward_after_shaping": "Reward after shaping",
    "reward_component": "Reward component",
    "reward_std": "Reward deviation",
    "reward_min": "Lowest reward",
    "reward_max": "Highest reward",
    "eval_reward": "Evaluation reward",
    "zero_std_fraction": "Groups with no reward spread",
    "loss": "Loss",
    "loss_component": "Loss component",
    "eval_loss": "Evaluation loss",
    "policy_loss": "Policy loss",
    "critic_loss": "Critic loss",
    "grad_norm": "Gradient norm",
    "reference_kl": "KL to the reference",
    "update_kl": "KL to the previous policy",
    "mismatch_kl": "Rollout mismatch",
    "max_log_ratio": "Largest log-ratio",
    "log_ratio_limit": "Log-ratio limit",
    "entropy": "Entropy",
    "negated_entropy": "Negated entropy",
    "q_mean": "Mean Q",
    "q_min": "Lowest Q",
    "q_max": "Highest Q",
    "q_std": "Q deviation",
    "v_min": "Support minimum",
    "v_max": "Support maximum",
    "atom_count": "Atoms in the support",
    "suggested_v_min": "Suggested support minimum",
    "suggested_v_max": "Suggested support maximum",
    "edge_mass": "Mass on the edge atoms",
    "target_min": "Lowest unclamped target",
    "target_max": "Highest unclamped target",
    "support_coverage": "Support coverage",
    "clip_fraction": "Clip fraction",
    "clamp_fraction": "Clamped log-probabilities",
    "truncated_fraction": "Truncated completions",
    "length": "Length",
    "sample_repetition": "Repetition in samples",
    "sample_similarity": "Similarity of samples",
    "learning_rate": "Learning rate",
    "exploration_rate": "Exploration rate",
    "loss_scale": "Loss scale",
    "skipped_update": "Skipped update",
    "skipped_total": "Skipped updates so far",
    "input_scale": "Input scale",
    "throughput": "Throughput",
    "gpu_utilization": "GPU utilisation",
    "gpu_memory": "GPU memory",
    "gpu_temperature": "GPU temperature",
    "gpu_power": "GPU power",
    "gpu_errors": "GPU errors",
}


REWARD_ROLES = ("reward", "reward_before_shaping", "reward_after_shaping", "eval_reward")
LOSS_ROLES = ("loss", "policy_loss", "critic_loss")
Q_ROLES = ("q_mean", "q_max", "q_min")


def assign(names: Iterable[str], overrides: Mapping[str, str] | None = None) -> dict[str, str]:
    """The role of each name that has one. Pass all of a run's names: siblings settle the ambiguous ones."""
    book = RoleBook(overrides or {})
    book.learn(names)
    return book.roles


class RoleBook:
    """The roles of a run whose names arrive one row at a time."""

    def __init__(self, overrides: Mapping[str, str]) -> None:
        self.names: dict[str, None] = {}  # in order of first appearance
        self.roles: dict[str, str] = {}
        self._overrides = overrides
        self.dialects: frozenset[str] = frozenset()

    def learn(self, names: Iterable[str]) -> None:
        """Take in names. A new one may show a dialect, which changes how earlier ones read."""
        fresh = [name for name in dict.fromkeys(names) if name not in self.names]
        self.names.update(dict.fromkeys(fresh))
        dialects = self.dialects.union(*map(_dialects_shown_by, fresh))
        if dialects != self.dialects:
            self.dialects, self.roles, fresh = dialects, {}, list(self.names)
        for name in fresh:
            role = self._overrides.get(name) or _role_of(name, dialects)
            if role in ROLES:
                self.roles[name] = role


@lru_cache(maxsize=1024)
def is_summed_over_sequence(name: str) -> bool:
    """Whether a KL is a sum over a completion's tokens, as in TRL's PPO, rather than a mean."""
    return not {"objective", "sum", "seq", "sequence"}.isdisjoint(words_of(name).split())


@lru_cache(maxsize=1024)
def is_per_episode(name: str) -> bool:
    """Whether a reward is summed over an episode, rather than averaged over steps."""
    return not {"episode", "return", "r"}.isdisjoint(words_of(name).split())


def is_system_metric(name: str) -> bool:
    """Whether a metric is the machine's, sampled by the clock: trackers give those steps of their own."""
    return name.startswith(("system/", "system.", "gpu/", "ray/node."))


@lru_cache(maxsize=1024)
def is_task_reward(name: str) -> bool:
    """Whether a term of the reward stands for the task itself."""
    words = words_of(name).split()
    return not _TASK_WORDS.isdisjoint(words) and "tool" not in words


@lru_cache(maxsize=1024)
def is_adversarial(name: str) -> bool:
    """Whether a loss belongs to one player of a GAN, so that it rises when the other one gains."""
    return not _PLAYERS.isdisjoint(words_of(name).split())


_TASK_WORDS = frozenset({"accuracy", "correct", "correctness", "outcome", "task", "answer", "success"})
_PLAYERS = frozenset({"g", "d", "gen", "generator", "dis", "disc", "discriminator", "gan", "adversarial"})


def _role_of(name: str, dialects: frozenset[str]) -> str | None:
    # Hugging Face closes with the whole run's average, which is spelled much like the loss itself.
    if "hf_summary" in dialects and name.rpartition("/")[2] == "train_loss":
        return None
    for role, dialect in _candidates(_shape(name)):
        if dialect is None or dialect in dialects:
            return role
    return None


def _dialects_shown_by(name: str) -> frozenset[str]:
    """A table of samples may have any name, which its measures carry."""
    return frozenset() if name.startswith("samples/") else _dialects_in(_shape(name))


@lru_cache(maxsize=65_536)
def _shape(name: str) -> str:
    """The name's words, with indices made alike so that `layer_7` and `layer_812` are matched once."""
    words = words_of(name).split()
    return " ".join("0" if word.isdigit() and word not in _MEANINGFUL_NUMBERS else word for word in words)


_MEANINGFUL_NUMBERS = frozenset({"1", "2", "3", "51"})  # k1 to k3, F1, L2, C51


@lru_cache(maxsize=16_384)
def _dialects_in(words: str) -> frozenset[str]:
    return frozenset(dialect for dialect, pattern in DIALECTS.items() if pattern.match(words))


@lru_cache(maxsize=16_384)
def _candidates(words: str) -> tuple[tuple[str | None, str | None], ...]:
    """The matching patterns' roles and dialects, up to the first that needs no dialect."""
    found = []
    for pattern in PATTERNS:
        if pattern.words.match(words):
            found.append((pattern.role, pattern.dialect))
            if pattern.dialect is None:
                break
    return tuple(found)
