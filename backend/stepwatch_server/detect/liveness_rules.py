"""The settings of the rules that the server's clock drives. `liveness` judges them."""

from typing import Annotated

import msgspec

from stepwatch_server.detect.condition import Condition, Factor, Positive


class Lost(Condition, frozen=True, kw_only=True, tag="lost"):
    seconds: Positive | None = None  # None: the server's `--lost-after`


class Pause(Condition, frozen=True, kw_only=True):
    seconds: Positive = 300.0  # checkpoints and short evaluations take minutes
    factor: Factor = 10.0  # times the run's usual time between steps


class Quiet(Pause, frozen=True, kw_only=True, tag="quiet"):
    seconds: Positive = 900.0


class NoProgress(Pause, frozen=True, kw_only=True, tag="no_progress"):
    critical_seconds: Positive = 2700.0  # a first validation pass of 40 minutes has been reported


class Slowdown(Condition, frozen=True, kw_only=True, tag="slowdown"):
    factor: Factor = 2.0
    seconds: Positive = 600.0


class RunFailed(Condition, frozen=True, kw_only=True, tag="run_failed"):
    pass


class NotResumed(Condition, frozen=True, kw_only=True, tag="not_resumed"):
    seconds: Positive | None = None  # None: ten times the server's `--lost-after`


class EndedEarly(Condition, frozen=True, kw_only=True, tag="ended_early"):
    share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.8  # of the total steps


class SharedId(Condition, frozen=True, kw_only=True, tag="shared_id"):
    seconds: Positive = 10.0  # a job that resubmits itself overlaps its successor for a moment


class KillLoop(Condition, frozen=True, kw_only=True, tag="kill_loop"):
    times: Annotated[int, msgspec.Meta(ge=1)] = 3  # one or two are a node's bad luck


class BehindSiblings(Condition, frozen=True, kw_only=True, tag="behind_siblings"):
    share: Annotated[float, msgspec.Meta(gt=0, le=0.5)] = 0.25  # of the other seeds' progress


LivenessCondition = (
    Lost
    | KillLoop
    | Quiet
    | NoProgress
    | Slowdown
    | SharedId
    | RunFailed
    | NotResumed
    | EndedEarly
    | BehindSiblings
)

LIVENESS_RULES: list[tuple[LivenessCondition, str]] = [
    (Lost(), "A trainer that sent heartbeats has gone silent"),
    (KillLoop(), "The job keeps being killed and relaunched before it can turn lost"),
    (Quiet(), "A run without heartbeats has stopped sending data"),
    (NoProgress(), "The trainer is alive, but its step does not advance"),
    (Slowdown(), "Steps come much more slowly than earlier in the run"),
    (SharedId(), "Two live jobs log to one run"),
    (RunFailed(), "The trainer reported a crash"),
    (NotResumed(), "A job that was stopped from outside has not come back"),
    (EndedEarly(), "The run finished well short of its total steps"),
    (BehindSiblings(), "A seed is far behind the other seeds of its setting"),
]
