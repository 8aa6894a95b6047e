"""Telling the server about a program: that it lives, what it logs, and how it ended."""

import os
import queue
import re
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stepwatch.client import launch
from stepwatch.client.exits import Ending
from stepwatch.client.metadata import describe_environment
from stepwatch.client.notices import Notices, say
from stepwatch.client.run import Run
from stepwatch.client.start import checked_id, identify_safely, labels_of, settings_of
from stepwatch.client.text import clean_text
from stepwatch.logs.output import NewRows, OutputReader
from stepwatch.logs.sink import Facts
from stepwatch.wire import Row
from stepwatch.wrapper.console import Console
from stepwatch.wrapper.endings import judge_exit
from stepwatch.wrapper.inbox import NoteFolder
from stepwatch.wrapper.program import Program
from stepwatch.wrapper.tail import Tail

_LOOK_SECONDS = 0.2
_LAST_LOOK_SECONDS = 30.0
_FINISH_SECONDS = 60.0
_UNREAD_CHUNKS = 1024  # up to 64 MiB of output; past that it is passed on unread
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126  # as a shell has them
_WORST_FIRST = ("failed", "stopped", "finished")


@dataclass(frozen=True)
class WrapperOptions:
    id: str | None = None
    name: str | None = None
    project: str | None = None
    group: str | None = None
    watch: Path | None = None
    url: str | None = None


