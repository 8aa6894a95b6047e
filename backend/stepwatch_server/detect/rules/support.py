"""A distributional critic whose support does not fit its values."""

from collections.abc import Sequence
from math import copysign, inf
from typing import Annotated, ClassVar

import msgspec

from stepwatch_server.detect.condition import Detector, Diagnosis, Judgement, Positive, Share, Verdict
from stepwatch_server.detect.finding import Finding, Severity, Threshold
from stepwatch_server.detect.roles import Q_ROLES
from stepwatch_server.detect.rules import words
from stepwatch_server.detect.rules.returns import (
    Span,
    configured_bound,
    episode_returns,
    implied_returns,
    support_of,
)
from stepwatch_server.detect.tests.excess import earlier_range
from stepwatch_server.detect.tracks.track import RECENT, Track, median
from stepwatch_server.detect.tracks.view import RunView

_TARGET_ROLES = ("target_max", "target_min")
_VALUE_ROLES = (*Q_ROLES, *_TARGET_ROLES)
_USUAL_ATOMS = 51
_LASTING = 10  # samples
# In widths of the support.
_NEAR_EDGE = 0.1
_PINNED = 0.003  # a good CartPole run stops 0.0035 short of its edge
_WELL_BEYOND = 0.25
_UNDISCOUNTED_BEYOND = 24  # a return of unknown length may be this much larger than its discounted sum


