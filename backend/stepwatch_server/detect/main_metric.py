"""The one metric that says best how a run is doing."""

from collections.abc import Mapping, Sequence

from stepwatch_server.detect import roles

REWARDS = ("reward", "reward_after_shaping", "reward_before_shaping", "eval_reward")
LOSSES = ("loss", "eval_loss")


def main_metric(
    names: Sequence[str], overrides: Mapping[str, str] | None = None, among: Sequence[str] = REWARDS + LOSSES
) -> str | None:
    """The first name that has the first of the roles in `among` that any has."""
    role_of = roles.assign(names, overrides)
    return next((name for role in among for name in names if role_of.get(name) == role), None)
