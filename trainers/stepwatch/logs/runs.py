"""Reads a group of files as one stream of rows, to its end or as it grows."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import repeat
from pathlib import Path

from stepwatch.logs.discovery import FileGroup, SourceKind, stem_of
from stepwatch.logs.endings import Failure
from stepwatch.logs.files import FileBytes, modified
from stepwatch.logs.model import LogError, NotALog
from stepwatch.logs.parsing import Parser
from stepwatch.logs.ranks import FileRanks
from stepwatch.logs.restarts import RestartFinder
from stepwatch.logs.sidecars import settings_beside
from stepwatch.logs.sink import Facts, Options, PlacedRow, Sink

_MAX_RUNS = 1000
_NO_METRICS = (
    "found no metrics: it is not JSON Lines, trainer_state.json, a table with rows of numbers, a TensorBoard "
    "or W&B file with scalars, or console output whose lines give a step and named numbers. "
    "If it is one of them, say which with --format"
)


class _Stream:
    """One parser and the file that feeds it, or the parts of a rotated file in their order."""

    def __init__(self, paths: tuple[Path, ...], sink: Sink, on_read: Callable[[int], None]) -> None:
        self.files = [FileBytes(path, on_read) for path in paths]
        self.sink = sink
        self.parser = Parser(sink)
        self._unread = self.files

    def read(self, final: bool) -> Iterator[PlacedRow]:
        file = self.files[-1]
        try:
            for file in self._unread:
                for data in file.read():
                    self.parser.feed(data)
                    yield from self.sink.take()
            self._unread = self.files[-1:]
            if final and file.is_cut_off:
                self.sink.facts.skip("the gzip data is cut off")
                self.parser.pause()
            elif final:
                self.parser.close()
            else:
                self.parser.pause()
            yield from self.sink.take()
        except OSError as error:
            raise LogError(error.strerror or str(error), str(file.path)) from error
        except LogError as error:
            error.source = str(file.path)
            raise


class RunReader:
    def __init__(
        self, group: FileGroup, options: Options, on_read: Callable[[int], None] = lambda size: None
    ) -> None:
        self.group = group
        self.facts = Facts(config=settings_beside(group))
        self.failures: list[LogError] = []  # of files that were asked for by name, and cost only themselves
        self._options = replace(options, discovered=group.discovered and group.kind is SourceKind.TEXT)
        self._on_read = on_read
        self._streams: dict[tuple[Path, ...], _Stream] = {}
        self._finders: dict[tuple[str, int], RestartFinder] = {}
        self._ranks = FileRanks()
        self._open_streams()

    def extend(self, group: FileGroup) -> bool:
        """Prepare to read on in the group as it is now. False if it must be read anew from the start."""
        is_growing_set = group.kind in (SourceKind.EVENTS, SourceKind.WANDB, SourceKind.METRIC_FILES)
        if group.kind is SourceKind.CHECKPOINTS or not (is_growing_set or group.paths == self.group.paths):
            return False
        for paths, stream in list(self._streams.items()):
            is_intact = stream.parser.can_go_on and all(file.is_intact() for file in stream.files)
            if is_growing_set and (paths[0] not in group.paths or not (is_intact or stream.sink.has_rows)):
                del self._streams[paths]
            elif not is_intact:
                return False
        self.group = group
        self._open_streams()
        return True

    def read(self, final: bool) -> Iterator[PlacedRow]:
        """What is new. Unless `final`, the files may grow, and whatever is half-written waits."""
        files = [stream.sink for _, stream in sorted(self._streams.items())]
        may_have_ranks = self.group.kind is SourceKind.EVENTS
        for entry, file in self._merged(final):
            if entry.media:
                yield entry._replace(rank=self._ranks.of(file))
                continue
            if may_have_ranks:
                entry = self._ranks.mark(entry, file, files)
            if (key := (entry.run, entry.rank)) not in self._finders:
                if len(self._finders) >= _MAX_RUNS and entry.origin is None:
                    raise LogError(f"it names over {_MAX_RUNS} runs; split it", self.group.source)
                self._finders[key] = RestartFinder(self.facts)
            yield self._finders[key].mark(entry, id(file))
        if final and not self._finders and not self.failures:
            skips = f" ({self.facts.notes()[0]})" if self.facts.skipped else ""
            raise NotALog(_NO_METRICS + skips, self.group.source)

    def failure(self) -> Failure | None:
        """What the job has died of, if the log ends that way."""
        return self._streams[max(self._streams)].sink.failure() if self._streams else None

    def _open_streams(self) -> None:
        group = self.group
        for paths in [group.paths] if group.kind is SourceKind.TEXT else [(path,) for path in group.paths]:
            if paths not in self._streams:
                stem = stem_of(group.home if group.kind is SourceKind.TEXT else paths[0])
                sink = Sink(
                    stem, self._options, self.facts, group.line_names.get(paths[0], ""), paths[0].parent
                )
                self._streams[paths] = _Stream(paths, sink, self._on_read)

    def _merged(self, final: bool) -> Iterator[tuple[PlacedRow, Sink]]:
        streams = list(self._streams.values())
        if len(streams) == 1:
            return zip(streams[0].read(final), repeat(streams[0].sink))
        if self.group.kind is SourceKind.CHECKPOINTS:
            return zip(self._joined_histories(streams, final), repeat(streams[0].sink))
        tagged = [zip(self._leniently(stream, final), repeat(stream.sink)) for stream in streams]
        if self.group.kind in (SourceKind.EVENTS, SourceKind.WANDB):
            return heapq.merge(*tagged, key=lambda pair: pair[0].row.time or 0.0)
        return heapq.merge(*tagged, key=lambda pair: pair[0].row.step)

    def _leniently(self, stream: _Stream, final: bool) -> Iterator[PlacedRow]:
        """One bad file among several must not cost the others. Writers often leave empty ones."""
        try:
            yield from stream.read(final)
        except LogError as error:
            if isinstance(error, NotALog) and not stream.files[0].offset:
                return
            if self.group.discovered or not final:
                self.facts.note(error.source, f"left out the rest of {error.source}: {error}")
            else:
                self.failures.append(error)

    def _joined_histories(self, streams: list[_Stream], final: bool) -> Iterator[PlacedRow]:
        """Each checkpoint repeats the history before it. Where a later one differs, the job was resumed."""
        history: list[str] = []
        for stream in sorted(streams, key=lambda stream: modified(stream.files[0].path)):
            entries = list(self._leniently(stream, final))
            # Compared as text, under which NaN equals NaN.
            told = [repr((entry.row.step, sorted(entry.row.metrics.items()))) for entry in entries]
            differences = (i for i, (old, new) in enumerate(zip(history, told, strict=False)) if old != new)
            shared = next(differences, min(len(history), len(told)))
            if shared < len(told):
                yield entries[shared]._replace(resumed=shared < len(history))
                yield from entries[shared + 1 :]
                history = told
