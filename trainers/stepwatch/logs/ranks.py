"""Tells the event files that ranks write side by side from those that follow one another."""

from collections.abc import Sequence

from stepwatch.logs.sink import PlacedRow, Sink

_START_SECONDS = 10.0


class FileRanks:
    """Files are ranks of one job if they log a metric of the same name during the same time."""

    def __init__(self) -> None:
        self._ranks: dict[Sink, int] = {}

    def of(self, file: Sink) -> int:
        """0 for a file that has had no row."""
        return self._ranks.get(file, 0)

    def mark(self, entry: PlacedRow, file: Sink, files: Sequence[Sink]) -> PlacedRow:
        if file not in self._ranks:
            # In the order of their names, which end in the host and the process id.
            peers = [other for other in files if other is file or _side_by_side(file, other)]
            for peer in (peer for peer in peers if peer not in self._ranks):
                taken = {self._ranks.get(other) for other in files if _side_by_side(peer, other)}
                self._ranks[peer] = next(rank for rank in range(len(files)) if rank not in taken)
        return entry._replace(rank=rank) if (rank := self._ranks[file]) else entry


def _side_by_side(one: Sink, other: Sink) -> bool:
    if one is other or not (one.span and other.span) or one.names.isdisjoint(other.names):
        return False
    (first, last), (later_first, _) = sorted((one.span, other.span), key=lambda span: span[0].time or 0.0)
    gap = (later_first.time or 0.0) - (last.time or 0.0)
    # While they are followed, each may have logged only the job's first step so far.
    return gap < 0 or (first.step == last.step == later_first.step and gap < _START_SECONDS)
