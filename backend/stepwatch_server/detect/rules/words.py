"""What the built-in rules say. A message names its steps, so that it is still true when it is read."""

from stepwatch_server.detect.condition import Diagnosis

_ROLL_BACK = "Roll back to a checkpoint from before step {onset}."
_SPAN = "between steps {onset} and {step}"
_ROSE = f"{{metric}} rose from {{baseline}} to {{value}} {_SPAN}."
_FELL = f"{{metric}} fell from {{baseline}} to {{value}} {_SPAN}."
_GREW = f"{{metric}} grew to {{value}} {_SPAN}, {{ratio}} times the {{baseline}} that it kept within before."
_STOOD = f"{{metric}} was around {{value}} {_SPAN}"

# Divergence.
LOSS = Diagnosis(
    "Loss is diverging",
    _ROSE,
    (
        "The learning rate is likely too high for this phase, or the warm-up too short.",
        "A stretch of bad data or a low-precision overflow may have damaged the weights.",
    ),
    (
        _ROLL_BACK,
        "Resume with a lower learning rate or tighter gradient clipping, or skip the batches near the onset.",
    ),
)
LOSS_UP = LOSS._replace(title="Loss has risen and stayed up")
LOSS_SPIKE = LOSS._replace(
    title="Loss spiked",
    message="{metric} spiked to {value} at step {step}, against {baseline} before.",
    advice=("If it heals, nothing need be done. If it repeats, look at the batches around step {onset}.",),
)
Q = Diagnosis(
    "Q is running away",
    _GREW,
    (
        "Likely an overestimation loop: bootstrapped targets feed on the critic's own errors.",
        "A loss term, reward scale or target update that changed near the onset may have started it.",
    ),
    (_ROLL_BACK, "Try a lower critic learning rate, slower target updates, double Q or a conservative term."),
)
Q_BOUND = Q._replace(
    title="Q is past what the rewards allow",
    message=_STOOD + ". With max |reward| / (1 - gamma) and a margin for error, it cannot pass {baseline}.",
)
Q_RETURNS = Q._replace(
    title="Q is far beyond the returns",
    message=_STOOD + ", but the episodes' returns cannot account for more than {baseline}.",
)
RL_LOSS = Q._replace(
    title="Loss is running away",
    causes=("The value targets are likely growing without bound, or the learning rate is too high.",),
    advice=(_ROLL_BACK, "Check the scale of rewards and targets, and try a lower learning rate."),
)

# KL.
_BOUND_THE_RATIO = (
    "Bound the log-ratio before the exponential (stepwatch.probes.k3 does), not the result after."
)
OVERFLOW = Diagnosis(
    "KL overflow broke the gradients",
    "{metric} turned {value} at step {first_step} while {kl_metric} was still finite ({kl}){context}.",
    (
        "Likely exp() overflowed in the k3 KL or the importance ratio. A cap after it keeps the value "
        "finite, but backward gives 0 * inf = NaN.",
        "Padding positions with extreme log-probabilities can do the same.",
    ),
    ("Roll back to a checkpoint from before step {onset}: the weights are likely ruined.", _BOUND_THE_RATIO),
)
OVERFLOW_SKIPPED = OVERFLOW._replace(
    title="KL overflow, update skipped",
    message=OVERFLOW.message + " The update was skipped.",
    advice=(_BOUND_THE_RATIO,),
)
OVERFLOW_SUSPECTED = OVERFLOW._replace(
    title="Non-finite gradient beside a finite KL",
    advice=("If no loss scaler or guard skips such steps, the weights are at risk.", _BOUND_THE_RATIO),
)
OVERFLOW_NEAR = Diagnosis(
    "Log-ratio is nearing overflow",
    "{metric} reached {value} at step {step}; exp() overflows at {baseline} in this dtype.",
    ("The policy has likely made some token far less probable than the reference does.",),
    (_BOUND_THE_RATIO, "Guard the optimiser step, so that one overflow cannot reach the weights."),
)
_KL_STOOD = _STOOD + "; a sound run stays well below {baseline}."
REFERENCE_KL = Diagnosis(
    "KL to the reference is high",
    _KL_STOOD,
    (
        "The policy has likely left the reference far behind, or a few tokens dominate the k3 estimate.",
        "If it is so from the first step, the two models differ in weights, tokenisation or masking.",
    ),
    ("Read some completions. Raise the KL coefficient or lower the learning rate.", _BOUND_THE_RATIO),
)
UPDATE_KL = Diagnosis(
    "Policy updates are too large",
    _KL_STOOD,
    ("Each update likely moves the policy far outside its trust region; small action noise magnifies this.",),
    ("Lower the learning rate or the epochs per batch, or stop each update at a target KL.",),
)
MISMATCH_KL = Diagnosis(
    "Rollouts and trainer disagree",
    _KL_STOOD,
    ("The inference engine likely differs from the trainer in precision, kernels or weights.",),
    ("Check weight synchronisation, and apply an importance correction per sequence.",),
)
KL_SPIKE = REFERENCE_KL._replace(title="KL spiked", message="{metric} spiked to {value} at step {step}.")
KL_SPIKES = REFERENCE_KL._replace(
    title="KL keeps spiking", message=f"{{metric}} spiked repeatedly {_SPAN}, to {{value}}."
)
KL_NEGATIVE = Diagnosis(
    "KL is negative",
    _STOOD + "; a true KL cannot be below 0.",
    ("Sampling likely differs from the policy: top-k, a minimum length, or padding on the wrong side.",),
    ("Sample from the plain policy, and check the padding side.",),
)

