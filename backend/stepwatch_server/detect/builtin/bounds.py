"""A distributional critic whose support does not fit its values."""

from collections.abc import Sequence
from math import inf
from typing import Annotated, ClassVar, NamedTuple

import msgspec

from stepwatch_server.detect.builtin.trends import early_size, patience
from stepwatch_server.detect.condition import (
    ALWAYS_CALM,
    Band,
    Detector,
    Diagnosis,
    Judgement,
    Positive,
    RunView,
    Share,
    Verdict,
)
from stepwatch_server.detect.finding import Severity, Threshold
from stepwatch_server.detect.track import Track

_VALUE_ROLES = ("q_max", "q_min", "q_mean", "target_max", "target_min")
_USUAL_ATOMS = 51
_PINNED = 0.003  # of the support's width. A good CartPole run stops 0.0035 short of its edge.
_LASTING = 10

_CAUSES = (
    "The support was likely sized for another scale of rewards or inputs, or per step instead of per return.",
)
_REBUILD = ("Rebuild the support as [{suggested_v_min}, {suggested_v_max}].",)
_NARROW = Diagnosis(
    "Support is too narrow",
    "Values span [{low}, {high}], and the support [{v_min}, {v_max}] covers {percent}% of that. "
    "Suggested bounds: [{suggested_v_min}, {suggested_v_max}].",
    (*_CAUSES, "Clamped targets all look alike, which can pass for gradient collapse."),
    _REBUILD,
)
_PRESSED = Diagnosis(
    "Values press against the support's edge",
    "{sign}, in a support of [{v_min}, {v_max}]. Q cannot leave the support, so the true "
    "range is likely wider. "
    "Suggested bounds: at least [{suggested_v_min}, {suggested_v_max}].",
    _CAUSES,
    (*_REBUILD, "Log the unclamped targets (stepwatch.probes), which show the true range."),
)
_WIDE = Diagnosis(
    "Support is too wide",
    "Values span [{low}, {high}]: {atoms_used} atoms, or {percent}% of the support [{v_min}, {v_max}]. "
    "Suggested bounds: [{suggested_v_min}, {suggested_v_max}].",
    _CAUSES,
    _REBUILD,
)


class Span(NamedTuple):
    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    def excess_of(self, other: "Span") -> float:
        """How far `other` reaches outside this span, as a share of this span's width."""
        return max(other.high - self.high, self.low - other.low) / self.width


def support_of(run: RunView) -> Span | None:
    low, high = run.setting("v_min", "v_min"), run.setting("v_max", "v_max")
    # RLlib carries bounds in every DQN config, and uses them only with more than one atom.
    if low is None or high is None or low >= high or _atoms(run) <= 1:
        return None
    return Span(low, high)


