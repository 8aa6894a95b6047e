"""Judges whether a run is alive and moving. Every time is an argument, in Unix seconds."""

from collections.abc import Sequence
from statistics import median

import msgspec

from stepwatch.wire import StopCause
from stepwatch_server.detect.condition import Diagnosis, Figure, Verdict
from stepwatch_server.detect.context import RunContext
from stepwatch_server.detect.episodes import write_finding
from stepwatch_server.detect.finding import Finding, Severity
from stepwatch_server.detect.liveness_rules import (
    EndedEarly,
    KillLoop,
    Lost,
    NoProgress,
    NotResumed,
    Pause,
    Quiet,
    SharedId,
    Slowdown,
)
from stepwatch_server.detect.rules import Rule, RuleSet

# The rules whose findings `judge_liveness` returns.
RUNNING_RULES = ("lost", "kill_loop", "quiet", "no_progress", "slowdown", "shared_id")
ENDING_RULES = ("run_failed", "not_resumed", "ended_early")
PRESENCE_RULES = (*RUNNING_RULES, *ENDING_RULES)
# Every rule that the server judges outside the engine.
LIVENESS_NAMES = (*PRESENCE_RULES, "behind_siblings")
CLOCK_RULES = (*RUNNING_RULES, "not_resumed", "ended_early", "behind_siblings")

# The stops that nobody at the run's side asked for: how grave each is, and the words for it.
UNWANTED_STOPS: dict[StopCause | None, tuple[Severity, str]] = {
    "preemption": ("critical", "was pre-empted"),
    "time_limit": ("critical", "reached its time limit"),
    "signal": ("warning", "was stopped by a signal"),
}

KILLS_COUNTED_FOR = 900.0

_GAPS_KEPT = 16
_LAPS_KEPT = 96
_LAP_SECONDS = 120
_LAP_ADVANCES = 3
_BASELINE_LAPS = 5
_GRACE_IN_LOST_AFTERS = 10

_LOST = Diagnosis(
    "Trainer went silent",
    "No heartbeat or data for {silence}; the last step was {onset}.",
    ("The process may have been killed (out of memory, pre-emption), or its node or network may be down.",),
    ("Look at the scheduler and the node's logs. If only the network is down, the data will catch up.",),
)
_KILL_LOOP = Diagnosis(
    "Killed again and again",
    "In the last {window}, {kills} launches went silent without saying how they ended, and were replaced.",
    ("It may run out of memory or crash in native code, under a launcher that restarts it at once.",),
    ("Read the launcher's output and the node's kernel log. `stepwatch run` would report the exit code.",),
)
_QUIET = Diagnosis(
    "Run has gone quiet",
    "Nothing has arrived for {silence} since step {onset}. This run sends no heartbeats, so "
    "it may have ended.",
    ("The job may have ended without saying so, or its logger may have stopped.",),
    ("If it is over, set its status. With heartbeats, a crash can be told from an ending.",),
)
_NO_PROGRESS = Diagnosis(
    "No progress",
    "The trainer is alive but has stayed at step {onset} for {silence}; it usually moves every {usual}.",
    (
        "A collective operation or data loader may be hanging.",
        "It may be in a long evaluation or checkpoint.",
    ),
    ("Take a stack dump of each rank (py-spy dump), and look for one that is not where the others are.",),
)
_NO_START = _NO_PROGRESS._replace(
    message="The trainer has been alive for {silence} without advancing a step."
)
_SLOWDOWN = Diagnosis(
    "Training has slowed",
    "Since step {onset} the run has made {rate} steps a second, against its usual {baseline}.",
    ("Likely a throttled or shared GPU, slow storage, or samples that have grown longer.",),
    ("Compare GPU clocks and temperatures, data loading time and sequence lengths with earlier in the run.",),
)
_FAILED = Diagnosis(
    "Trainer crashed",
    "The run failed at step {onset}{reason}",
    advice=("Read the trainer's traceback, then resume from the last checkpoint.",),
)
_SHARED_ID = Diagnosis(
    "Two jobs share this id",
    "An earlier launch is alive beside the newest. Both are watched, but their points share the charts.",
    ("The job may have been submitted twice, or an evaluation may use the run's id without attach=True.",),
    ("Stop the job that is not wanted, or give it an id of its own.",),
)
_NOT_RESUMED = Diagnosis(
    "Stopped and not resumed",
    "The job {stop} at step {onset}{total}, and no new attempt has begun in {grace}.",
    ("It may not have been requeued, or may be waiting in the queue.",),
    ("Look at the scheduler, and resume from the last checkpoint.",),
)
_ENDED_EARLY = Diagnosis(
    "Finished early",
    "The run reported that it had finished at step {onset}{total}.",
    ("It may have stopped early on purpose, or crashed: MLflow and verl report a finish in either case.",),
    ("Read the end of the job's output.",),
)
_STOPPED_EARLY = Diagnosis(_ENDED_EARLY.title, "The trainer chose to finish at step {onset}{total}.")


