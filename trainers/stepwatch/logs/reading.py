"""From paths to runs."""

import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from stepwatch.logs.discovery import FileGroup, find_files, group_files
from stepwatch.logs.files import STDIN
from stepwatch.logs.model import LogError, NotALog, Restart, RunLog
from stepwatch.logs.parsing import FORMATS
from stepwatch.logs.runs import RunReader
from stepwatch.logs.sink import Options
from stepwatch.wire import Row


def read_logs(
    paths: Iterable[str | os.PathLike[str]], format: str | None = None, step_key: str | None = None
) -> Iterator[RunLog | LogError]:
    """One item per run, or per file that cannot be read. A path is a file, a folder or `-`.

    Rows are streamed if each run's are consumed before the next item is taken; otherwise they are kept
    in memory. Iterating over them raises LogError if the file turns out to be unreadable part-way.
    """
    if format is not None and format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    options = Options(format, step_key)
    return (log for groups in groups_in(paths) for log in _logs_of(groups, options))


def groups_in(
    paths: Iterable[str | os.PathLike[str]], exclude: Sequence[str] = ()
) -> Iterator[tuple[Path, list[FileGroup]]]:
    """Each path with the runs' files that it stands for. Named files of one run come with the first."""
    given = list(dict.fromkeys(map(Path, paths)))
    folders = {path for path in given if path != STDIN and os.path.isdir(path)}  # noqa: PTH112 (never raises)
    named = group_files((path for path in given if path not in folders), discovered=False)
    group_of = {min(group.paths, key=given.index): group for group in named}
    for path in given:
        if path in folders:
            yield path, group_files(find_files(path, exclude), discovered=True)
        elif path in group_of:
            yield path, [group_of[path]]


def _logs_of(found: tuple[Path, list[FileGroup]], options: Options) -> Iterator[RunLog | LogError]:
    path, groups = found
    is_empty = True
    for group in groups:
        for log in _Runs(RunReader(group, options)).logs():
            if not (group.discovered and isinstance(log, NotALog)):
                is_empty = False
                yield log
    if is_empty:
        yield no_logs_in(path)


def no_logs_in(folder: Path) -> LogError:
    return LogError("found no logs in this folder; name a file to learn why it is not read", str(folder))


class _Runs:
    """Splits a reader's stream by run. Rows wait in memory only while another run's are being consumed."""

    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        self._stream = reader.read(final=True)
        self._waiting: dict[tuple[str, int], deque[Row | Restart]] = defaultdict(deque)
        self._error: LogError | None = None

    def logs(self) -> Iterator[RunLog | LogError]:
        done = 0
        while done < len(self._waiting) or self._advance():
            if done < len(self._waiting):
                yield self._log(*list(self._waiting)[done])
                done += 1
        if self._error and not done:
            yield self._error
        yield from self._reader.failures

    def _advance(self) -> bool:
        try:
            entry = next(self._stream)
        except StopIteration:
            return False
        except LogError as error:
            self._error = error
            return False
        waiting = self._waiting[entry.run, entry.rank]
        if entry.resumed:
            waiting.append(Restart(entry.purges_from))
        waiting.append(entry.row)
        return True

    def _log(self, run: str, rank: int) -> RunLog:
        group, facts = self._reader.group, self._reader.facts
        name = (run or facts.name or group.name) + (f" (rank {rank})" if rank else "")
        log = RunLog(group.source, name, facts.config, total_steps=facts.total_steps)
        log.rows = self._rows(self._waiting[run, rank], log)
        return log

    def _rows(self, waiting: deque[Row | Restart], log: RunLog) -> Iterator[Row | Restart]:
        while waiting or self._advance():
            if waiting:
                yield waiting.popleft()
        facts = self._reader.facts
        log.skipped, log.notes, log.total_steps = facts.skipped, facts.notes(), facts.total_steps
        if self._error:
            raise self._error
