"""Reduces a metric's name to plain words, so that `AverageEpRet` and `ep_return/mean` read alike."""

import re
from functools import lru_cache

_UNITS = re.compile(r"\([^)]*\)")
_GLUED = re.compile(r"\b(train|val|valid|test|eval|avg|mean|total|episode|ep)(loss|reward|return|score)")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")

_SPELLINGS = {
    "mean": "avg average means ewma ma",
    "std": "stdev stddev sd deviation",
    "min": "minimum",
    "max": "maximum",
    "reward": "rewards rew rews",
    "return": "returns ret rets",
    "score": "scores",
    "loss": "losses",
    "episode": "ep episodes episodic",
    "length": "len lengths lens",
    "fraction": "frac",
    "grad": "grads gradient gradients",
    "norm": "norms",
    "eval": "evaluation evaluate evaluator validation test testing",
    "train": "training",
    "value": "values vals",
    "completion": "completions",
    "response": "responses",
    "target": "targets",
    "advantage": "adv advantages",
    "coef": "coeff coefficient",
    "reference": "ref",
    "utilization": "util utilisation usage",
    "memory": "mem",
    "cumulative": "cum",
    "tokens": "tok toks",
    "truncated": "truncation",
    "kl": "kld kldiv",
    "approx": "approximate",
    "learning rate": "lr",
    "approx kl": "approxkl",
    "policy kl": "policykl",
    "clip fraction": "clipfrac",
    "grad norm": "gradnorm",
    "q value": "qvalue qvalues qval qvals",
    "q mean": "qmean meanq avgq",
    "q max": "qmax maxq",
    "q min": "qmin minq",
    "v min": "vmin",
    "v max": "vmax",
    "log prob": "logp logps logprob logprobs",
    "log ratio": "logratio",
    "episode reward": "eprew",
    "episode reward mean": "eprewmean",
    "episode length mean": "eplenmean",
}
_CANONICAL = {variant: word for word, variants in _SPELLINGS.items() for variant in variants.split()}

# Wrappers that say where a number came from, not what it is.
_PACKAGING = re.compile(
    r"\b(ray tune|info learner|learner stats|learners|default policy|default optimizer|policy \d+"
    r"|env runners|sampler results|charts|metrics?)\b"
)


@lru_cache(maxsize=16_384)
def words_of(name: str) -> str:
    """The name as lower-case words in one spelling, joined by single spaces."""
    # CleanRL files Q, entropy and KL under "losses/", which says nothing about them.
    folder, separator, rest = name.partition("/")
    if separator and folder.lower() == "losses":
        name = rest if re.search(r"(?i)loss|q.?\d?.?val|kl|entropy|clip|alpha|var|grad", rest) else name
    words = _GLUED.sub(r"\1 \2", " ".join(_WORD.findall(_UNITS.sub(" ", name))).lower())
    spelled = " ".join(_CANONICAL.get(word, word) for word in words.split())
    return " ".join(_PACKAGING.sub(" ", spelled).split())