class Lap(msgspec.Struct, frozen=True, array_like=True):
    """A stretch of the run long enough to measure its speed."""

    first_step: int
    last_step: int
    seconds: float

    @property
    def rate(self) -> float:
        return (self.last_step - self.first_step) / self.seconds


class Pace(msgspec.Struct):
    """How fast a run moves. Small, and serialisable with msgspec. Start a new one for each attempt."""

    step: int | None = None  # the highest so far
    time: float = 0.0  # when it was reached
    gaps: list[float] = []  # the latest times between advances
    longest_gap: float = 0.0
    laps: list[Lap] = []
    lap_step: int = 0
    lap_time: float = 0.0
    lap_advances: int = 0

    def advance(self, step: int, time: float) -> None:
        """Note a batch: its highest step, and when it arrived."""
        if self.step is None:
            self.step, self.time, self.lap_step, self.lap_time = step, time, step, time
        if step <= self.step:
            return
        gap = max(time - self.time, 0.0)
        self.step, self.time = step, time
        self.gaps = [*self.gaps[1 - _GAPS_KEPT :], gap]
        self.longest_gap = max(self.longest_gap, gap)
        self.lap_advances += 1
        if self.lap_advances >= _LAP_ADVANCES and time - self.lap_time >= _LAP_SECONDS:
            self.laps = [*self.laps[1 - _LAPS_KEPT :], Lap(self.lap_step, step, time - self.lap_time)]
            self.lap_step, self.lap_time, self.lap_advances = step, time, 0

    @property
    def steps_per_second(self) -> float | None:
        """The recent speed, once there is one."""
        if self.laps:
            return median([lap.rate for lap in self.laps[-3:]])
        seconds = self.time - self.lap_time
        return (self.step - self.lap_step) / seconds if self.step is not None and seconds > 0 else None


def judge_liveness(
    rules: RuleSet,
    context: RunContext,
    pace: Pace,
    *,
    now: float,
    last_contact: float,
    sends_heartbeats: bool,
    server_up_since: float,
    lost_after: float,
    started: float | None = None,
    shared_for: float = 0.0,
    replaced: Sequence[float] = (),
) -> list[Finding]:
    """What holds now for a run that has not ended. An earlier finding that is not among these has resolved.

    Time before `server_up_since` counts for nothing, since nobody was listening. `started` is when the
    attempt began: with it, a trainer that hangs before its first step is noticed too. `shared_for` is how
    long another job has been alive beside it. `replaced` has the last contact of each earlier attempt that
    sent heartbeats and no ending.
    """
    active = {name: rule for name in RUNNING_RULES if (rule := _active(rules, name, context))}
    conditions = {name: rule.when for name, rule in active.items()}
    step = pace.step or 0
    silence = now - max(last_contact, server_up_since)
    lost = conditions.get("lost")
    patience = (lost.seconds if isinstance(lost, Lost) else None) or lost_after
    is_lost = sends_heartbeats and silence >= patience
    kills = sum(
        now - seen < KILLS_COUNTED_FOR and now - max(seen, server_up_since) >= patience for seen in replaced
    )
    findings = []
    for name, condition in conditions.items():
        verdict, fired_step = None, step
        if isinstance(condition, Lost) and is_lost:
            verdict = _paused("critical", _LOST, pace, silence)
        elif isinstance(condition, KillLoop) and kills >= condition.times:
            names = {"kills": str(kills), "window": _duration(KILLS_COUNTED_FOR)}
            verdict = Verdict("critical", _KILL_LOOP, step, {}, names)
        elif isinstance(condition, Quiet) and not sends_heartbeats and silence >= _patience(condition, pace):
            verdict = _paused("warning", _QUIET, pace, silence)
        elif isinstance(condition, NoProgress) and sends_heartbeats and not is_lost:
            moved = pace.time if pace.step is not None else now if started is None else started
            verdict = _judge_progress(condition, pace, now - max(moved, server_up_since))
        elif isinstance(condition, Slowdown):
            verdict, fired_step = _judge_speed(condition, pace)
        elif isinstance(condition, SharedId) and shared_for >= condition.seconds:
            verdict = Verdict("warning", _SHARED_ID, step, {})
        if verdict:
            findings.append(write_finding(name, active[name], verdict, None, fired_step, None))
    return findings


def judge_failure(
    rules: RuleSet, context: RunContext, *, step: int | None, reason: str | None, rank: int | None = None
) -> Finding | None:
    """The finding for a trainer that reported its own crash, unless `run_failed` is switched off."""
    if (rule := _active(rules, "run_failed", context)) is None:
        return None
    lines = (reason or "").strip().splitlines()
    # A traceback ends with its point; other text begins with it.
    gist = f": {lines[-1 if lines[0].startswith('Traceback') else 0][:300]}" if lines else "."
    verdict = Verdict("critical", _FAILED, step or 0, {}, {"reason": gist})
    return write_finding("run_failed", rule, verdict, None, step or 0, rank)