# A C51 support.
_SUGGESTED = "[{suggested_v_min}, {suggested_v_max}]"
_WRONG_SCALE = (
    "The support was likely sized for another scale of rewards or inputs, or per step, not per return."
)
_REBUILD = f"Rebuild the support as {_SUGGESTED}."
SUPPORT_NARROW = Diagnosis(
    "Support is too narrow",
    "By step {step} values spanned [{low}, {high}], and the support [{v_min}, {v_max}] covered "
    f"{{coverage:.2%}} of that. Suggested bounds: {_SUGGESTED}.",
    (_WRONG_SCALE, "Clamped targets all look alike, which can pass for gradient collapse."),
    (_REBUILD,),
)
SUPPORT_CUTS_OFF = SUPPORT_NARROW._replace(
    message=f"{_STOOD}, at the edge of the support [{{v_min}}, {{v_max}}], while rewards implied a return "
    f"of {{implied_return}}. Suggested bounds: {_SUGGESTED}."
)
SUPPORT_PRESSED = Diagnosis(
    "Values press against the support's edge",
    f"{_STOOD}, at the edge of the support [{{v_min}}, {{v_max}}]. Q cannot leave the support, so the true "
    f"range may be wider. Suggested bounds: at least {_SUGGESTED}.",
    (_WRONG_SCALE,),
    (_REBUILD, "Log each episode's return and length, or the unclamped targets, which show the true range."),
)
SUPPORT_WIDE = Diagnosis(
    "Support is too wide",
    "By step {step} values spanned [{low}, {high}]: {atoms_used} atoms, or {share_used:.2%} of the support "
    f"[{{v_min}}, {{v_max}}]. Suggested bounds: {_SUGGESTED}.",
    (_WRONG_SCALE,),
    (_REBUILD,),
)

