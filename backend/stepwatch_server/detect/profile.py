"""Stage 2, the profile: what kind of run this is. Rules ask here, and never guess from a column."""

from collections.abc import Collection, Mapping
from typing import Literal, get_args

from stepwatch_server.detect.roles import is_per_episode

Profile = Literal["supervised", "on_policy", "value_based", "llm_rl"]

_TAG = "profile="

# Each group of roles is one sign, however many of them are logged.
_REWARD = {"reward", "reward_before_shaping", "reward_after_shaping"}
_Q = {"q_mean", "q_min", "q_max", "edge_mass"}
_POLICY = {"policy_loss", "update_kl", "clip_fraction", "clamp_fraction", "negated_entropy"}
_GENERATION = {"truncated_fraction", "zero_std_fraction", "mismatch_kl", "max_log_ratio", "completion_length"}
_SIGNS_OF_RL = (
    *(_REWARD, _Q, _POLICY, _GENERATION),
    *({"critic_loss"}, {"exploration_rate"}, {"episode_length"}, {"eval_reward", "reward_component"}),
)


def chosen_profile(tags: Collection[str]) -> Profile | None:
    """The one that a tag such as `profile=supervised` names."""
    return next((profile for profile in get_args(Profile) if f"{_TAG}{profile}" in tags), None)


def profile_of(roles: Mapping[str, str], tags: Collection[str] = ()) -> Profile:
    """A tag decides. Otherwise the roles of the run's metrics do."""
    if chosen := chosen_profile(tags):
        return chosen
    logged = {
        role if role != "length" else "episode_length" if is_per_episode(metric) else "completion_length"
        for metric, role in roles.items()
    }
    signs = sum(not logged.isdisjoint(group) for group in _SIGNS_OF_RL)
    # Supervised runs log a KL, an entropy or a stray Q too. Only a training reward settles it alone.
    if "loss" in logged and signs < 2 and logged.isdisjoint(_REWARD):
        return "supervised"
    if not logged.isdisjoint(_Q | {"exploration_rate"}):
        return "value_based"
    if not logged.isdisjoint(_GENERATION) or (signs and "reference_kl" in logged):
        return "llm_rl"
    if "critic_loss" in logged and logged.isdisjoint(_POLICY):
        return "value_based"
    return "on_policy" if signs else "supervised"
