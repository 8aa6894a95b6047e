"""The table that maps metric names to roles. Patterns match the output of `spelling.words_of`."""

import re
from typing import NamedTuple


class Pattern(NamedTuple):
    role: str | None  # None: the name looks like a role's but means something else
    words: re.Pattern[str]
    dialect: str | None  # applies only when a sibling name has shown this dialect


def _all(*phrases: str, unless: str = "") -> str:
    """Matches names that hold every phrase as whole words, in any order."""
    wanted = "".join(rf"(?=.*\b(?:{phrase})\b)" for phrase in phrases)
    return wanted + (rf"(?!.*\b(?:{unless})\b)" if unless else "")


def _only(phrase: str) -> str:
    """Matches names that are this phrase, give or take words that add nothing to it."""
    return rf"(?:{_FILLER} )*(?:{phrase})(?: {_FILLER})*$"


_FILLER = (
    r"(?:train|trainer|mean|total|step|batch|epoch|iter|global|running|smoothed|ema|stats|ppo|grpo|rl"
    r"|tr|trn|optim|optimizer|model|main|overall|current|smooth|scalars?|summary|log|logs"
    r"|pretrain|pretraining|finetune|inner|reduced|mini|samples|moving|rolling|recent|window|history|performance)"
)
_EVAL = "eval|val|dev|holdout|(?<!reward )valid"
_STATISTIC = "min|max|std|var|variance|p \\d+$|quantile|percentile"
_REWARD = "reward|return|score"
_Q = r"q|qf|qs|y predictions"
_NOT_Q = (
    "loss|error|grad|norm|proj|learning rate|weight|attn|attention|gap|diff|bias|entropy|reg|penalty"
    "|ood|random"  # conservative methods push these down on purpose
)
_GPU = r"gpu|cuda"
_GRAD_NORM = r"grad (?:global |total |l 2 |2 0 |2 )?g?norm|gnorm|norm grad|grad .*global norm"
_BEFORE = "before|raw|unshaped|original|true|extrinsic|pre shaping"
_AFTER = "after|shaped|rlhf|post shaping"
_NOT_REWARD = (
    "loss|length|kl|penalty|grad|norm|normalized|time|model|pred|predicted|error|scale|fraction|rate|count"
    "|num|best|initial|change|advantage|chosen|rejected|margins?|accuracies|to go|q|value|clip|z"
    "|intrinsic|curiosity|env infos"
)
# Words that say whose reward it is or how it was averaged. Any other word makes it a term of the reward.
_WHOLE = (
    r"(?:objective|rollouts?|expl|exploration|env|environment|collect|collector|sampled?|data|critic|actor"
    r"|agent|results|game|episode|per|cumulative|sum|of|last|median|stat|\d+)"
)
_PLAIN_REWARD = rf"(?=.*\b(?:{_REWARD})\b)(?:(?:{_FILLER}|{_WHOLE}|{_REWARD})\b ?)+$"
_SUCCESS = "success (?:rate|ratio|mean)|mean success"

# A sibling name that gives the framework, or the kind of training, away.
DIALECTS = {
    dialect: re.compile(words)
    for dialect, words in {
        "sb3": _all("policy grad loss|rollout episode reward mean|n updates|clip range|time fps"),
        "llm_rl": _all("ppo kl|pg loss|pg clip fraction|ppo clip ratio|response length|vllm kl"),
        "verl": _all("critic score"),
        "openrlhf": _all("ppo clip ratio|group reward std|response clip ratio|vllm kl"),
        "slime": _all("rollout raw reward"),
        "nemo_rl": _all("probs ratio|token mult prob error|gen kl error|gen tokens per sample"),
        "reward_model": _only("margin"),  # TRL's RewardTrainer, whose "rewards" are the model's outputs
        "recent_return": _all(_REWARD, "history|recent|window|rolling|last"),
        "monitor": "l$",  # Gym's episode log has the columns r, l and t
        "episodic": _all("loss pi|episode (?:return|reward|length)|total env interacts"),
        "policy_gradient": _all(
            "completion|zero (?:std|advantage)|clip (?:fraction|ratio)|approx kl|ppo kl|pg loss|vf loss"
            "|probs ratio|policy grad loss|reward (?:before|after)|advantage"
            "|(?<!episode )(?<!eval )reward std"
        ),
        "value_based": _all(f"{_Q}|exploration rate|epsilon|td|c 51", unless=r"proj|config|adam|loss q \d+"),
        "plain_reward": _PLAIN_REWARD,
        "trl": _all("completion (?:mean )?length"),
        "d3rlpy": _all("value scale|time algorithm update"),
        "hf_summary": _all("train runtime|total flos"),
        "state_values": _all("v mean|mean v"),
        "other_kl": _all("recon|reconstruction|elbo|vae|distill|distillation|prior|posterior|reward chosen"),
    }.items()
}