# Non-finite values.
_NAN_CAUSE = (
    "Likely an overflow, a log or division at zero, or a bad batch; once in the weights, a NaN stays."
)
NONFINITE = Diagnosis(
    "Non-finite values",
    "{metric} turned {value} at step {onset}{since}{before}.",
    (_NAN_CAUSE, "If one rank shows it first and again after a restart, its GPU may be faulty."),
    (
        _ROLL_BACK,
        "Skip updates with non-finite gradients, and find the operation with torch.autograd.detect_anomaly.",
    ),
)
NONFINITE_ONCE = Diagnosis(
    "Non-finite value",
    "{metric} was {value} at step {onset}{before}.",
    (_NAN_CAUSE,),
    ("If it repeats, look at that step's batch, and guard the optimiser step.",),
)
NONFINITE_ASIDE = NONFINITE._replace(
    causes=("The metric's own arithmetic may be at fault, such as a mean of nothing or unmasked padding.",),
    advice=("See whether the loss and the gradients are still finite.",),
)
SKIP = Diagnosis(
    "Update with non-finite gradients",
    "{metric} was {value} at step {onset}. A loss scaler or guard skips such steps now and then, harmlessly.",
)
SKIPPING = Diagnosis(
    "Updates keep being skipped",
    NONFINITE.message,
    ("The gradients likely overflow whatever the loss scale, and each skipped update is lost.",),
    ("Use bf16 in place of fp16, or find the operation that overflows.",),
)
HIDDEN_NAN = Diagnosis(
    "Loss of exactly 0 is likely a hidden NaN",
    f"{{metric}} was exactly 0 {_SPAN}{{before}}{{gradient}}.",
    (
        "Hugging Face's Trainer logs 0.0 when every loss in a window is non-finite.",
        "Batches whose labels are all masked give the same.",
    ),
    ("Set logging_nan_inf_filter=False to see the real loss, and roll back to before step {onset}.",),
)

# Gradients.
GRADIENTS_EXPLODE = Diagnosis(
    "Gradients are exploding",
    _GREW,
    ("The learning rate is likely too high, or the loss is unstable. Clipping hides this but is no cure.",),
    ("If loss or reward follows, roll back to before step {onset} and lower the learning rate.",),
)
GRADIENT_SPIKE = Diagnosis(
    "Gradient spike",
    "{metric} spiked to {value} at step {step}, {ratio} times the {baseline} that it usually keeps within.",
    ("Likely one outlying batch or token.",),
    ("One spike that heals does little harm if gradients are clipped. Look at the batch if it repeats.",),
)
GRADIENTS_COLLAPSE = Diagnosis(
    "Gradients have collapsed",
    _FELL + " The task did not look solved.",
    (
        "A change of reward, target or input scale has likely saturated the network or flattened the loss.",
        "In group-based RL, every completion may be getting the same reward, or the grader may have broken.",
    ),
    ("Look at what changed at step {onset}, and at the spread of rewards and targets.",),
)
NO_GRADIENT = Diagnosis(
    "No gradient from the start",
    "{metric} was exactly 0 up to step {step}, so the model was not learning.",
    (
        "Every sample likely gets the same reward, so that all advantages are 0.",
        "The loss may be detached from the parameters, or fully masked.",
    ),
    ("Read some completions and their rewards, and check which parameters receive a gradient.",),
)
GRADIENT_BLOCKED = Diagnosis(
    "No gradient, though rewards differ",
    "{metric} was exactly 0 up to step {step}, while completions of one prompt got different rewards.",
    ("The loss is likely detached from the parameters or fully masked, or every parameter is frozen.",),
    ("Check which parameters receive a gradient, and the completion mask.",),
)

