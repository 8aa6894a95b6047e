"""Sending finished logs to the server."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

from stepwatch.client.transport import Refused
from stepwatch.logs.discovery import FileGroup
from stepwatch.logs.endings import Evidence
from stepwatch.logs.model import LogError
from stepwatch.logs.runs import RunReader
from stepwatch.logs.sink import Options, PlacedRow
from stepwatch.logs.upload import Destination, GroupUpload, RunUpload


@dataclass
class Imported:
    """What became of one group of files. After an error, the runs hold what was read before it."""

    runs: list[RunUpload] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[LogError] = field(default_factory=list)


def import_group(
    group: FileGroup, options: Options, destination: Destination, on_read: Callable[[int], None]
) -> Imported:
    """Raises what `destination.on_outage` raises, and Refused if the token is at fault."""
    reader = RunReader(group, replace(options, keeps_media=True), on_read)
    upload = GroupUpload(destination, follows=False)
    outcome = Imported()
    entries = reader.read(final=True)
    try:
        try:
            upload.send(
                group, _one_run(entries) if destination.run_id else entries, reader.facts, is_live=False
            )
        except LogError as error:
            outcome.errors.append(error)
        failure = reader.failure()
        for run in upload.runs.values():
            run.report(failure if failure and failure.evidence is not Evidence.DOUBTFUL else "finished")
    except Refused as error:
        if error.lacks_access:
            raise
        outcome.errors.append(LogError(f"the server refused it: {error}"))
    outcome.errors += reader.failures
    outcome.runs = [run for run in upload.runs.values() if run.points_read]
    outcome.notes = reader.facts.notes() if outcome.runs else []
    return outcome


def _one_run(entries: Iterator[PlacedRow]) -> Iterator[PlacedRow]:
    """Several runs under one id would be mixed for good, so a file that names its runs is checked first."""
    if (first := next(entries, None)) is None:
        return
    rest = list(entries) if first.run else entries
    for entry in rest if first.run else ():
        if entry.run != first.run:
            raise LogError("it holds several runs, which cannot share one --run-id")
    for entry in chain([first], rest):
        yield entry._replace(run=first.run)