class Supervisor:
    """The main thread only carries output and signals. Parsing and files are left to a second one."""

    def __init__(
        self, program: Program, options: WrapperOptions, identity: launch.Identity | None = None
    ) -> None:
        """For one launch of the program. A relaunch is given its `identity`."""
        self._program = program
        self._notices = notices = Notices()
        given_id = checked_id(options.id, notices)
        is_first = identity is None
        if identity is None:
            description = launch.describe(project=options.project, name=options.name)
            identity = identify_safely(launch.identify_afresh, given_id, description, notices)
            if given_id is None:
                identity = identity._replace(run_id=f"{_slug_of(program.command)}-{identity.run_id[:8]}")
            identity = identity._replace(
                given=tuple(labels_of(options.name, options.project, options.group, None))
            )
        settings = settings_of(options.url, None, True, notices)
        self.run = Run(identity, settings, notices)
        self._inbox = NoteFolder(settings.spool_root)
        self._variables = {"STEPWATCH_URL": settings.url}
        with notices.contain("offering the run to the program"):
            self._variables |= launch.wrapper_variables(identity, self._inbox.folder, given_id)
        self._launches = {identity.launch}
        self._has_client = False
        self._told: Ending | None = None
        self._watched = NewRows(options.watch) if options.watch else None
        self._readers = {1: OutputReader(), 2: OutputReader()}
        self._described: dict[str, object] = {}
        self._unread: queue.Queue[tuple[int, bytes]] = queue.Queue(_UNREAD_CHUNKS)
        self._tail = Tail()
        self._console = Console(self.run._log_item)
        self._has_ended = threading.Event()
        self.run._update(
            **labels_of(options.name, options.project, options.group, os.environ.get("STEPWATCH_OWNER")),
            source="client",
            environment=describe_environment(identity.rank, self.run._masker),
        )
        if identity.rank == 0 and is_first:
            say(f"{options.name or self.run.id} is at {self.run.url}")

    def supervise(self) -> int:
        """Run the program to its end, and return its exit code: negative if a signal killed it."""
        ending, code = self.run_program({})
        self.finish(ending, code)
        return code

    def run_program(
        self, variables: Mapping[str, str], on_start: Callable[[], None] = lambda: None
    ) -> tuple[Ending, int]:
        try:
            self._program.start({**self._variables, **variables})
        except OSError as error:
            say(reason := f"cannot run {self._program.command[0]}: {error.strerror}")
            code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
            return Ending("failed", reason), code
        on_start()
        looking = threading.Thread(target=self._keep_looking, name="stepwatch-wrapper", daemon=True)
        looking.start()
        for chunk in self._program.output():
            self._tail.add(chunk[1])
            self._console.add(*chunk)
            try:
                self._unread.put_nowait(chunk)
            except queue.Full:
                self._notices.once("flood", "the output comes too fast to read; some metrics may be missed")
        self._has_ended.set()
        looking.join(_LAST_LOOK_SECONDS)
        self._console.send(is_last=True)
        last_error = self._readers[2].error() or self._readers[1].error()
        code = self._program.exit_code
        return judge_exit(code, self._program.signalled, self._told, last_error), code

    def report_crash(self, ending: Ending, code: int) -> None:
        """Tell the server, but stay in touch with it."""
        self.run._expect_ending(ending, **self._last_words(code))

    def finish(self, ending: Ending, code: int) -> None:
        self._inbox.close()
        self.run._begin_finish(ending, _FINISH_SECONDS, **self._last_words(code))
        self.run._await_finish()

    def _last_words(self, code: int) -> dict[str, object]:
        return {
            "exit_code": code,
            "output_tail": clean_text(self.run._masker.text(self._tail.text())) or None,
        }

    def _keep_looking(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._has_ended.wait(_LOOK_SECONDS)
            with self._notices.contain("hearing the program's client"):
                self._hear_clients()
            with self._notices.contain("recording the program's output"):
                self._console.send(is_last)
            with self._notices.contain("reading the program's metrics"):
                self._read_metrics(is_last)
            if not (is_last or self._has_client or self._told) and self.run.should_stop:
                self._told = self.run._ending()
                self._program.send(signal.SIGTERM)  # a client would have left it to the trainer

    def _hear_clients(self) -> None:
        for report in self._inbox.take():
            self._has_client = self.run._control.is_quiet = True
            if report.launch not in self._launches:  # a launcher inside has restarted its workers
                self._launches.add(report.launch)
                self.run._move_to(report.launch, self._told or Ending("stopped"))
                self._told = None
            if report.ending and report.launch == self.run._identity.launch:
                if report.ending.status == "failed":  # at once: a crashed program may hang
                    self.run._expect_ending(report.ending)
                endings = filter(None, [self._told, report.ending])
                self._told = min(endings, key=lambda ending: _WORST_FIRST.index(ending.status))

    def _read_metrics(self, is_last: bool) -> None:
        chunks = [self._unread.get() for _ in range(self._unread.qsize())]
        for stream, data in [*chunks, *((stream, b"") for stream in self._readers if is_last)]:
            rows = self._readers[stream].feed(data)
            # What a program prints is mostly what it also logs.
            if not (self._has_client or self._watched):
                self._log(rows, self._readers[stream].facts)
        if self._watched:
            self._log(self._watched.read(final=is_last), self._watched.facts)
            for item in self._watched.take_media():
                self.run._log_item(item)
            for note in self._watched.facts.notes() if is_last else ():
                say(note)

    def _log(self, rows: list[Row], facts: Facts) -> None:
        if not rows:
            return
        if facts.config and self._is_news("config", repr(facts.config)):
            self.run.update_config(facts.config)
        if (facts.total_steps or 0) > 0 and self._is_news("total_steps", facts.total_steps):
            self.run._update(total_steps=facts.total_steps)
        for row in rows:
            self.run.log(row.metrics, row.step)

    def _is_news(self, field: str, value: object) -> bool:
        known, self._described[field] = self._described.get(field), value
        return known != value


def _slug_of(command: Sequence[str]) -> str:
    """The script's name, or else the program's. It stands in the run's id, so that a person can tell it."""
    script = next((word for word in command if re.fullmatch(r"[^-=][^=\s]*\.(py|sh|jl|R)", word)), command[0])
    return re.sub(r"[^A-Za-z0-9_]+", "-", Path(script).stem).strip("-_")[:40] or "run"
