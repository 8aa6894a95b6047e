"""Which batches each writer has delivered, so that a resend is harmless."""

from bisect import bisect_right

from sqlalchemy import bindparam, select, update

from stepwatch_server.store.prepared import Prepared
from stepwatch_server.store.runs import Run
from stepwatch_server.store.schema.runs import writers
from stepwatch_server.store.transaction import Transaction

_MATCH = (writers.c.run_pk == bindparam("run"), writers.c.writer == bindparam("id"))
_READ = Prepared(select(writers.c.received).where(*_MATCH))
_UPDATE = Prepared(update(writers).where(*_MATCH))


def has_sent(tx: Transaction, run: Run, writer: str, seq: int) -> bool:
    return not _include(_received(tx, run, writer), seq)


def admit(tx: Transaction, run: Run, writer: str, seq: int) -> bool:
    """Note the batch as received. False if it was already. `run` must be locked."""
    if not (received := _received(tx, run, writer)):
        tx.execute(writers.insert(), {"run_pk": run.pk, "writer": writer, "received": [[seq, seq]]})
        return True
    if not _include(received, seq):
        return False
    _UPDATE.run(tx.connection, {"run": run.pk, "id": writer, "received": received})
    return True


def _received(tx: Transaction, run: Run, writer: str) -> list[list[int]]:
    rows = _READ.run(tx.connection, {"run": run.pk, "id": writer})
    return rows[0][0] if rows else []


def _include(ranges: list[list[int]], seq: int) -> bool:
    """Ranges and not a high-water mark, since a batch that was overtaken must still be taken."""
    after = bisect_right(ranges, seq, key=lambda bounds: bounds[0])
    if after and seq <= ranges[after - 1][1]:
        return False
    ranges.insert(after, [seq, seq])
    for left in (after, after - 1):
        if 0 <= left < len(ranges) - 1 and ranges[left][1] + 1 == ranges[left + 1][0]:
            ranges[left][1] = ranges.pop(left + 1)[1]
    return True
