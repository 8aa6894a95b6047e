"""A monitor is one rule at work on one series, or for a join or an absence, on the run."""

import msgspec
from msgspec.structs import replace

from stepwatch_server.detect.condition import Detector, Verdict
from stepwatch_server.detect.episodes import Episodes, write_finding
from stepwatch_server.detect.finding import Finding, Severity, outranks
from stepwatch_server.detect.rules import Rule
from stepwatch_server.detect.rules.comparisons import Lasting, Progress
from stepwatch_server.detect.rules.custom import CustomCheck
from stepwatch_server.detect.tests.witnesses import signals_around
from stepwatch_server.detect.tracks.track import Track
from stepwatch_server.detect.tracks.view import RunView

_QUIET_SAMPLES = 10  # that resolve a built-in rule's alert
_QUIET_SAMPLES_CUSTOM = 3
_REFRESH_SAMPLES = 8  # an open alert's words are renewed after this many, and then ever less often


class MonitorState(msgspec.Struct):
    """Where one rule stands on one series. Samples are counted as `Track.logged` does."""

    rule: str
    metric: str | None
    rank: int | None = None
    pending: bool = False
    waiting: bool = False
    notable: bool = False
    is_edited: bool = False  # the rule has changed since it last judged
    episode: int | None = None  # the open one's place among the run's
    opened: int = 0  # the sample at which it opened
    refresh_at: int = 0
    quiet_since: int | None = None  # the sample from which the open episode's condition has been false
    muted_until: int = 0  # the sample before which a repeat stays quiet
    muted_severity: Severity = "info"  # unless it is graver than this
    memory: dict[str, Progress] = {}


