"""The little that readers need to know of what a metric's name means."""

import re
from functools import lru_cache


def _any_of(words: str) -> str:
    return rf"(?<![a-z])(?:{words})(?![a-z])"


HELD_OUT_WORD = re.compile(_any_of("val|valid|validate|validation|eval|evaluation|test|dev"), re.IGNORECASE)

_VITAL = re.compile(_any_of("loss|losses") + r"|grad(ient)?[_/ ]?norm", re.IGNORECASE)
_OUTCOME = re.compile(
    "loss|reward|accuracy|perplexity|entropy|"
    + _any_of("acc|ppl|bpb|nll|mse|mae|kl|auc|f1|rew|returns?|score|cost|error|objective"),
    re.IGNORECASE,
)
_SETTING = re.compile(_any_of("scale|weight|coef|coeff|coefficient|threshold|target|beta|window"), re.I)


@lru_cache(maxsize=4096)
def is_held_out(name: str) -> bool:
    return bool(HELD_OUT_WORD.search(name))


@lru_cache(maxsize=4096)
def is_vital(name: str) -> bool:
    """A training loss or a gradient norm. Unlike a reward or an evaluation, every update has one."""
    return bool(_VITAL.search(name)) and not is_held_out(name)


@lru_cache(maxsize=4096)
def is_outcome(name: str) -> bool:
    """It says how well a model does, which shows that the numbers around it come from training."""
    return bool(_OUTCOME.search(name)) and not _SETTING.search(name)
