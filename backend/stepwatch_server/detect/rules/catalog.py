"""The built-in rules on metrics: their settings, and their rows. docs/rules.md describes them."""

from collections.abc import Sequence
from functools import partial
from math import inf
from typing import ClassVar, get_args

from stepwatch_server.detect.condition import Diagnosis, Factor, Samples, Share
from stepwatch_server.detect.liveness_rules import LIVENESS_RULES, LivenessCondition
from stepwatch_server.detect.roles import LOSS_ROLES, Q_ROLES, REWARD_ROLES
from stepwatch_server.detect.rules import circumstances as when
from stepwatch_server.detect.rules import limits, returns, words
from stepwatch_server.detect.rules.nonfinite import NonFinite
from stepwatch_server.detect.rules.overflow import KlOverflow
from stepwatch_server.detect.rules.rows import TREND, Level, Row, RowRule
from stepwatch_server.detect.rules.support import BoundsMismatch
from stepwatch_server.detect.tests.excess import ZERO, Bound, Runaway
from stepwatch_server.detect.tests.reading import DOWN, UP
from stepwatch_server.detect.tests.shift import Shift

# Strengths, in deviations. The best stretch is the luckiest of many, so chance alone gives about three.
_LIKELY, _CLEAR, _CERTAIN = 4, 6, 8
# Shares of the run.
_A_MOMENT, _A_WHILE, _LONG, _MUCH = 0.005, 0.03, 0.1, 0.3
_ESTABLISHED = 20  # samples for which a level must have held not to be a lucky streak

_ENTROPY = ("entropy", "negated_entropy")
_VALUE_BASED = when.in_profile("value_based")


class Divergence(RowRule, frozen=True, kw_only=True, tag="divergence"):
    """Loss, critic loss or Q is running away"""

    needs: ClassVar = "Log the training loss, or mean Q."

    loss_factor: Factor = 2.0  # times its best level
    q_factor: Factor = 7.0  # times its earlier range
    rl_loss_factor: Factor = 300.0  # a squared error: the square of Q's factor, with room for a heavy tail
    samples: Samples = 6

    def rows(self) -> Sequence[Row]:
        lasting = partial(Level, samples=self.samples, share=_A_MOMENT)
        smooth = partial(lasting, samples=min(TREND, self.samples))
        loss, q, rl_loss = self.loss_factor, self.q_factor, self.rl_loss_factor
        raised, far = (1 + loss) / 2, 30 * loss
        growth = (when.reward_has_grown,)
        in_part = (when.is_part_of_a_total,)
        return (
            Row(
                ("loss",),
                Shift(UP, "factor", undoes=0.5),
                words.LOSS,
                page=(
                    lasting(loss, strength=_CLEAR),
                    lasting((loss + raised) / 2, share=_LONG, strength=2 * _CERTAIN),
                ),
                only=when.should_fall,
            ),
            Row(
                ("loss", "loss_component"),
                Shift(UP, "factor", undoes=0.5),
                words.LOSS,
                page=(lasting(10 * loss, strength=_CLEAR), smooth(far, share=0, strength=_CLEAR)),
                unless=in_part,
                only=when.should_fall,
            ),
            Row(
                ("loss",),
                Shift(UP, "factor", undoes=1 / 3),
                words.LOSS_UP,
                page=(lasting(5 * loss, strength=_CLEAR, witnesses=2),),
                warn=(lasting(raised, samples=2 * self.samples, strength=_CLEAR, unless=(when.is_rl,)),),
            ),
            Row(("loss",), Runaway(), words.LOSS, (smooth(far, share=0),), only=when.should_fall),
            Row(("loss",), Runaway(), words.LOSS_SPIKE, warn=(Level(far),), only=when.should_fall),
            Row(Q_ROLES, Bound(returns.q_limit_by_config, "reward bound"), words.Q_BOUND, (Level(1, TREND),)),
            Row(
                Q_ROLES,
                Runaway(floor=limits.small_q),
                words.Q,
                page=(smooth(q, unless=growth), smooth(q * q), smooth(q / 2, witnesses=2)),
                warn=(smooth(q * 2 / 3, unless=growth),),
                unless=(*in_part, returns.q_is_explained),
            ),
            Row(
                ("q_mean",),
                Bound(returns.q_limit_by_returns, ""),
                words.Q_RETURNS,
                page=(Level(2, _ESTABLISHED, 2 * _LONG), smooth(100), smooth(1, witnesses=2)),
                warn=(smooth(2),),
            ),
            Row(
                (*LOSS_ROLES, "loss_component"),
                Runaway(floor=limits.small_loss),
                words.RL_LOSS,
                page=(
                    lasting(rl_loss, unless=growth),
                    lasting(30 * rl_loss),
                    lasting(rl_loss / 5, witnesses=2),
                ),
                warn=(lasting(rl_loss / 5, unless=growth),),
                unless=in_part,
            ),
        )