class BoundsMismatch(Detector, frozen=True, kw_only=True, tag="bounds_mismatch"):
    roles: ClassVar = (*_VALUE_ROLES, "edge_mass")
    one_per_run: ClassVar = True

    excess: Positive = 0.5  # how far outside the support is critical, in widths; a fifth of it warns
    edge_mass: Share = 0.5
    min_atoms: Positive = 3.0  # fewer in use is too wide
    margin: Annotated[float, msgspec.Meta(ge=0, le=100)] = 0.3
    cap: Positive = 10_000.0

    def missing(self, run: RunView) -> tuple[str, ...]:
        return (() if support_of(run) else ("v_min", "v_max")) + super().missing(run)

    def thresholds(self, track: Track, run: RunView) -> Sequence[Threshold]:
        support = support_of(run)
        return _edges(track.metric, support) if support and track.role != "edge_mass" else ()

    def calm_band(self, track: Track, run: RunView) -> Band:
        support = support_of(run)
        if support is None:
            return ALWAYS_CALM
        if track.role == "edge_mass":
            return -inf, self.edge_mass
        reach = self.excess / 5 * support.width
        return support.low - reach, support.high + reach

    def judge(self, track: Track, run: RunView) -> Judgement:
        support = support_of(run)
        if support is None:
            return None
        values = [series for series in run.tracks(*_VALUE_ROLES) if series.count]
        seen = Span(min(v.last for v in values), max(v.last for v in values)) if values else support
        return (
            self._judge_outside(run, support, seen, values)
            or self._judge_pressed(run, support, seen)
            or self._judge_wide(run, support, values)
        )

    def _judge_outside(self, run: RunView, support: Span, seen: Span, values: list[Track]) -> Judgement:
        if support.excess_of(seen) <= 0:
            return None
        furthest = max(values, key=lambda series: support.excess_of(Span(series.last, series.last)))

        def lasted(excess: float) -> int:
            return furthest.streak(lambda value: support.excess_of(Span(value, value)) > excess)

        severity: Severity
        if lasted(self.excess) >= min(3, furthest.count) or lasted(20 * self.excess):
            severity = "critical"
        elif self._crowded_edge(run) and lasted(self.excess / 50) >= _LASTING:
            severity = "critical"  # clamping hides the true range: targets pass the edge by just one reward
        elif lasted(self.excess / 5) >= _LASTING:
            severity = "warning"
        else:
            return "pending" if lasted(self.excess / 5) else None
        if not seen.width:
            seen = Span(min(seen.low, support.low), max(seen.high, support.high))
        coverage = max(0.0, min(seen.high, support.high) - max(seen.low, support.low)) / seen.width
        onset = furthest.since(lambda value: not support.low <= value <= support.high)
        verdict = self._verdict(severity, _NARROW, furthest, onset, support, seen, coverage)
        return verdict._replace(worse_with="width")

    def _judge_pressed(self, run: RunView, support: Span, seen: Span) -> Verdict | None:
        """Q of the C51 head itself cannot leave the support, and nearness to an edge may be right."""
        bound = run.return_bound if run.return_bound < inf else None
        edge = support.high if support.high - seen.high <= seen.low - support.low else support.low
        # Returns of exactly 0 are common, and targets that stay inside show that nothing is cut off.
        if not edge or run.first("target_max", "target_min") or (bound and bound <= 1.1 * abs(edge)):
            return None
        if bound:
            seen = Span(
                min(seen.low, -bound) if edge < 0 else seen.low,
                max(seen.high, bound) if edge > 0 else seen.high,
            )
        if mass := self._crowded_edge(run):
            severity: Severity = "critical" if bound or mass.level() >= 0.9 else "warning"
            sign = f"{mass.last:.0%} of the probability mass is on the edge atoms"
            return self._verdict(
                severity, _PRESSED, mass, mass.since(self.edge_mass.__lt__), support, seen, sign=sign
            )
        reach = _PINNED * support.width * (5 if bound else 1)

        def pinned(role: str, at: float) -> Track | None:
            q = run.first(role)
            return q if q and at and q.streak(lambda value: abs(value - at) <= reach) >= _LASTING else None

        both = pinned("q_min", support.low) and pinned("q_max", support.high)
        if q := pinned("q_mean", edge) or both:
            onset = q.since(lambda value: min(value - support.low, support.high - value) <= reach)
            sign = f"{q.metric} is pinned at {q.last:.4g}"
            return self._verdict(
                "critical" if bound else "warning", _PRESSED, q, onset, support, seen, sign=sign
            )
        return None

    def _judge_wide(self, run: RunView, support: Span, values: list[Track]) -> Verdict | None:
        if not values or values[0].count < 30:
            return None
        spacing = support.width / (_atoms(run) - 1)
        narrow = self.min_atoms * spacing
        if max(abs(series.last) for series in values) >= narrow:
            return None
        samples = patience(values[0], 20, 0.1)
        latest = [value for series in values for value in series.values[-samples:]]
        seen = Span(min(0.0, *latest), max(0.0, *latest))
        # Every run starts with Q near 0. Only a range that has stopped growing is the task's own.
        growing = any(abs(series.level()) > 1.2 * early_size(series.outline, 0.5) for series in values)
        if growing or not 0 < seen.width < narrow:
            return None
        onset = values[0].since(lambda value: abs(value) < narrow)
        verdict = self._verdict("warning", _WIDE, values[0], onset, support, seen, seen.width / support.width)
        return verdict._replace(evidence={**verdict.evidence, "atoms_used": seen.width / spacing})

    def _crowded_edge(self, run: RunView) -> Track | None:
        mass = run.first("edge_mass")
        return mass if mass and mass.streak(self.edge_mass.__lt__) >= _LASTING else None

    def _verdict(
        self,
        severity: Severity,
        diagnosis: Diagnosis,
        track: Track,
        onset: int,
        support: Span,
        seen: Span,
        share: float | None = None,
        sign: str = "",
    ) -> Verdict:
        margin = self.margin * (seen.width or support.width)
        evidence = {
            "low": seen.low,
            "high": seen.high,
            "width": seen.width,
            "v_min": support.low,
            "v_max": support.high,
            "suggested_v_min": min(max(seen.low - margin, -self.cap), self.cap),
            "suggested_v_max": max(min(seen.high + margin, self.cap), -self.cap),
        }
        names = {"metric": track.metric, "sign": sign}
        if share is not None:
            evidence["share_used" if diagnosis is _WIDE else "coverage"] = share
            names["percent"] = f"{100 * share:.2f}" if share < 0.1 else f"{100 * share:.0f}"
        lines = () if track.role == "edge_mass" else _edges(track.metric, support)
        return Verdict(severity, diagnosis, onset, evidence, names, lines)


def _atoms(run: RunView) -> float:
    return run.setting("n_atoms", "atom_count") or _USUAL_ATOMS


def _edges(metric: str, support: Span) -> tuple[Threshold, ...]:
    return Threshold(metric, support.low, "v_min"), Threshold(metric, support.high, "v_max")
