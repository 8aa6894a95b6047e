"""A watch is one rule at work on one series, or for a join or an absence, on the run."""

from msgspec.structs import replace

from stepwatch_server.detect.comparisons import Lasting
from stepwatch_server.detect.condition import NEVER_CALM, Band, Detector, Judgement, RunView, Verdict
from stepwatch_server.detect.episodes import Ledger, WatchState, outranks, write_finding
from stepwatch_server.detect.finding import Finding
from stepwatch_server.detect.rules import Rule
from stepwatch_server.detect.signals import signals_around
from stepwatch_server.detect.track import RECENT, Track
from stepwatch_server.detect.user_watch import UserWatch


class Watch:
    def __init__(self, rule: Rule, state: WatchState, ledger: Ledger, run: RunView) -> None:
        self.rule = rule
        self.state = state
        self._ledger = ledger
        self._run = run

    @property
    def finding(self) -> Finding | None:
        """The open episode."""
        return None if self.state.episode is None else self._ledger.findings[self.state.episode]

    def close(self, step: int) -> None:
        if self.state.episode is not None:
            self._ledger.resolve(self.state.episode, step)
        self.state.episode = self.state.quiet_since = None

    def _fire(self, verdict: Verdict, step: int, rank: int | None = None) -> None:
        """Open an episode, or escalate the open one."""
        state, known = self.state, self.finding
        state.quiet_since = None
        if known is None or self._adds_to(known, verdict) or self._places(known, verdict, rank):
            finding = self._write(verdict, step, rank)
            if state.episode is None:
                state.episode = self._ledger.open(finding)
            else:
                self._ledger.revise(state.episode, finding)

    def _adds_to(self, known: Finding, verdict: Verdict) -> bool:
        severity, key = self.rule.severity_of(verdict.severity), verdict.worse_with
        if severity != known.severity:
            return outranks(severity, known.severity)
        return key is not None and verdict.evidence[key] > known.evidence.get(key, 0.0)

    def _places(self, known: Finding, verdict: Verdict, rank: int | None) -> bool:
        """Whether a verdict puts on one rank the trouble that a finding could not place."""
        return (
            known.rank is None
            and rank is not None
            and verdict.onset_step <= known.onset_step
            and self.rule.severity_of(verdict.severity) == known.severity
        )

    def _write(self, verdict: Verdict, step: int, rank: int | None) -> Finding:
        finding = write_finding(self.state.rule, self.rule, verdict, self.state.metric, step, rank)
        firing = [known for known in self._ledger.findings if known.resolved_step is None]
        return replace(finding, signals=signals_around(finding.onset_step, self._run, firing))

    def _note_quiet(self, sample: int, step: int, needed: int) -> bool:
        """Count a quiet sample towards resolving the open episode, and say whether it did."""
        state = self.state
        if state.quiet_since is None or state.quiet_since > sample:
            state.quiet_since = sample
        if sample - state.quiet_since + 1 < needed or self._ledger.is_full(state.rule):
            return False
        self.close(step)
        return True


class DetectorWatch(Watch):
    """A detector on one series. `peers` are the watches of the same rule on series of the same role."""

    def __init__(
        self,
        rule: Rule,
        state: WatchState,
        ledger: Ledger,
        run: RunView,
        track: Track,
        peers: list["DetectorWatch"],
    ) -> None:
        super().__init__(rule, state, ledger, run)
        assert isinstance(rule.when, Detector)
        self.detector: Detector = rule.when
        self.track = track
        self._peers = peers

    @property
    def lacks_rank(self) -> bool:
        """Whether there is an open episode that could name a rank, and does not."""
        return self.detector.every_series and (finding := self.finding) is not None and finding.rank is None

    def look(self, name_rank: bool) -> Band:
        """Judge the latest sample. Returns the band within which the next ones need no look."""
        state, track = self.state, self.track
        if track.nonfinite_streak and not self.detector.judges_nonfinite:
            return NEVER_CALM
        judgement = self.detector.judge(track, self._run)
        state.waiting = judgement == "waiting"
        state.pending = isinstance(judgement, str)
        if isinstance(judgement, Verdict):
            is_blamed = name_rank and self.detector.every_series and not judgement.is_shared
            self._consider(judgement, track.rank if is_blamed else None)
        elif (finding := self.finding) is not None:
            self._await_recovery(finding)
        return NEVER_CALM if state.is_active else self.detector.calm_band(track, self._run)

    def _consider(self, verdict: Verdict, rank: int | None) -> None:
        state, track = self.state, self.track
        severity = self.rule.severity_of(verdict.severity)
        is_muted = track.samples < state.muted_until and not outranks(severity, state.muted_severity)
        if is_muted and state.episode is None:
            return
        # Twin critics, agents and ranks fail together, and one alert says it.
        for peer in self._peers:
            known = peer.finding
            if peer is self or known is None or peer.state.episode is None:
                continue
            if state.episode is None and (known.metric == track.metric or self.detector.one_per_run):
                other_rank_was_first = (
                    peer.track.metric == track.metric and verdict.onset_step < known.onset_step
                )
                if self._adds_to(known, verdict) or (other_rank_was_first and severity == known.severity):
                    state.episode, peer.state.episode = peer.state.episode, None
                    self._ledger.revise(state.episode, self._write(verdict, track.step, rank))
                return
            if not outranks(severity, known.severity) and not self._places(known, verdict, rank):
                return
        self._fire(verdict, track.step, rank)

    def _await_recovery(self, finding: Finding) -> None:
        track = self.track
        if track.nonfinite_streak or not self.detector.has_recovered(track, self._run, finding):
            self.state.quiet_since = None
            return
        needed = self.rule.clear_after or max(10, min(track.outline.block_size, RECENT))
        if self._note_quiet(track.samples, track.step, needed):
            # What healed warns once: the same warning returns only when the series has doubled in length.
            self.state.muted_until = 2 * track.samples if finding.severity != "critical" else 0
            self.state.muted_severity = finding.severity


class RowWatch(Watch):
    """A user's condition. With a `subject` it counts that series' samples, and otherwise the run's steps."""

    def __init__(
        self,
        rule: Rule,
        state: WatchState,
        ledger: Ledger,
        run: RunView,
        tracks: list[Track],
        subject: Track | None,
    ) -> None:
        super().__init__(rule, state, ledger, run)
        assert isinstance(rule.when, Lasting)
        self._condition = UserWatch(rule.when, tracks, state.memory)
        self._subject = subject

    def look(self, row_step: int, first_step: int, top_step: int, distinct_steps: int) -> None:
        title = self.rule.description or self.state.rule
        judgement: Judgement = self._condition.judge(self._run, first_step, top_step, title)
        self.state.pending = judgement == "pending"
        if isinstance(judgement, Verdict):
            self._fire(judgement, row_step)
        elif self.state.episode is not None:
            sample = self._subject.samples if self._subject else distinct_steps
            self._note_quiet(sample, row_step, self.rule.clear_after or 3)