class BoundsMismatch(Detector, frozen=True, kw_only=True, tag="bounds_mismatch"):
    """A C51 support is too narrow or too wide for its values"""

    needs: ClassVar = (
        "Put v_min and v_max in the config, and log mean Q with each episode's return and length."
    )
    one_per_run: ClassVar = True

    excess: Positive = 0.5  # how far outside the support is critical, in widths; a fifth of it warns
    edge_mass: Share = 0.5
    min_atoms: Positive = 3.0  # fewer in use is too wide
    margin: Annotated[float, msgspec.Meta(ge=0, le=100)] = 0.3
    cap: Positive = 10_000.0

    def applies_to(self, role: str | None) -> bool:
        return role in (*_VALUE_ROLES, "edge_mass")

    def missing(self, run: RunView) -> tuple[str, ...]:
        has_values = run.tracks(*_VALUE_ROLES, "edge_mass")
        return (() if support_of(run) else ("v_min", "v_max")) + (() if has_values else ("q_mean",))

    def thresholds(self, track: Track, run: RunView) -> Sequence[Threshold]:
        support = support_of(run)
        if support is None or track.role == "edge_mass":
            return ()
        return Threshold(track.metric, support.low, "v_min"), Threshold(track.metric, support.high, "v_max")

    def judge(self, track: Track, run: RunView) -> Judgement:
        if (support := support_of(run)) is None:
            return None
        values = [series for series in run.tracks(*_VALUE_ROLES) if series.count]
        return (
            self._judge_outside(run, support, values)
            or self._judge_cut_off(run, support, values)
            or self._judge_wide(run, support, values)
        )

    def has_recovered(self, track: Track, run: RunView, finding: Finding) -> bool:
        """Q wobbles, so one that leaves the edge proves nothing while the returns still lie beyond it."""
        support = support_of(run)
        was_cut_off = finding.severity == "critical" and "implied_return" in finding.evidence
        return not (was_cut_off and support and any(_return_beyond(run, support, edge) for edge in support))

    def _judge_outside(self, run: RunView, support: Span, values: list[Track]) -> Judgement:
        """Unclamped targets, or another head's Q, show the true range."""
        furthest = max(values, key=lambda series: support.excess(series.last), default=None)
        if furthest is None or support.excess(furthest.last) <= 0:
            return None

        def lasted(excess: float) -> int:
            return furthest.streak(lambda value: support.excess(value) > excess)

        # On a crowded edge, clamping hides the true range: targets pass the edge by just one reward.
        is_hidden = self._crowded_edge(run) and lasted(self.excess / 50) >= _LASTING
        is_far = lasted(self.excess) >= min(3, furthest.count) or lasted(20 * self.excess)
        if not (is_far or is_hidden or lasted(self.excess / 5) >= _LASTING):
            return "pending" if lasted(self.excess / 5) else None
        seen = _whole_range(values)
        seen = seen if seen.width else support.holding(*seen)
        coverage = max(0.0, min(seen.high, support.high) - max(seen.low, support.low)) / seen.width
        onset = furthest.since(lambda value: support.excess(value) > 0)
        severity: Severity = "critical" if is_far or is_hidden else "warning"
        return self._verdict(severity, words.SUPPORT_NARROW, furthest, onset, run, seen, coverage=coverage)

    def _judge_cut_off(self, run: RunView, support: Span, values: list[Track]) -> Verdict | None:
        """The head's own Q cannot leave the support, and may be right near an edge. The returns tell."""
        if run.first(*_TARGET_ROLES):
            return None  # they stay inside, so nothing is cut off
        q, mass = run.first(*Q_ROLES), self._crowded_edge(run)
        edge = min(support, key=lambda edge: abs(edge - q.last)) if q else max(support, key=abs)

        def is_within(reach: float, value: float) -> bool:
            return abs(value - edge) <= reach * support.width

        is_near = q and q.count >= _LASTING // 2 and is_within(_NEAR_EDGE, q.level())
        if not (pressed := q if is_near else mass):
            return None
        beyond = _return_beyond(run, support, edge)
        if beyond is None:
            # Returns of exactly 0 are common, and returns that are known to fit settle it.
            is_pinned = mass or pressed.streak(lambda value: is_within(_PINNED, value)) >= _LASTING
            if not (is_pinned and edge) or implied_returns(run, 1) or configured_bound(run) < inf:
                return None
        is_sure = beyond is not None or (mass is not None and mass.level() >= 0.9)
        seen = (_whole_range(values) if values else support).holding(edge, *implied_returns(run, RECENT))
        onset = pressed.since(
            self.edge_mass.__lt__ if pressed is mass else lambda q: is_within(_NEAR_EDGE, q)
        )
        return self._verdict(
            "critical" if is_sure else "warning",
            words.SUPPORT_PRESSED if beyond is None else words.SUPPORT_CUTS_OFF,
            pressed,
            onset,
            run,
            seen.holding(beyond or edge),
            implied_return=beyond or edge,
        )

    def _judge_wide(self, run: RunView, support: Span, values: list[Track]) -> Verdict | None:
        if not values or values[0].count < 3 * _LASTING:
            return None
        spacing = support.width / max((run.setting("n_atoms", "atom_count") or _USUAL_ATOMS) - 1, 1)
        narrow = self.min_atoms * spacing
        if max(abs(series.last) for series in values) >= narrow:
            return None
        seen = _whole_range(values).holding(0.0, *implied_returns(run, RECENT))
        # Every run starts with Q near 0. Only a range that has stopped growing is the task's own.
        is_growing = any(abs(series.level()) > 1.2 * (earlier_range(series) or 0) for series in values)
        if is_growing or not 0 < seen.width < narrow:
            return None
        onset = values[0].since(lambda value: abs(value) < narrow)
        shares = {"share_used": seen.width / support.width, "atoms_used": seen.width / spacing}
        return self._verdict("warning", words.SUPPORT_WIDE, values[0], onset, run, seen, **shares)

    def _crowded_edge(self, run: RunView) -> Track | None:
        mass = run.first("edge_mass")
        return mass if mass and mass.streak(self.edge_mass.__lt__) >= _LASTING else None

    def _verdict(
        self,
        severity: Severity,
        text: Diagnosis,
        track: Track,
        onset: int,
        run: RunView,
        seen: Span,
        **more: float,
    ) -> Verdict:
        support = support_of(run)
        assert support is not None
        wanted = seen.holding(*seen, *implied_returns(run, RECENT))
        margin = self.margin * (wanted.width or support.width)
        evidence = {
            "value": track.last,
            "low": seen.low,
            "high": seen.high,
            "width": seen.width,
            "v_min": support.low,
            "v_max": support.high,
            "suggested_v_min": min(max(wanted.low - margin, -self.cap), self.cap),
            "suggested_v_max": max(min(wanted.high + margin, self.cap), -self.cap),
            **more,
        }
        lines = tuple(self.thresholds(track, run))
        return Verdict(severity, text, onset, evidence, {"metric": track.metric}, lines, worse_with="width")


def _whole_range(values: list[Track]) -> Span:
    seen = [value for series in values for value in (*series.blocks.medians, series.last)]
    return Span(min(seen), max(seen))


def _return_beyond(run: RunView, support: Span, edge: float) -> float | None:
    """A discounted return that the run earns, or may, well past this edge."""
    outward = 1 if edge == support.high else -1
    returns, bound = episode_returns(run), configured_bound(run)
    if implied := implied_returns(run, _LASTING):
        figure, needed = median(implied), _WELL_BEYOND
    elif bound < inf and edge:
        figure, needed = copysign(bound, edge), _NEAR_EDGE / 2
    elif returns:
        figure, needed = returns.level(_LASTING), _UNDISCOUNTED_BEYOND
    else:
        return None
    return figure if outward * (figure - edge) > needed * support.width else None