# Reward, and what a policy does.
REWARD_COLLAPSE = Diagnosis(
    "Reward has collapsed",
    _FELL,
    (
        "An update has likely destroyed the policy: look at KL, entropy and the gradient norm at the onset.",
        "The environment or the reward function may have broken.",
    ),
    ("Look at some episodes or completions.", "Roll back to before step {onset} and take smaller updates."),
)
REWARD_SETBACK = REWARD_COLLAPSE._replace(title="Reward has fallen back", advice=REWARD_COLLAPSE.advice[:1])
HACKING = Diagnosis(
    "Reward rises while the task's own reward falls",
    _FELL + " The total reward rose meanwhile.",
    ("The policy is likely exploiting the shaping or format terms instead of solving the task.",),
    ("Read recent completions, and reweight or repair the term that is rising.", _ROLL_BACK),
)
LENGTH_COLLAPSE = Diagnosis(
    "Completions have become very short",
    _FELL + " The task's reward did not improve.",
    ("The policy has likely learned to stop at once: a length or KL penalty outweighs the task's reward.",),
    ("Read some completions, and weaken the penalties that grow with length.", _ROLL_BACK),
)
LENGTH_RUNAWAY = Diagnosis(
    "Completions keep growing",
    _ROSE + " The task's reward did not improve.",
    ("The policy is likely repeating itself or has lost its stop token, or a reward pays for length.",),
    (
        "Read the ends of some completions. Penalise overlong ones, and check what pays for length.",
        _ROLL_BACK,
    ),
)
ENTROPY_COLLAPSE = Diagnosis(
    "Entropy has collapsed",
    f"Entropy ({{metric}}) shrank from {{baseline}} to {{value}} {_SPAN}. Reward did not improve.",
    ("The policy has likely become deterministic before solving the task, and no longer explores.",),
    ("Look for repeated outputs. Raise the entropy bonus or upper clip range, or lower the learning rate.",),
)
ENTROPY_EXPLOSION = Diagnosis(
    "Entropy is exploding",
    _GREW,
    ("The policy is likely dissolving into noise, through too large an entropy bonus or unstable updates.",),
    ("Look for gibberish in the outputs. Lower the entropy bonus or the learning rate.",),
)
_OF = f" {_SPAN} ({{metric}})."
REPETITION = Diagnosis(
    "The model is repeating itself",
    "{value:.0%} of the phrases in its samples were repeats" + _OF,
    (
        "A reward likely pays for a word or for length.",
        'If it is one character, such as "!", the logits are likely NaN, or the sampler has bad weights.',
    ),
    ("Compare the samples from before and after the onset, and see which reward they earn.", _ROLL_BACK),
)
ALIKE = Diagnosis(
    "The model gives every prompt the same answer",
    "Its samples had {value:.0%} of their word pairs in common" + _OF,
    ("The policy has likely collapsed onto one output that earns a safe reward.",),
    REPETITION.advice,
)
ZERO_ADVANTAGE = Diagnosis(
    "Groups give no learning signal",
    "In {value:.1%} of groups every completion got the same reward" + _OF,
    ("The prompts are likely too hard, the reward too coarse, or the completions all alike.",),
    ("Filter prompts by difficulty, add partial credit, or raise the temperature or the group size.",),
)
ZERO_SPREAD = ZERO_ADVANTAGE._replace(
    message=f"{{metric}} was exactly 0 {_SPAN}: every completion got the same reward."
)
TRUNCATION = Diagnosis(
    "Completions are being cut off",
    "{value:.1%} of completions hit the length limit" + _OF,
    ("The limit is likely too low, the stop token is wrong, or the policy has learned to ramble.",),
    ("Read the ends of some completions. Raise the limit, or penalise or mask truncated ones.",),
)
CLAMP = Diagnosis(
    "The log-probability clamp is binding",
    "{value:.1%} of log-probabilities were clamped and gave no gradient" + _OF,
    ("The action noise is likely so small that the density passes the clamp. That need not stall a run.",),
    ("Widen the clamp or raise the noise, and compare with a control run.",),
)
CLIP = Diagnosis(
    "Most of each update is clipped",
    "{value:.1%} of samples were outside the clip range" + _OF,
    ("The policy likely moves too far per batch, or the rollouts are stale.",),
    ("Lower the learning rate or the epochs per batch.",),
)

# Changes that call for a look.
SCALE = Diagnosis(
    "Sudden change of scale",
    "{metric} went from about {baseline} to {value} at step {onset}.",
    ("Normalisation or reward scaling was likely switched or reloaded, or the data source changed.",),
    ("If this was meant, check what depends on the scale: a C51 support, clipping, the learning rate.",),
)
OVERFITTING = Diagnosis(
    "Held-out loss is rising",
    _ROSE,
    ("The model is likely overfitting, since the training loss has not risen.",),
    ("Keep a checkpoint from before step {onset}.",),
)
THROUGHPUT = Diagnosis(
    "Throughput has dropped",
    _FELL,
    ("Likely a throttled or shared GPU, slow storage, or samples that have grown longer.",),
    ("Compare GPU clocks and temperatures, data loading time and sequence lengths with earlier in the run.",),
)
GPU_ERRORS = Diagnosis(
    "GPU errors",
    "{metric} began to count errors at step {onset}, and was {value} at step {step}.",
    ("The GPU's memory may be failing, which can corrupt weights without a crash.",),
    ("Save a checkpoint, read `nvidia-smi -q` and the kernel log, and move the job if the count rises.",),
)
