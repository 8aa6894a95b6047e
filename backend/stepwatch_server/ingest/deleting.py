"""Deleting a run, and keeping it deleted while its trainer goes on."""

from stepwatch_server.errors import Gone
from stepwatch_server.store import deletions, presence, runs
from stepwatch_server.store.transaction import Reader, Transaction


def delete(tx: Transaction, run_id: str) -> None:
    run = runs.lock(tx, run_id)
    launches = {attempt.launch for attempt in runs.attempts_of(tx, run)}
    # Plain requests with no launch key cannot be told from the next ones, so they start the run afresh.
    is_a_trainers = any(launches) or run.sends_heartbeats or run.source == "mlflow"
    may_be_alive = not run.has_ended or presence.live_rivals(run)
    runs.remove(tx, run)
    if is_a_trainers and may_be_alive:
        deletions.add(tx, run_id, launches or {""})


def refuse_if_deleted(reader: Reader, run_id: str, launch: str | None) -> None:
    if deletions.covers(reader, run_id, launch):
        raise Gone(
            f"run {run_id!r} was deleted while it was live, so what this launch sends is discarded and "
            "nobody will be paged for it; a new launch can use the id again"
        )
