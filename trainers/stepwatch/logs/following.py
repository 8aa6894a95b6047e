"""Follows one run's files as they grow, are rewritten or are rotated."""

import time
from collections.abc import Callable
from dataclasses import replace

from stepwatch.client.transport import Refused
from stepwatch.logs.discovery import FileGroup, SourceKind
from stepwatch.logs.endings import Evidence
from stepwatch.logs.failures import QUIET_SECONDS, FailureWatch
from stepwatch.logs.files import Look, Rewritten, looks_at
from stepwatch.logs.model import LogError, NotALog
from stepwatch.logs.runs import RunReader
from stepwatch.logs.sink import Options
from stepwatch.logs.upload import Destination, GroupUpload

# A log untouched for this long is taken as written: its last line counts, and if it is new, it is history.
SETTLED_SECONDS = 600
_REST_PER_SECOND_REREADING = 4


class Follower:
    def __init__(self, options: Options, destination: Destination, say: Callable[[str], None]) -> None:
        self._options = replace(options, keeps_media=True)
        self._destination = destination
        self._say = say
        self._upload = GroupUpload(destination, follows=True)
        self._reader: RunReader | None = None
        self._looks: list[Look] | None = None
        self._changed_at = 0.0
        self._failures = FailureWatch()
        self._rest_until = 0.0
        self._problems: list[str] = []
        self._may_pass = False  # the problem is the filesystem's, such as a share's brief outage
        self._said: set[str] = set()

    @property
    def has_runs(self) -> bool:
        return bool(self._upload.runs)

    @property
    def is_new(self) -> bool:
        return self._looks is None

    def visit(self, group: FileGroup) -> bool:
        """Send what is new. False if there is work left, and so the visit should be repeated soon."""
        if not (looks := looks_at(group.paths)):
            return True
        try:
            return self._read_news(group, looks) and self._report_status(group)
        except Refused as error:
            if error.lacks_access:
                raise
            self._reader = None
            self._say_once(f"{group.source}: the server refused it: {error}")
            return True

    @property
    def _written_at(self) -> float:
        return max([self._changed_at, *(look.modified for look in self._looks or ())])

    def _read_news(self, group: FileGroup, looks: list[Look]) -> bool:
        has_changed = looks != self._looks
        if has_changed and self._looks is not None:
            # Another machine's clock may have set the file's time, so what was seen here counts too.
            self._changed_at = time.time()
        is_old = time.time() - max(self._changed_at, *(look.modified for look in looks)) > SETTLED_SECONDS
        if not has_changed and not (is_old and self._reader):
            # Only now: a file caught in mid-write is unreadable for a moment, which is no news.
            for problem in self._problems:
                self._say_once(f"{group.source}: {problem}")
            if not self._may_pass:
                return True
        if self._reader and not self._reader.extend(group):
            self._reader = None
            if has_changed:
                return False  # a moment for the writer to finish, if it is rewriting the file in place
        if self._reader is None and has_changed and time.monotonic() < self._rest_until:
            return False
        self._looks, self._problems, self._may_pass = looks, [], False
        return self._read(group, is_live=not is_old)

    def _read(self, group: FileGroup, is_live: bool) -> bool:
        started, is_rereading = time.process_time(), self._reader is None
        if self._reader is None:
            self._reader = RunReader(group, self._options)
            self._upload.rewind()
        reader, self._reader = self._reader, None
        try:
            self._upload.send(group, reader.read(final=not is_live), reader.facts, is_live)
            self._reader = reader if is_live else None
        except Rewritten:
            self._looks = []
            return False
        except LogError as error:
            self._problems = [] if isinstance(error, NotALog) and group.discovered else [str(error)]
            self._may_pass = isinstance(error.__cause__, OSError)
        self._upload.flush()
        if self.has_runs:
            last_step = max(run.last_step for run in self._upload.runs.values())
            self._failures.note_reading(reader.failure(), last_step, self._written_at)
        self._tell(group, reader)
        if is_rereading:
            self._rest_until = time.monotonic() + _REST_PER_SECOND_REREADING * (time.process_time() - started)
        return True

    def _report_status(self, group: FileGroup) -> bool:
        """False while an error is about to count as the job's end."""
        if not self.has_runs:
            return True
        self._failures.look_beside(group)
        failure = self._failures.suspicion
        wait = self._failures.seconds_to_wait(self._written_at, SETTLED_SECONDS)
        for run in self._upload.runs.values():
            is_over = run.source == "import" or run.last_step == run.facts.ended_at
            if failure and wait <= 0 and not (is_over and failure.evidence is Evidence.DOUBTFUL):
                run.report(failure)
            elif failure and run.has_failed:
                continue  # a dying job may go on printing
            elif is_over:
                run.report("finished")
            elif time.time() - self._written_at <= SETTLED_SECONDS:
                run.report("running")
        return not 0 < wait <= QUIET_SECONDS

    def _tell(self, group: FileGroup, reader: RunReader) -> None:
        for run in self._upload.runs.values():
            verb = "Imported" if run.source == "import" else "Following"
            self._say_once(f"{verb} {run.name}: {self._destination.transport.run_url(run.id)}")
        if group.kind is SourceKind.CHECKPOINTS:
            self._problems += reader.facts.notes()
            return
        for note in reader.facts.notes() if self.has_runs else ():
            # The count of skipped lines keeps rising; say it again with each digit that it gains.
            topic = f"skipped {len(str(reader.facts.skipped))}" if note.startswith("skipped") else note
            self._say_once(f"{group.source}: {note}", topic)

    def _say_once(self, text: str, topic: str | None = None) -> None:
        if (topic or text) not in self._said:
            self._said.add(topic or text)
            self._say(text)