def grace_to_resume(rules: RuleSet, context: RunContext, lost_after: float) -> float | None:
    """The seconds that a stopped job has to come back. None if `not_resumed` is switched off."""
    rule = _active(rules, "not_resumed", context)
    if rule is None or not isinstance(rule.when, NotResumed):
        return None
    return rule.when.seconds or _GRACE_IN_LOST_AFTERS * lost_after


def judge_stop(
    rules: RuleSet,
    context: RunContext,
    *,
    step: int | None,
    total_steps: int | None,
    cause: StopCause | None,
    seconds: float,
) -> Finding | None:
    """The finding for a job that stopped `seconds` ago and has not come back, if it had work left."""
    rule = _active(rules, "not_resumed", context)
    step = step or 0
    # Steps are often counted from 0.
    if rule is None or cause not in UNWANTED_STOPS or (total_steps and step + 1 >= total_steps):
        return None
    severity, stop = UNWANTED_STOPS[cause]
    names = {"stop": stop, "total": _out_of(total_steps), "grace": _duration(seconds)}
    return write_finding(
        "not_resumed", rule, Verdict(severity, _NOT_RESUMED, step, {}, names), None, step, None
    )


def judge_finish(
    rules: RuleSet,
    context: RunContext,
    *,
    step: int | None,
    total_steps: int | None,
    is_deliberate: bool = False,
) -> Finding | None:
    """The finding for a finish well short of the total. Early stopping, if known to be that, is a note."""
    rule = _active(rules, "ended_early", context)
    step = step or 0
    if rule is None or not isinstance(rule.when, EndedEarly) or not total_steps:
        return None
    if step + 1 >= rule.when.share * total_steps:
        return None
    severity: Severity = "info" if is_deliberate else "warning"
    diagnosis = _STOPPED_EARLY if is_deliberate else _ENDED_EARLY
    verdict = Verdict(severity, diagnosis, step, {}, {"total": _out_of(total_steps)})
    return write_finding("ended_early", rule, verdict, None, step, None)


def _active(rules: RuleSet, name: str, context: RunContext) -> Rule | None:
    rule = rules.rule_for(name, context)
    return rule if rule and rule.enabled else None


def _out_of(total_steps: int | None) -> str:
    return f" of {total_steps:,}" if total_steps else ""


def _patience(pause: Pause, pace: Pace) -> float:
    """How long a pause may last. One that the run has come back from before is part of its rhythm."""
    usual = median(pace.gaps) if pace.gaps else 0.0
    return max(pause.seconds, pause.factor * usual, min(1.5 * pace.longest_gap, 12 * pause.seconds))


def _judge_progress(condition: NoProgress, pace: Pace, stalled: float) -> Verdict | None:
    patience = _patience(condition, pace)
    if stalled < (patience if pace.gaps else condition.critical_seconds):
        return None
    diagnosis = _NO_PROGRESS if pace.gaps else _NO_START
    knows_pace = len(pace.gaps) >= 3
    critical = knows_pace and stalled >= max(condition.critical_seconds, 2 * patience)
    return _paused("critical" if critical else "warning", diagnosis, pace, stalled)


def _judge_speed(condition: Slowdown, pace: Pace) -> tuple[Verdict | None, int]:
    """Also returns the step at which the slowdown had lasted long enough, which then stays put."""
    if len(pace.laps) <= _BASELINE_LAPS:
        return None, 0
    baseline = sorted(lap.rate for lap in pace.laps)[len(pace.laps) * 2 // 3]
    # It ends at a milder bar than it begins at, so that a speed near the limit does not flap.
    start = len(pace.laps)
    while start and pace.laps[start - 1].rate * (1 + condition.factor) / 2 < baseline:
        start -= 1
    slow: list[Lap] = []
    for lap in pace.laps[start:]:
        slow = [*slow, lap] if lap.rate * condition.factor < baseline else []
        if len(slow) >= 3 and sum(lap.seconds for lap in slow) >= condition.seconds:
            evidence = {"rate": median([lap.rate for lap in slow]), "baseline": baseline}
            return Verdict("warning", _SLOWDOWN, slow[0].first_step, evidence), lap.last_step
    return None, 0


def _paused(severity: Severity, diagnosis: Diagnosis, pace: Pace, seconds: float) -> Verdict:
    names = {"silence": _duration(seconds), "usual": _duration(median(pace.gaps or [0.0]))}
    return Verdict(severity, diagnosis, pace.step or 0, {"seconds": seconds}, names)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{Figure(round(seconds, 0 if seconds >= 10 else 2))} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
