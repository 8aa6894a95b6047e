"""The named facts about a run that rows are limited to, or excused by."""

from stepwatch_server.detect.profile import Profile
from stepwatch_server.detect.roles import (
    LOSS_ROLES,
    REWARD_ROLES,
    is_adversarial,
    is_per_episode,
    is_task_reward,
)
from stepwatch_server.detect.rules.rows import Excuse
from stepwatch_server.detect.tests.excess import earlier_range
from stepwatch_server.detect.tracks.track import RECENT, Track, mean, median, quantile
from stepwatch_server.detect.tracks.view import RunView

_SUDDEN = 25  # times


def in_profile(*profiles: Profile) -> Excuse:
    return lambda track, run: run.profile in profiles


def should_fall(track: Track, run: RunView) -> bool:
    """A supervised loss should fall. In RL and GANs the targets move, and any loss may rise."""
    return run.profile == "supervised" and not is_adversarial(track.metric)


def is_part_of_a_total(track: Track, run: RunView) -> bool:
    """One term of a loss may rise as others fall, and the extremes of Q follow its mean."""
    if track.role == "loss_component":
        return run.first(*LOSS_ROLES) is not None
    return track.role in ("q_min", "q_max") and run.first("q_mean") is not None


def is_completion_length(track: Track, run: RunView) -> bool:
    return run.profile == "llm_rl" and not is_per_episode(track.metric)


def has_better_measure(track: Track, run: RunView) -> bool:
    """A shaped or evaluation reward, where the training reward itself is logged."""
    return track.role != "reward" and run.first(*REWARD_ROLES) is not track


def is_still_exploring(track: Track, run: RunView) -> bool:
    """The share of random actions is still being lowered, which moves the reward either way."""
    rate = run.first("exploration_rate")
    return rate is not None and rate.last < rate.values[0]


def reward_has_grown(track: Track, run: RunView) -> bool:
    """Reward is above its range in the run's first half, which explains larger values and gradients."""
    return (reward := run.first(*REWARD_ROLES)) is not None and _has_grown(reward)


def task_has_improved(track: Track, run: RunView) -> bool:
    """The same of the task's own reward, where that is logged apart from the total."""
    reward = _task_reward(run)
    return reward is None or _has_grown(reward) or _is_at_the_top(reward)


def is_solved(track: Track, run: RunView) -> bool:
    """Little is left to learn: reward is at the top of its range, or the loss has all but gone."""
    critic = run.first("critic_loss")
    if critic and run.profile == "value_based" and critic.level() > (earlier_range(critic) or 0) / 10:
        return False  # a critic that has converged has little error left, whatever the reward is
    if reward := run.first(*REWARD_ROLES):
        return _is_at_the_top(reward)
    loss = run.first("loss")
    return loss is not None and 0 <= min(loss.level(), loss.level(RECENT)) < max(loss.blocks.medians[:3]) / 10


def kl_pays_off(track: Track, run: RunView) -> bool:
    """Leaving the reference is the point of training, for as long as reward keeps pace."""
    reward = _task_reward(run)
    return (
        track.role == "reference_kl" and reward is not None and _has_grown(reward) and _is_at_the_top(reward)
    )