_TABLE: list[tuple[str | None, str] | tuple[str | None, str, str]] = [
    # What the server measures in a table of samples.
    ("sample_repetition", r"samples\b.* repetition$"),
    ("sample_similarity", r"samples\b.* similarity$"),
    # A distributional critic's support. IQL logs statistics of V under the same names.
    ("suggested_v_min", _all("suggested v min")),
    ("suggested_v_max", _all("suggested v max")),
    (None, _all("v min|v max"), "state_values"),
    ("v_min", _all("v min|support min")),
    ("v_max", _all("v max|support max")),
    ("atom_count", _all("(?:n|num) atoms")),
    ("edge_mass", _all("edge|boundary", "mass|prob|probability")),
    ("support_coverage", _all("c 51|support|bounds|q", "coverage")),
    ("target_min", _all("target|tz", "min", unless=f"{_NOT_Q}|length|kl")),
    ("target_max", _all("target|tz", "max", unless=f"{_NOT_Q}|length|kl")),
    # Settings, copies on another axis, and whole-run summaries.
    (None, _all("config|hparams|hp|vs samples|vs tokens|coef|lambda|threshold|hist|histogram|best")),
    # TRL files each reward function under its own name, which may hold any word.
    (
        "reward_component",
        rf"(?!{_PLAIN_REWARD}|.*\b(?:{_STATISTIC}|before|after|change)\b)(?:train )?reward .",
        "trl",
    ),
    (None, _all("val aux|workers|num loss|constant")),
    # The machine.
    ("gpu_errors", _all(_GPU, "errors?|ecc|xid")),
    ("gpu_temperature", _all(_GPU, "temperature|temp")),
    ("gpu_power", _all(_GPU, "power", unless="limit")),
    ("gpu_memory", _all(f"{_GPU}|max active|max reserved|max allocated", "memory", unless="total|free")),
    ("gpu_memory", _all("vram")),
    ("gpu_utilization", _all(_GPU, "utilization")),
    ("throughput", _all("throughput|fps|sps|tps|(?:per|tokens|samples) (?:s|sec|second)", unless=_EVAL)),
    (None, _all("time|timing|timers?|runtime|ms|seconds|latency|duration|perf")),
    # The optimiser.
    ("learning_rate", _all("learning rate")),
    ("exploration_rate", _all("exploration (?:rate|eps|epsilon)")),
    ("exploration_rate", _only("(?:(?:rollout|agent|cur) )?(?:eps|epsilon)")),
    ("loss_scale", _all("loss scale|loss scaler|grad scale|grad scaler|scaler scale|amp scale")),
    ("skipped_total", _all("skipped total|total skipped")),
    ("skipped_update", _all("skipped|found inf", unless="lines|minibatches|samples|groups|prompts|episode")),
    (None, _only("max grad norm")),
    (
        "grad_norm",
        _all(
            _GRAD_NORM, unless=r"var|std|clip(?! grad norm)|layers?|blocks?|weight|bias|h \d+|params?|count"
        ),
    ),
    ("grad_norm", _all(_GRAD_NORM, "(?:before|pre|after|post) clip")),
    ("grad_norm", _only("grad|grad l 2|norm")),
    (None, _all("grad", unless="policy grad")),
    ("input_scale", _all("inputs?|obs|observations?|features?", "scale|std|rms", unless="drifted|loss")),
    # KL and ratios.
    ("log_ratio_limit", _all("log ratio limit")),
    ("max_log_ratio", _all("log ratio", "max")),
    (None, _all("kl", "k [123]|capped|target|beta|weight|min|max|std|ctl|clip|limit", unless="rollout corr")),
    ("policy_loss", _all("policy loss", "with kl")),
    ("mismatch_kl", _all("kl", "rollout corr|vllm|sglang|mismatch|inference|sampler|sample train|error")),
    ("mismatch_kl", _all("probs? diff mean|log prob difference mean|rollout log prob abs diff")),
    ("update_kl", _all("kl", "approx|ppo kl|old|mean kl loss|policy kl|update|previous", unless="reference")),
    (None, _all("kl"), "other_kl"),
    (None, _all("kl", _EVAL)),
    ("reference_kl", _all("kl", "reference|objective|penalty|actor kl loss")),
    ("update_kl", _all("kl"), "episodic"),
    ("reference_kl", _all("kl")),
    # Fractions. "clip" means truncation beside a length, and PPO's clipping elsewhere.
    (None, _all("prompt|terminated|aborted|probs ratio", unless="zero")),
    (None, _all(_EVAL, "clip|clipped|truncated|entropy|zero|length|clamp|std|min|max")),
    ("truncated_fraction", _all("completion|response|length", "clip ratio|clipped ratio|clip fraction")),
    ("truncated_fraction", _all("truncated|hit max|overlong", "fraction|ratio|rate")),
    ("zero_std_fraction", _all("zero (?:std|advantage|variance|var)", "fraction|ratio|rate")),
    ("clamp_fraction", _all("clamp|clamped", "fraction|ratio|rate", unless=r"low|high|step \d+")),
    (
        "clip_fraction",
        _all(
            "clip (?:fraction|ratio|rate)|fraction clipped", unless="lower|low|high|vf|val|value|tis|min|max"
        ),
    ),
    (None, _all("clip|clamp")),
    # Entropy. `entropy_loss` is minus the entropy in SB3 and plus in the LLM frameworks.
    ("negated_entropy", _all("entropy loss", unless="cross"), "sb3"),
    ("entropy", _all("entropy loss", unless="cross"), "llm_rl"),
    ("entropy", "loss policy entropy$"),  # OpenAI Baselines files it with the losses
    ("negated_entropy", _all("log pis?", unless=_STATISTIC)),
    (None, _all("entropy", f"loss|objective|target|bonus|alpha|weight|beta|{_STATISTIC}", unless="cross")),
    ("entropy", _all("entropy", unless="cross|attention|attn|router|codebook")),
    # Q.
    ("q_mean", _only("value scale")),
    (None, _all(_Q, "target", unless="loss")),
    ("q_std", _all(_Q, "std", unless=_NOT_Q)),
    ("q_min", _all(_Q, "min", unless=_NOT_Q)),
    ("q_max", _all(_Q, "max", unless=_NOT_Q)),
    ("q_mean", _all(_Q, "mean|value|predictions|pred|predicted|est|estimate", unless=_NOT_Q)),
    ("q_mean", _only(r"(?:critic )?qf?(?: \d)?")),
    # Losses.
    (
        None,
        _all("loss", "delta|alpha|aux|temperature|temp|beta|reg|z|balancing|balance|ppl|weight|unclipped"),
    ),
    (None, _all("loss", _STATISTIC)),
    ("eval_loss", _all("loss|cross entropy|nll", _EVAL)),
    ("policy_loss", _all("loss", "actor|pg|pi|surrogate|policy", unless="value|vf|critic|bc")),
    ("critic_loss", _all("loss", "critic|value|vf|v|q|qf|td|baseline|bellman|dqn|c 51|iqn")),
    ("critic_loss", _all("(?:td|bellman) error", unless=_STATISTIC)),
    ("policy_loss", _only("loss(?: loss)?"), "policy_gradient"),
    ("critic_loss", _only("loss(?: loss)?"), "value_based"),
    ("loss", _only(rf"(?:(?:lm )?loss (?:{_FILLER} )*)?(?:(?:masked )?l?lm |ce |nll |mse |sft |dpo )?loss")),
    ("loss", _only("(?:loss )?(?:language )?(?:cross entropy|nll)(?: loss)?|loss per token")),
    ("loss_component", _all("loss")),
    ("loss_component", _only("ce|mse|bpb|bpc|ppl|perplexity")),
    # Lengths.
    ("length", _all("completion|response|episode|generation", "length|token count", unless=_STATISTIC)),
    ("length", _only("(?:rollout |nb )?episode steps|gen tokens per sample")),
    # Rewards. verl's critic/returns are targets, and its critic/rewards include the KL penalty.
    (None, _all("critic return|ppo return|non score")),
    (None, _all(_REWARD), "reward_model"),
    # Beside a recent return, Baselines' plain one is the mean of the whole run, which hides a fall.
    (None, _all(_REWARD, "rollout return$|all time|overall|lifetime", unless="history"), "recent_return"),
    ("eval_reward", _all(_EVAL, "accuracy"), "nemo_rl"),
    ("reward_component", _only("env (?:all )?correct")),
    ("reward_after_shaping", _only("critic reward"), "verl"),
    ("reward_after_shaping", _only("return"), "openrlhf"),
    (None, _all("critic reward", _STATISTIC), "verl"),
    ("eval_reward", _all("(?:normalized|d 0 rl) (?:score|return)", unless=_STATISTIC)),  # D4RL's
    ("eval_reward", "(?:environment|eval)$", "d3rlpy"),
    ("eval_reward", _all(_EVAL, _SUCCESS)),
    ("reward_component", _all(_SUCCESS), "plain_reward"),
    ("reward", _all(_SUCCESS)),
    (None, _all(_REWARD, _NOT_REWARD)),
    # Dice, FID and the like: a score with a name of its own may well be better when lower.
    (None, _all(rf"(?!(?:{_FILLER}|{_WHOLE}|{_EVAL}|{_BEFORE}|{_STATISTIC}|reward) )[a-z]+ score")),
    (None, _all(_REWARD, f"{_BEFORE}|{_AFTER}", _STATISTIC)),
    ("reward", "r$", "monitor"),
    ("reward", _only("rollout raw reward")),
    (None, _only("rollout (?:reward|return)"), "slime"),
    ("eval_reward", "(?=eval )" + _all("eval", unless="step|fraction|ratio|count|median"), "slime"),
    ("reward_before_shaping", _all(_REWARD, _BEFORE)),
    ("reward_after_shaping", _all(_REWARD, _AFTER)),
    *(
        (role, _only(rf"(?:(?:rollout|critic|group|episode|expl|{word}) )*(?:{_REWARD})(?: {word})?"))
        for role, word in [
            ("reward", "mean"),
            ("reward_std", "std"),
            ("reward_min", "min"),
            ("reward_max", "max"),
        ]
    ),
    (None, _all(_REWARD, _STATISTIC)),
    ("reward_component", _all("reward", "component|func|fn|bonus", unless=_EVAL)),
    (None, r"eval (?:episode )?reward (?!mean|total|episode|sum)[a-z]"),
    ("eval_reward", _all(_EVAL, _REWARD, unless="format|func|fn|f 1|bleu|rouge")),
    ("eval_reward", _all("val core", "mean")),
    ("eval_reward", _all("eval", r"pass (?:at )?\d+")),
    ("reward", _PLAIN_REWARD),
    (None, _all(_EVAL, _REWARD)),
    ("reward_component", _all("reward", unless="policy reward"), "plain_reward"),
    ("reward", _all("reward|return", "episode|total reward|expl|exploration|env|collect", unless="policy")),
    ("reward_component", _all("reward", unless="policy reward")),
]

PATTERNS = tuple(Pattern(row[0], re.compile(row[1]), row[2] if len(row) == 3 else None) for row in _TABLE)