class GradientExplosion(RowRule, frozen=True, kw_only=True, tag="gradient_explosion"):
    """The gradient norm is far above its earlier range"""

    needs: ClassVar = "Log grad_norm, from before clipping."

    factor: Factor = 100.0  # lasting, it is critical; a tenth of it warns, as does one spike of ten times it
    samples: Samples = 8

    def rows(self) -> Sequence[Row]:
        lasting = partial(Level, samples=self.samples, share=_A_MOMENT, strength=_LIKELY)
        factor, growth = self.factor, (when.reward_has_grown,)
        page = (lasting(factor, unless=growth), lasting(10 * factor), lasting(factor / 10, witnesses=2))
        warn = (lasting(factor / 10, unless=growth), lasting(factor))
        return (
            Row(("grad_norm",), Runaway(), words.GRADIENTS_EXPLODE, page, warn),
            Row(("grad_norm",), Runaway(), words.GRADIENT_SPIKE, warn=(Level(10 * factor),)),
        )


class GradientCollapse(RowRule, frozen=True, kw_only=True, tag="gradient_collapse"):
    """The gradient has vanished, and the task is not solved"""

    needs: ClassVar = "Log grad_norm, and a reward or the loss."

    factor: Factor = 100.0  # below its usual level
    samples: Samples = 16

    def rows(self) -> Sequence[Row]:
        lasting = partial(Level, self.factor, self.samples, _A_WHILE, strength=_CLEAR)
        return (
            Row(
                ("grad_norm",),
                Runaway(DOWN),
                words.GRADIENTS_COLLAPSE,
                # A norm that slides down over the whole run is more likely convergence than a fault.
                page=(lasting(unless=(when.fell_gradually,)), lasting(witnesses=1)),
                warn=(lasting(),),
                unless=(when.is_solved,),
            ),
            Row(
                ("grad_norm",),
                ZERO,
                words.GRADIENT_BLOCKED,
                page=(Level(samples=min(self.samples, _ESTABLISHED // 4)),),
                unless=(when.has_ever_moved,),
                only=when.groups_always_differ,
            ),
            Row(
                ("grad_norm",),
                ZERO,
                words.NO_GRADIENT,
                # With small groups and sparse rewards, a run can open with many steps that have no signal.
                page=(
                    Level(samples=_ESTABLISHED, unless=(when.reward_varies, when.loss_varies)),
                    Level(samples=2 * _ESTABLISHED),
                ),
                unless=(when.has_ever_moved, when.buffer_is_filling),
            ),
        )


class RewardCollapse(RowRule, frozen=True, kw_only=True, tag="reward_collapse"):
    """Reward has fallen from its peak and stays down"""

    needs: ClassVar = "Log the mean reward, or each episode's return."

    lost: Share = 0.75  # of the way from the peak back to where the run began
    samples: Samples = 8

    def rows(self) -> Sequence[Row]:
        most, nearly_all = self.lost, (1 + self.lost) / 2
        lasting = partial(Level, samples=self.samples, share=_A_WHILE, at_most=500, strength=_CERTAIN)
        brief = partial(lasting, samples=min(self.samples, 5), strength=_LIKELY, witnesses=2)
        alone = (when.has_better_measure, when.is_still_exploring)
        # An agent learning from scratch opens with dips and lucky streaks, so it must have earned its peak.
        learned = partial(lasting, settled=_ESTABLISHED, earned=_LIKELY, unless=alone)
        pretrained = partial(lasting, settled=TREND, unless=(*alone, when.is_an_agent))
        page = (
            # A greedy policy flips with small changes of Q, so DQN and its kin often forget for a while.
            learned((1 + nearly_all) / 2, unless=(*alone, _VALUE_BASED)),
            learned(nearly_all, share=_LONG, at_most=inf),
            learned(most, share=_MUCH, at_most=inf, settled=2 * _ESTABLISHED),
            learned(nearly_all, share=_MUCH, at_most=inf, strength=_LIKELY, settled=5 * _ESTABLISHED),
            learned(2, share=_LONG, strength=2 * _CERTAIN, earned=-inf),
            learned(most * 2 / 3, strength=_CLEAR, witnesses=1, unless=()),
            brief(most, settled=_ESTABLISHED, earned=_LIKELY),
            pretrained(nearly_all, settled=_ESTABLISHED),
            pretrained(most, share=_MUCH, strength=_CLEAR),
            pretrained(most * 2 / 3, strength=_CLEAR, witnesses=1),
            brief(most, unless=(when.is_an_agent,)),
        )
        # A flat reward has no gain, so any dip loses all of it, and only the dip's strength counts.
        setback = partial(lasting, most * 2 / 3, strength=_CLEAR, settled=_ESTABLISHED)
        warn = (
            setback(strength=_LIKELY, earned=_LIKELY),
            setback(),
            setback(settled=_ESTABLISHED // 2, unless=(when.is_an_agent,)),
        )
        return (
            Row(REWARD_ROLES, Shift(DOWN, "gain", label="peak"), words.REWARD_COLLAPSE, page),
            Row(REWARD_ROLES, Shift(DOWN, "gain", label="peak"), words.REWARD_SETBACK, warn=warn),
        )


class RewardHacking(RowRule, frozen=True, kw_only=True, tag="reward_hacking"):
    """The total reward rises while the task's own reward falls"""

    needs: ClassVar = "Log the reward before shaping, or a component named for accuracy, beside the total."
    one_per_run: ClassVar = True

    fall: Share = 0.2  # of the task's reward at its best
    gone: Share = 0.8  # the fall that is critical

    def rows(self) -> Sequence[Row]:
        lasting = partial(Level, samples=_ESTABLISHED // 2, share=_LONG)
        return (
            Row(
                ("reward_before_shaping", "reward", "reward_component"),
                Shift(DOWN, "level"),
                words.HACKING,
                page=(lasting(max(self.gone, self.fall), strength=_LIKELY),),
                warn=(lasting(self.fall, strength=_CLEAR),),
                unless=(when.total_has_not_grown,),
                only=when.measures_the_task,
            ),
        )


class LengthChange(RowRule, frozen=True, kw_only=True):
    """Completions change length as the policy learns, so only a change that buys nothing is a failure."""

    needs: ClassVar = "Log the mean length of the completions, and the reward."

    factor: Factor
    samples: Samples = 5

    def _row(self, bad: int, text: Diagnosis) -> Row:
        lasting = partial(Level, samples=self.samples, share=_A_WHILE, strength=_CLEAR)
        return Row(
            ("length",),
            Shift(bad, "factor", label="before"),
            text,
            page=(lasting(self.factor, witnesses=1), lasting(self.factor**3)),
            warn=(lasting(self.factor),),
            unless=(when.task_has_improved,),
            only=when.is_completion_length,
        )


class LengthCollapse(LengthChange, frozen=True, kw_only=True, tag="length_collapse"):
    """Completions have become very short, with no gain in the task"""

    factor: Factor = 2.5

    def rows(self) -> Sequence[Row]:
        return (self._row(DOWN, words.LENGTH_COLLAPSE),)


class LengthRunaway(LengthChange, frozen=True, kw_only=True, tag="length_runaway"):
    """Completions keep growing, with no gain in the task"""

    factor: Factor = 2.0

    def rows(self) -> Sequence[Row]:
        return (self._row(UP, words.LENGTH_RUNAWAY),)


class DegenerateText(RowRule, frozen=True, kw_only=True, tag="degenerate_text"):
    """Samples repeat themselves, or are all alike"""

    needs: ClassVar = "Log what the model writes, with run.log_samples()."

    repetition: Share = 0.8  # of a sample's phrases; half of it, where that is new, warns
    similarity: Share = 0.9
    samples: Samples = 3

    def rows(self) -> Sequence[Row]:
        # Grids and tables repeat by nature, and a task may have one right answer.
        new = partial(Level, samples=self.samples, strength=_CLEAR, unless=(when.began_high,))
        seconded = new(strength=_LIKELY, witnesses=1)
        loops, alike = Bound(self.repetition, "critical if it lasts"), Bound(self.similarity, "")
        warn = (new(0.5), Level(samples=_ESTABLISHED))
        return (
            Row(("sample_repetition",), loops, words.REPETITION, (new(), seconded), warn),
            Row(("sample_similarity",), alike, words.ALIKE, (seconded,), (new(),), (when.task_has_improved,)),
        )


class EntropyCollapse(RowRule, frozen=True, kw_only=True, tag="entropy_collapse"):
    """Entropy is near zero, with no gain in reward"""

    needs: ClassVar = "Log the policy's entropy, and the reward."

    factor: Factor = 20.0  # a fall to a quarter early on is the norm
    samples: Samples = 10

    def rows(self) -> Sequence[Row]:
        warn = (Level(self.factor, self.samples, _A_WHILE, strength=_CLEAR),)
        excuses = (when.task_has_improved, when.is_continuous)
        return (Row(_ENTROPY, Runaway(DOWN), words.ENTROPY_COLLAPSE, warn=warn, unless=excuses),)


class EntropyExplosion(RowRule, frozen=True, kw_only=True, tag="entropy_explosion"):
    """Entropy is far above its earlier range"""

    needs: ClassVar = "Log the policy's entropy."

    factor: Factor = 3.0
    samples: Samples = 6

    def rows(self) -> Sequence[Row]:
        lasting = partial(Level, self.factor, self.samples, _A_MOMENT, strength=_LIKELY)
        page = (lasting(witnesses=1, unless=(when.is_an_agent, when.reward_has_grown)),)
        test = Runaway(floor=limits.small_entropy)
        return (Row(_ENTROPY, test, words.ENTROPY_EXPLOSION, page, (lasting(),), (when.is_continuous,)),)


class HighFraction(RowRule, frozen=True, kw_only=True):
    """A fraction that stays above a level. The level is absolute: a run may be wrong from its start."""

    fraction: Share
    samples: Samples

    def _row(self, role: str, text: Diagnosis) -> Row:
        test, warn = Bound(self.fraction, "warns if it lasts"), (Level(1, self.samples),)
        return Row((role,), test, text, warn=warn, only=when.is_a_fraction)


class ZeroAdvantage(HighFraction, frozen=True, kw_only=True, tag="zero_advantage"):
    """Nearly every group's completions get the same reward"""

    needs: ClassVar = "Log the share of groups whose rewards are all equal (TRL's frac_reward_zero_std)."

    fraction: Share = 0.9  # runs still learn at 0.875
    samples: Samples = 20

    def rows(self) -> Sequence[Row]:
        row = self._row("zero_std_fraction", words.ZERO_ADVANTAGE)._replace(unless=(when.is_solved,))
        return row, row._replace(
            roles=("reward_std",), test=ZERO, words=words.ZERO_SPREAD, only=when.stands_in
        )


class Truncation(HighFraction, frozen=True, kw_only=True, tag="truncation"):
    """Most completions hit the length limit"""

    needs: ClassVar = "Log the share of completions that hit the length limit."

    fraction: Share = 0.8
    samples: Samples = 10

    def rows(self) -> Sequence[Row]:
        return (self._row("truncated_fraction", words.TRUNCATION),)


class ClampBinding(HighFraction, frozen=True, kw_only=True, tag="clamp_binding"):
    """The log-probability clamp binds and blocks the gradient"""

    needs: ClassVar = "If log-probabilities are clamped, log the clamped share (see stepwatch.probes)."

    fraction: Share = 0.2
    samples: Samples = 5

    def rows(self) -> Sequence[Row]:
        return (self._row("clamp_fraction", words.CLAMP),)


class ClipSaturation(HighFraction, frozen=True, kw_only=True, tag="clip_saturation"):
    """Most samples are outside PPO's clip range"""

    needs: ClassVar = "Log PPO's clip fraction."

    fraction: Share = 0.5  # 0.1 to 0.3 is usual
    samples: Samples = 10

    def rows(self) -> Sequence[Row]:
        return (self._row("clip_fraction", words.CLIP),)


class ScaleChange(RowRule, frozen=True, kw_only=True, tag="scale_change"):
    """Inputs or Q changed scale suddenly"""

    needs: ClassVar = "Log the inputs' scale (see stepwatch.probes), or Q."

    factor: Factor = 5.0
    samples: Samples = 3

    def rows(self) -> Sequence[Row]:
        # A network takes a few samples to follow its targets.
        steady, warn = limits.steady_level(ago=4 * self.samples), (Level(self.factor, self.samples),)
        roles = ("input_scale", *Q_ROLES)
        return [
            Row(roles, Bound(steady, "", bad), words.SCALE, warn=warn, unless=(when.is_part_of_a_total,))
            for bad in (UP, DOWN)
        ]


class Overfitting(RowRule, frozen=True, kw_only=True, tag="overfitting"):
    """Held-out loss has risen well above its best"""

    needs: ClassVar = "Log a held-out loss, such as eval_loss."

    factor: Factor = 1.5
    samples: Samples = 3

    def rows(self) -> Sequence[Row]:
        test, warn = (
            Shift(UP, "factor", undoes=0.2),
            (Level(self.factor, self.samples, _LONG, strength=_LIKELY),),
        )
        return (Row(("eval_loss",), test, words.OVERFITTING, warn=warn, unless=(when.training_loss_is_up,)),)


class ThroughputDrop(RowRule, frozen=True, kw_only=True, tag="throughput_drop"):
    """Logged throughput has dropped and stays down"""

    needs: ClassVar = "Log tokens, samples or steps per second."

    factor: Factor = 2.0
    samples: Samples = 10

    def rows(self) -> Sequence[Row]:
        # Off-policy agents race until learning starts, and their average speed then sinks slowly.
        warn = (Level(self.factor, self.samples, _A_WHILE, strength=_CLEAR, settled=2 * _ESTABLISHED),)
        return (
            Row(("throughput",), Runaway(DOWN), words.THROUGHPUT, warn=warn, unless=(when.is_an_average,)),
        )


class GpuErrors(RowRule, frozen=True, kw_only=True, tag="gpu_errors"):
    """A GPU's error count has risen"""

    needs: ClassVar = "Train on an NVIDIA GPU with Stepwatch's client, which logs its error count."
    every_series: ClassVar = True

    def rows(self) -> Sequence[Row]:
        return (Row(("gpu_errors",), Bound(0.5, ""), words.GPU_ERRORS, warn=(Level(),)),)


MetricCondition = (
    Divergence
    | KlOverflow
    | BoundsMismatch
    | NonFinite
    | GradientExplosion
    | GradientCollapse
    | RewardCollapse
    | RewardHacking
    | LengthCollapse
    | LengthRunaway
    | DegenerateText
    | EntropyCollapse
    | EntropyExplosion
    | ZeroAdvantage
    | Truncation
    | ClampBinding
    | ClipSaturation
    | ScaleChange
    | Overfitting
    | ThroughputDrop
    | GpuErrors
)
BuiltinCondition = MetricCondition | LivenessCondition

# Name, condition and description.
BUILTIN_RULES: tuple[tuple[str, BuiltinCondition, str], ...] = tuple(
    (str(condition.__struct_config__.tag), condition, text)
    for condition, text in (*((kind(), kind.__doc__) for kind in get_args(MetricCondition)), *LIVENESS_RULES)
)
