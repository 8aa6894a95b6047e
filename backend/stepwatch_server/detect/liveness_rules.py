"""The settings of the rules that the server's clock drives. `liveness` judges them."""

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


LivenessCondition = Lost | Quiet | NoProgress | Slowdown | RunFailed

LIVENESS_RULES: list[tuple[LivenessCondition, str]] = [
    (Lost(), "A trainer that sent heartbeats has gone silent"),
    (Quiet(), "A run without heartbeats has stopped sending data"),
    (NoProgress(), "The trainer is alive, but its step does not advance"),
    (Slowdown(), "Steps come much more slowly than earlier in the run"),
    (RunFailed(), "The trainer reported a crash"),
]