def rose_gradually(track: Track, run: RunView) -> bool:
    """The level of a few samples ago was not far below today's."""
    before = track.values[-RECENT // 2 : -RECENT // 8]
    return len(before) < RECENT // 8 or track.level() < _SUDDEN * abs(median(before))


def fell_gradually(track: Track, run: RunView) -> bool:
    """It never came down tenfold, to near where it is now, within a tenth of the run."""
    means, near = track.blocks.means, 10 * track.level()
    pairs = zip(means, means[max(3, len(means) // 10) :], strict=False)
    return not any(before > 10 * after and after <= near for before, after in pairs)


def has_ever_moved(track: Track, run: RunView) -> bool:
    return any(track.blocks.means) or any(track.values)


def is_rl(track: Track, run: RunView) -> bool:
    return run.profile != "supervised"


def is_an_agent(track: Track, run: RunView) -> bool:
    """It learns from scratch, and so may open with a dip. A language model has something to lose."""
    has_episodes = any(is_per_episode(other.metric) for other in run.tracks(*REWARD_ROLES, "length"))
    reward = run.first(*REWARD_ROLES) or track
    began_low = reward.blocks.means[0] < mean(reward.blocks.means)
    return run.profile != "llm_rl" and (has_episodes or began_low)


def is_continuous(entropy: Track, run: RunView) -> bool:
    """A continuous policy's entropy passes through 0 and goes on, so factors mean nothing."""
    sign = -1 if entropy.role == "negated_entropy" else 1
    return any(sign * level < 0 for level in (*entropy.blocks.medians, entropy.last))


def is_a_fraction(track: Track, run: RunView) -> bool:
    return not track.count or track.last <= 1


def began_high(share: Track, run: RunView) -> bool:
    return median(share.blocks.medians[:5]) > 0.4


def is_an_average(track: Track, run: RunView) -> bool:
    """A speed over the whole run, which sinks without a break from an agent's quick start."""
    medians = track.blocks.medians
    return median(medians[len(medians) // 2 : len(medians) * 3 // 4]) < 0.75 * median(
        medians[: len(medians) // 2]
    )


def stands_in(reward_std: Track, run: RunView) -> bool:
    """A deviation of 0 means no spread in any group, whether it is taken within groups or across them."""
    return not is_per_episode(reward_std.metric) and not run.first("zero_std_fraction")


def groups_always_differ(track: Track, run: RunView) -> bool:
    """At every step, some group's completions got different rewards."""
    fraction = run.first("zero_std_fraction")
    return fraction is not None and max(fraction.values) < 1


def reward_varies(track: Track, run: RunView) -> bool:
    reward = run.first(*REWARD_ROLES)
    return reward is not None and len(set(reward.values)) > 1


def loss_varies(track: Track, run: RunView) -> bool:
    """While gradients accumulate, some trainers log a norm of 0 beside each batch's loss."""
    loss = run.first(*LOSS_ROLES)
    return loss is not None and len(set(loss.values)) > 1


def buffer_is_filling(track: Track, run: RunView) -> bool:
    """Until learning starts, off-policy trainers log zeros for the loss and its gradient alike."""
    loss = run.first("critic_loss")
    return loss is not None and not any(loss.values) and reward_varies(track, run)


def training_loss_is_up(track: Track, run: RunView) -> bool:
    loss = run.first("loss")
    return loss is not None and loss.level() > median(loss.blocks.medians)


def task_rewards(run: RunView) -> list[Track]:
    """The series that measure the task itself, where a shaped or total reward is logged beside them."""
    if run.first("reward_after_shaping"):
        unshaped = run.tracks("reward_before_shaping", "reward")[:1]
    else:
        unshaped = run.tracks("reward_before_shaping") if run.first("reward") else []
    parts = [part for part in run.tracks("reward_component") if is_task_reward(part.metric)]
    return [track for track in (*parts, *unshaped) if track.count]


def measures_the_task(track: Track, run: RunView) -> bool:
    if track.role == "reward_component":
        return is_task_reward(track.metric) and bool(track.count)
    return any(track is task for task in task_rewards(run))


def total_has_not_grown(track: Track, run: RunView) -> bool:
    total = run.first("reward_after_shaping", "reward")
    return total is None or not _has_grown(total)


def _task_reward(run: RunView) -> Track | None:
    """A term that has been 0 at every step is switched off, and says nothing of the task."""
    in_use = (task for task in task_rewards(run) if has_ever_moved(task, run))
    return next(in_use, None) or run.first(*REWARD_ROLES)


def _has_grown(reward: Track) -> bool:
    means = reward.blocks.means
    if len(means) < 4:
        return False
    early, late = means[: len(means) // 2], means[-max(2, len(means) // 8) :]
    return mean(late) > quantile(early, 0.9)


def _is_at_the_top(reward: Track) -> bool:
    means = reward.blocks.means
    low, high = min(means), max(means)
    return mean(means[-max(5, len(means) // 20) :]) > low + 0.75 * (high - low)
