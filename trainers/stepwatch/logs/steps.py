"""Which of a record's keys is the step."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from stepwatch.logs.model import LogError
from stepwatch.logs.sink import quoted
from stepwatch.logs.values import plain_name, step_of

# Best first. These mean the step wherever they occur.
_SURE = (
    *("step", "global_step", "global_step/max_steps", "current_steps", "current_step", "global_steps"),
    *("time/total_timesteps", "total_timesteps", "misc/total_timesteps", "timesteps_total"),
    *("num_env_steps_sampled_lifetime", "TotalEnvInteracts", "timestep", "env_step", "total_env_steps"),
    *("train/global_step", "trainer/global_step", "training/global_step", "train/step", "training_step"),
    *("eval/step", "rollout/step"),
)
# These may be a length or a total, so they count only where they rise.
_LIKELY = (
    *("iteration", "iter", "itr", "training_iteration", "update", "num_updates", "env_steps", "epoch"),
    *("episode", "steps", "timesteps", "total_steps", "num_steps", "num_timesteps", "frame", "frames"),
    *("episodes", "epochs", "iterations", "updates", "batch", "batch_idx", "round", "generation"),
)
_RANKS = {plain_name(name): rank for rank, name in enumerate(_SURE + _LIKELY)}

Sample = Sequence[Mapping[str, float]]


def is_step_name(name: str) -> bool:
    return plain_name(name) in _RANKS


def rank_of(name: str) -> int:
    """Lower for a name that more surely means the step."""
    return _RANKS.get(plain_name(name), len(_RANKS))


def is_sure_step_name(name: str) -> bool:
    return rank_of(name) < len(_SURE)


def choose_step_key(sample: Sample) -> str | None:
    """The best-known key that rises through the first records; else one that can only mean the step."""
    names = {name for numbers in sample for name in numbers if is_step_name(name)}
    ranked = sorted(names, key=lambda name: (rank_of(name), name))
    whole = [name for name in ranked if _is_mostly_whole(_column(sample, name))]
    for name in whole:
        column = _column(sample, name)
        # One value, however often repeated, is no evidence against the best sure name.
        is_steady = (
            len(set(column)) == 1 and name == whole[0] and (is_sure_step_name(name) or len(sample) == 1)
        )
        if is_steady or (rises(sample, name) and len(set(column)) > 1):
            return name
    sure = [name for name in ranked if is_sure_step_name(name)]
    if sure and sure[0] not in whole:
        raise LogError(
            f"{quoted(sure[0])} holds fractions, so it cannot be the step; name it with --step-key"
        )
    return sure[0] if sure else None


def find_step_key(sample: Sample, wanted: str) -> str:
    """The key that the user means by `wanted`."""
    names = list(dict.fromkeys(name for numbers in sample for name in numbers))
    matches = [wanted] if wanted in names else [n for n in names if plain_name(n) == plain_name(wanted)]
    if not matches:
        known = ", ".join(map(quoted, names[:12])) + (", ..." if len(names) > 12 else "")
        raise LogError(f"--step-key {quoted(wanted)} names no column of numbers; there are: {known}")
    if not _is_mostly_whole(_column(sample, matches[0])):
        raise LogError(f"--step-key {quoted(wanted)} holds fractions, and steps are whole numbers")
    return matches[0]


def rises(sample: Sample, name: str) -> bool:
    """Whether the key rises, but for the odd restart."""
    moves = [after - before for before, after in pairwise(_column(sample, name)) if after != before]
    falls = sum(move < 0 for move in moves)
    return falls <= max(len(moves) // 5, 1) and falls * 2 <= len(moves)


def _column(sample: Sample, name: str) -> list[float]:
    return [numbers[name] for numbers in sample if name in numbers]


def _is_mostly_whole(column: list[float]) -> bool:
    return sum(step_of(value) is None for value in column) <= len(column) // 10
