"""How a launch has ended. Its exit code alone does not say: verl reports 0 after a crash."""

from stepwatch.client.text import clean_text
from stepwatch.logs.endings import Evidence, failure_in
from stepwatch.logs.formats.wandb_history import object_in
from stepwatch_server.ingest.status import StatusReport
from stepwatch_server.ingest.wandb.lines import ReadingPlace

_INTERRUPTED = 255  # what the client reports for a KeyboardInterrupt
_END_OF_TRAINING = "train_runtime"  # Transformers puts this in the summary, also when it stops early


def report_of(
    exit_code: int, progress: ReadingPlace, steps_left: int | None, was_asked: bool
) -> StatusReport:
    """`steps_left` is None if the run has no known total. `was_asked` is whether it was asked to stop."""
    lines = progress.last_words
    failure = failure_in(lines, len(lines))
    is_short = steps_left is not None and steps_left > 0
    if failure and failure.evidence is Evidence.DOUBTFUL and not exit_code and not is_short:
        failure = None
    report = StatusReport("stopped", exit_code=exit_code, output=clean_text("\n".join(lines)) or None)

    if failure.is_interrupt if failure else exit_code == _INTERRUPTED:
        return report._replace(reason="Asked to stop" if was_asked else "Interrupted", stop_cause="interrupt")
    if failure and not (progress.is_preempting and failure.reason.startswith("Slurm")):
        return report._replace(status="failed", reason=clean_text(failure.reason))
    has_work_left = progress.was_preempted_in_training and (steps_left is None or is_short)
    if has_work_left or (progress.is_preempting and exit_code):
        return report._replace(reason="Pre-empted", stop_cause="preemption")
    if exit_code:
        return report._replace(status="failed", reason=f"The job exited with code {exit_code}")
    if was_asked and is_short:
        return report._replace(reason="Asked to stop", stop_cause="request")
    is_deliberate = _END_OF_TRAINING in (object_in(progress.summary) or {})
    return report._replace(status="finished", output=None, is_deliberate=is_deliberate)
