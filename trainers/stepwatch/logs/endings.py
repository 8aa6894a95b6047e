"""Tells from the last lines of a job's output whether it has died, and of what."""

import re
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

MAX_LINES = 2000  # every rank prints its traceback, and the launcher a report

_MAX_REASON_LENGTH = 500
# A job gets some seconds between Slurm's notice and its end, and may log on in them.
LINES_AFTER_NOTICE = 20

_PREFIX = re.compile(r"^(?:\[(?:rank|default)\d+\]: ?| {0,4}\d{1,5}: |\([\w.]* ?pid=\d+[^)]{0,80}\) ){1,3}")
_TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_HARMLESS = re.compile(r"Exception ignored|--- Logging error ---")
_EXCEPTION = re.compile(r"(?:[A-Za-z_][\w.]*\.)?[A-Z]\w*(?:\(\w+\))?(?::.*)?")
_OF_LAUNCHER = re.compile(
    r"[\w.]*(ChildFailedError|CalledProcessError|SignalException|ProcessRaisedException)"
)
_CANCELLED = re.compile(r"\*\*\* (?:JOB|STEP) [\w.+]+ ON \S+ CANCELLED AT .*")
_KILLED = re.compile(
    r"Detected \d+ oom[-_]kill event.*|(?<=srun: error: )\S+ tasks? [\d,-]+: (?!Terminated).*"
    r"|(?:^|(?<=\d ))(?:Killed|Segmentation fault|Bus error|Aborted)(?: \(core dumped\)|$| {3,}).*"
)
_OUT_OF_MEMORY = re.compile(r"(?:CUDA|HIP)(?: error:)? out of memory|OutOfMemoryError|RESOURCE_EXHAUSTED")
_CARRIES_ON = re.compile(r"\b(warning\b|skipping|retrying)", re.IGNORECASE)
_BAR = re.compile(r"(?<!\d)\d+/\d+ \[")
_LAST_WORDS = re.compile(
    r"^\s*$|^\s|^wandb:|^(srun|slurmstepd)|NCCL|^\[?[WE]\d{4} |TORCH_USE_CUDA_DSA|CUDA_LAUNCH_BLOCKING"
    r"|^CUDA kernel errors|^Search for `cuda|^Set the environment variable HYDRA|resource_tracker"
)


class Evidence(Enum):
    CERTAIN = "the launcher or the scheduler says so"
    LAST_WORDS = "the error is the last thing that the job said"
    DOUBTFUL = "other lines follow the error, though no metrics"


class Failure(NamedTuple):
    reason: str
    evidence: Evidence

    @property
    def is_interrupt(self) -> bool:
        return self.reason.startswith("KeyboardInterrupt")


def failure_in(lines: Sequence[str], since_metrics: int) -> Failure | None:
    """`since_metrics` is how many of the lines follow the last one with metrics."""
    lines = [_PREFIX.sub("", line[:2000]).rstrip() for line in lines]
    quiet = lines[max(len(lines) - since_metrics, 0) :]
    if notice := _last_match(_CANCELLED, quiet):
        return _failure(f"Slurm: {notice.strip('* ')}", Evidence.CERTAIN)
    errors = _errors_in(quiet)
    own = [(place, text) for place, text in errors if not _OF_LAUNCHER.match(text)]
    killed = _last_match(_KILLED, quiet)
    if not (errors or killed):
        notice = _last_match(_CANCELLED, lines[-LINES_AFTER_NOTICE:])
        return _failure(f"Slurm: {notice.strip('* ')}", Evidence.LAST_WORDS) if notice else None
    # When one rank runs out of memory, the others fail after it, for want of a peer.
    causes = [text for _, text in own if _OUT_OF_MEMORY.search(text)] or [text for _, text in own]
    reason = causes[-1] if causes else killed or _launchers_report(quiet) or errors[-1][1]
    if killed or len(own) < len(errors):
        return _failure(killed if killed and "oom" in killed else reason, Evidence.CERTAIN)
    others = [
        line for line in quiet[errors[-1][0] + 1 :] if not _LAST_WORDS.search(line) or _BAR.search(line)
    ]
    # A progress bar is drawn once more as the job exits.
    progress = {bar[0] if (bar := _BAR.search(line)) else None for line in others}
    goes_on = None in progress or len(progress) > 1 or bool(_CARRIES_ON.search(reason[:80] + reason[-80:]))
    return _failure(reason, Evidence.DOUBTFUL if goes_on else Evidence.LAST_WORDS)


def _errors_in(lines: list[str]) -> list[tuple[int, str]]:
    """The closing line of each traceback, and errors that need none, with their places."""
    errors, open_tracebacks, is_harmless = [], 0, False
    for place, line in enumerate(lines):
        if _HARMLESS.search(line):
            is_harmless = True
        elif _TRACEBACK.search(line):
            open_tracebacks += 1  # ranks print theirs into each other
        elif open_tracebacks and _EXCEPTION.fullmatch(line):
            errors += [] if is_harmless else [(place, line)]
            open_tracebacks, is_harmless = open_tracebacks - 1, False
        elif _OUT_OF_MEMORY.search(line) and not line.startswith(" "):
            errors.append((place, line))
    return errors


def _launchers_report(lines: list[str]) -> str | None:
    """torchrun names the signal that killed a worker, which could print nothing itself."""
    return _last_match(re.compile(r"Signal \d+ \(\w+\) received by PID \d+"), lines)


def _last_match(pattern: re.Pattern[str], lines: Sequence[str]) -> str | None:
    return next((found[0] for line in reversed(lines) if (found := pattern.search(line))), None)


def _failure(reason: str, evidence: Evidence) -> Failure:
    return Failure(" ".join(reason.split())[:_MAX_REASON_LENGTH], evidence)
