"""A run's points as rows, read in short transactions so that a slow download holds nothing open."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from stepwatch.wire import Row, rows_of
from stepwatch_server.store import runs, scan, series
from stepwatch_server.store.database import Database
from stepwatch_server.store.points import catalog
from stepwatch_server.store.points.catalog import Segment
from stepwatch_server.store.points.columns import ALL_STEPS
from stepwatch_server.store.series import AttemptRank, Selection


class Export:
    """Every point, attempt after attempt; or, if `current`, the run as its charts show it."""

    def __init__(
        self, db: Database, run_id: str, selection: Selection, current: bool, names: Collection[str] | None
    ) -> None:
        self._db = db
        self._run_id = run_id
        with db.read() as reader:
            run = runs.get(reader, run_id)
            attempts = runs.attempts_of(reader, run)
            entries = catalog.of_run(reader, run, names)
            self._windows = scan.windows(reader, run)

        self._parts: dict[AttemptRank, list[Segment]] = defaultdict(list)
        if current:
            for own in catalog.by_name(entries).values():
                self._parts[AttemptRank(1, 0)] += series.segments_of(own, attempts, selection)
        else:
            if selection.attempt is not None:
                series.numbered(attempts, selection.attempt)
            number_of = {attempt.pk: number for number, attempt in enumerate(attempts, start=1)}
            for entry in entries:
                origin = AttemptRank(number_of[entry.key.attempt_pk], entry.key.rank)
                if selection.attempt in (None, origin.attempt) and selection.rank in (None, origin.rank):
                    self._parts[origin].append(Segment(entry, ALL_STEPS))

        self.names = list(dict.fromkeys(s.series.key.name for part in self._parts.values() for s in part))
        # The fields of AttemptRank in which rows differ, and which an export must therefore state.
        self.labels = [
            name for name in AttemptRank._fields if len({getattr(o, name) for o in self._parts}) > 1
        ]

    def blocks(self) -> Iterator[tuple[AttemptRank, Iterator[Row]]]:
        for origin, segments in sorted(self._parts.items()):
            for window in self._windows:
                with self._db.read() as reader:
                    contents = scan.read(reader, runs.get(reader, self._run_id), segments, window)
                yield origin, rows_of(scan.to_frames(scan.join_by_name(segments, contents)))
