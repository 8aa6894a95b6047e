"""What a run's rewards allow its Q to be."""

from math import copysign, inf
from typing import NamedTuple

from stepwatch_server.detect.roles import is_per_episode
from stepwatch_server.detect.tracks.track import Track, mean
from stepwatch_server.detect.tracks.view import RunView

_USUAL_GAMMA = 0.99
_REWARD_SCALING = 10  # trainers scale rewards up by as much as this, which leaves their sign alone
_ENTROPY_BONUS = 1.0  # the most that a soft Q adds to each step's reward


class Span(NamedTuple):
    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    def holding(self, *values: float) -> "Span":
        return Span(min(self.low, *values), max(self.high, *values))

    def excess(self, value: float) -> float:
        """How far a value lies outside, as a share of the width."""
        return max(value - self.high, self.low - value) / self.width


def configured_bound(run: RunView) -> float:
    """The largest discounted return that the config allows; infinite if it does not say."""
    gamma, reward = run.settings.get("gamma"), run.settings.get("max_abs_reward")
    return abs(reward) / (1 - gamma) if reward and gamma is not None and 0 <= gamma < 1 else inf


def episode_returns(run: RunView) -> Track | None:
    found = (track for track in run.tracks("reward", "eval_reward") if is_per_episode(track.metric))
    return next((track for track in found if track.count), None)


def implied_returns(run: RunView, episodes: int) -> list[float]:
    """The discounted return of each of the latest episodes, had its reward come evenly."""
    returns, lengths = episode_returns(run), _episode_lengths(run)
    if returns is None or lengths is None:
        return []
    gamma = _gamma(run)
    pairs = zip(reversed(returns.values[-episodes:]), reversed(lengths.values), strict=False)
    return [total / length * (1 - gamma**length) / (1 - gamma) for total, length in pairs if length >= 1]


def q_limit_by_config(q: Track, run: RunView) -> float | None:
    bound = configured_bound(run)
    # Extremes over a batch carry more error than its mean does, and a soft Q includes the entropy bonus.
    is_plain_mean = q.role == "q_mean" and not run.first("entropy", "negated_entropy")
    return copysign(bound * (1.2 if is_plain_mean else 2), q.last) if bound < inf else None


def q_limit_by_returns(q: Track, run: RunView) -> float | None:
    """How far from 0, on the side where it is, the returns so far could take Q."""
    returns, horizon = episode_returns(run), 1 / (1 - _gamma(run))
    if returns is None or returns.count < 3 or abs(q.last) <= _ENTROPY_BONUS * horizon:
        return None
    seen = [*returns.blocks.means, *returns.values]
    # Bootstrapping through a time limit carries a short episode's reward on to the horizon.
    lengths = _episode_lengths(run)
    per_step = abs(mean(returns.values)) / max(mean(lengths.values), 1) if lengths else 0.0
    largest = max(*map(abs, seen), per_step * horizon)
    has_its_sign = any(total * q.last > 0 for total in seen)
    return copysign(largest * (_REWARD_SCALING if has_its_sign else 1) + _ENTROPY_BONUS * horizon, q.last)


def support_of(run: RunView) -> Span | None:
    """A distributional critic's range of values."""
    low, high = run.setting("v_min", "v_min"), run.setting("v_max", "v_max")
    # RLlib carries bounds in every DQN config, and uses them only with more than one atom.
    if low is None or high is None or low >= high or run.setting("n_atoms", "atom_count") == 1:
        return None
    return Span(low, high)


def q_is_explained(q: Track, run: RunView) -> bool:
    """Q lies within a C51 support, which it cannot leave, or within the returns that episodes have had."""
    support, returns = support_of(run), episode_returns(run)
    spans = [support, returns and Span(0, 0).holding(*returns.blocks.means)]
    return any(span and span.low <= q.last <= span.high for span in spans)


def _episode_lengths(run: RunView) -> Track | None:
    return next(
        (track for track in run.tracks("length") if track.count and is_per_episode(track.metric)), None
    )


def _gamma(run: RunView) -> float:
    gamma = run.settings.get("gamma", _USUAL_GAMMA)
    return gamma if 0 <= gamma < 1 else _USUAL_GAMMA