class Monitor:
    def __init__(self, rule: Rule, state: MonitorState, episodes: Episodes, run: RunView) -> None:
        self.rule = rule
        self.state = state
        self._episodes = episodes
        self._run = run

    @property
    def finding(self) -> Finding | None:
        """The open episode."""
        return None if self.state.episode is None else self._episodes.findings[self.state.episode]

    def _close(self, step: int) -> None:
        if self.state.episode is not None:
            self._episodes.resolve(self.state.episode, step)
        self.state.episode = self.state.quiet_since = None

    def _drop_if_outdated(self, verdict: Verdict | None, step: int) -> None:
        """An alert lasts through an edit of its rule only if the new rule raises it too."""
        known, self.state.is_edited, self.state.refresh_at = self.finding, False, 0
        if known and (verdict is None or outranks(known.severity, self.rule.severity_of(verdict.severity))):
            self._close(step)

    def _fire(self, verdict: Verdict, sample: int, step: int, rank: int | None = None) -> None:
        """Open an episode, or bring the open one up to date."""
        state, known = self.state, self.finding
        state.quiet_since = None
        if known is None:
            state.episode, state.opened = self._episodes.open(self._write(verdict, step, rank)), sample
        elif self._adds_to(known, verdict) or self._places(known, verdict, rank):
            self._revise(self._write(verdict, step, rank))
        elif sample >= state.refresh_at and self.rule.severity_of(verdict.severity) == known.severity:
            self._revise(replace(self._write(verdict, step, known.rank), signals=known.signals))
        else:
            return
        state.refresh_at = sample + max(_REFRESH_SAMPLES, (sample - state.opened) // 2)

    def _revise(self, finding: Finding) -> None:
        assert self.state.episode is not None
        self._episodes.revise(self.state.episode, finding)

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
        if known := self.finding:
            verdict = verdict._replace(onset_step=min(verdict.onset_step, known.onset_step))
        finding = write_finding(self.state.rule, self.rule, verdict, self.state.metric, step, rank)
        firing = [known for known in self._episodes.findings if known.resolved_step is None]
        return replace(finding, signals=signals_around(finding.onset_step, self._run, firing))

    def _note_quiet(self, sample: int, step: int, needed: int) -> bool:
        """Count a quiet sample towards resolving the open episode, and say whether it did."""
        state = self.state
        if state.quiet_since is None or state.quiet_since > sample:
            state.quiet_since = sample
        if sample - state.quiet_since + 1 < (self.rule.clear_after or needed):
            return False
        if self._episodes.is_full(state.rule):
            return False
        self._close(step)
        return True


class BuiltinMonitor(Monitor):
    """A detector on one series. `peers` are the same rule's monitors on series of the same family."""

    def __init__(
        self,
        rule: Rule,
        state: MonitorState,
        episodes: Episodes,
        run: RunView,
        track: Track,
        peers: list["BuiltinMonitor"],
    ) -> None:
        super().__init__(rule, state, episodes, run)
        assert isinstance(rule.when, Detector)
        self.detector: Detector = rule.when
        self.track = track
        self._peers = peers

    @property
    def lacks_rank(self) -> bool:
        """Whether there is an open episode that could name a rank, and does not."""
        return self.detector.every_series and (finding := self.finding) is not None and finding.rank is None

    def look(self, name_rank: bool) -> None:
        state, track = self.state, self.track
        judgement = self.detector.judge(track, self._run)
        if judgement is None and state.episode is None and not state.is_edited:  # nearly always
            state.waiting = state.pending = state.notable = False
            return
        verdict = judgement if isinstance(judgement, Verdict) else None
        state.waiting, state.notable = judgement == "waiting", judgement == "notable"
        state.pending = state.waiting or judgement == "pending"
        if state.is_edited:
            self._drop_if_outdated(verdict, track.step)
        if verdict:
            is_blamed = name_rank and self.detector.every_series and not verdict.is_shared
            self._consider(verdict, track.rank if is_blamed else None)
        elif (finding := self.finding) is not None:
            self._await_recovery(finding)

    def _consider(self, verdict: Verdict, rank: int | None) -> None:
        state, track = self.state, self.track
        severity = self.rule.severity_of(verdict.severity)
        is_muted = track.logged < state.muted_until and not outranks(severity, state.muted_severity)
        state.pending = (
            state.episode is None and not is_muted
        )  # keeps it looked at, should a peer speak for it
        if is_muted and state.episode is None:
            return
        # Twin critics, agents and ranks fail together, and one alert says it.
        for peer in self._peers:
            known = peer.finding
            if peer is self or known is None:
                continue
            if state.episode is None and (known.metric == track.metric or self.detector.one_per_run):
                was_first = peer.track.metric == track.metric and verdict.onset_step < known.onset_step
                if self._adds_to(known, verdict) or (was_first and severity == known.severity):
                    state.episode, peer.state.episode = peer.state.episode, None
                    self._revise(self._write(verdict, track.step, rank))
                return
            is_news = outranks(severity, known.severity) or self._places(known, verdict, rank)
            if not is_news and (state.episode is None or outranks(severity, self._severity)):
                return
        self._fire(verdict, track.logged, track.step, rank)

    @property
    def _severity(self) -> Severity:
        return self.finding.severity if self.finding else "info"

    def _await_recovery(self, finding: Finding) -> None:
        track = self.track
        if self.detector.is_withdrawn(track, self._run):
            self._close(track.step)
        elif track.nonfinite_streak or not self.detector.has_recovered(track, self._run, finding):
            self.state.quiet_since = None
        elif self._note_quiet(track.logged, track.step, _QUIET_SAMPLES):
            # What healed warns once: the same warning returns only when the series has doubled in length.
            self.state.muted_until = 2 * track.logged if finding.severity != "critical" else 0
            self.state.muted_severity = finding.severity


class CustomMonitor(Monitor):
    """A user's condition. With a `subject` it counts that series' samples, and otherwise the run's steps."""

    def __init__(
        self,
        rule: Rule,
        state: MonitorState,
        episodes: Episodes,
        run: RunView,
        tracks: list[Track],
        subject: Track | None,
    ) -> None:
        super().__init__(rule, state, episodes, run)
        assert isinstance(rule.when, Lasting)
        self._check = CustomCheck(rule.when, tracks, state.memory)
        self._subject = subject

    def look(self, row_step: int, first_step: int, top_step: int, distinct_steps: int) -> None:
        judgement = self._check.judge(
            self._run, first_step, top_step, self.rule.description or self.state.rule
        )
        verdict = judgement if isinstance(judgement, Verdict) else None
        self.state.pending = judgement == "pending"
        if self.state.is_edited:
            self._drop_if_outdated(verdict, row_step)
        sample = self._subject.logged if self._subject else distinct_steps
        if verdict:
            self._fire(verdict, sample, row_step)
        elif self.state.episode is not None:
            self._note_quiet(sample, row_step, _QUIET_SAMPLES_CUSTOM)
