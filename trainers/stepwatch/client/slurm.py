"""What Slurm says about this process: the step that it is a task of, and why its job is being stopped."""

import os
import signal
import subprocess
import time

from stepwatch.wire import StopCause

_ANSWER_SECONDS = 2.0
_TRIES = 4  # each further SIGTERM to the job ends `scontrol` too
_WARNING_SECONDS = 600  # `sbatch --signal=TERM@N` warns of the time limit some minutes ahead


def is_one_of_several_tasks() -> bool:
    """Programs run one after another by a batch script or a shell share a job id, but no launch."""
    env = os.environ
    if "SLURM_JOB_ID" not in env or "SLURM_PROCID" not in env:
        return False
    is_batch_script = "SLURM_TASKS_PER_NODE" in env and "SLURM_STEP_NUM_TASKS" not in env
    return not is_batch_script and env.get("SLURM_STEP_NUM_TASKS", env.get("SLURM_NTASKS")) != "1"


def step_key() -> str:
    parts = (os.environ.get(f"SLURM_{part}") for part in ("CLUSTER_NAME", "JOB_ID", "STEP_ID"))
    return "-".join(["slurm", *filter(None, parts)])


def requeues() -> str:
    return os.environ.get("SLURM_RESTART_COUNT", "0")


def explain_signal() -> tuple[StopCause, str] | None:
    """Slurm ends jobs with the same SIGTERM for every reason, so only its controller can tell them apart."""
    job = _job_record()
    if job.get("Restarts", requeues()) != requeues():
        return "preemption", "Slurm requeued the job"
    if job.get("PreemptTime", "").isdecimal():
        return "preemption", "Slurm pre-empted the job"
    end = job.get("EndTime", "")
    is_near = (
        job.get("JobState") == "RUNNING" and end.isdecimal() and int(end) < time.time() + _WARNING_SECONDS
    )
    if is_near or job.get("Reason") == "TimeLimit":
        return "time_limit", "the job reached its time limit"
    return None


def _job_record() -> dict[str, str]:
    """Empty outside Slurm, in a container without its commands, and when the controller is slow."""
    try:
        for _ in range(_TRIES):
            shown = subprocess.run(
                ["scontrol", "show", "job", os.environ["SLURM_JOB_ID"]],
                env={**os.environ, "SLURM_TIME_FORMAT": "%s"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_ANSWER_SECONDS,
            )
            if shown.returncode != -signal.SIGTERM:
                break
    except (KeyError, OSError, subprocess.SubprocessError):
        return {}
    # The first of each: an array's other tasks, and the user's own text, come later.
    words = reversed(shown.stdout.decode(errors="replace").split())
    return {name: value for name, _, value in (word.partition("=") for word in words)}
