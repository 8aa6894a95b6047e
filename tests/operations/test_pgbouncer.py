"""Replicas behind a pool of connections."""

import math
from contextlib import ExitStack, closing

import pytest

from stepwatch.wire import Batch, Row, frames_of
from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.errors import InvalidInput
from stepwatch_server.ingest.service import Ingest
from stepwatch_server.store import alerts, runs
from stepwatch_server.store.changes import Change
from stepwatch_server.store.database import Database
from tests.support.pgbouncer import pgbouncer
from tests.support.waiting import wait_for


@pytest.mark.parametrize(("mode", "size"), [("session", 20), ("transaction", 3)])
def test_replicas_store_judge_and_hear_each_other(postgres, mode, size):
    with ExitStack() as stack:
        port = stack.enter_context(pgbouncer(postgres, mode, size))
        url = postgres.new_database().replace(f":{postgres.port}/", f":{port}/")
        url += f"?direct=127.0.0.1:{postgres.port}" if mode == "transaction" else ""
        databases = [stack.enter_context(closing(Database(url))) for _ in range(2)]
        heard = set()
        databases[1].changes.listen(heard.update)
        wait_for(lambda: heard, "LISTEN to begin")
        replicas = [Ingest(db, RuleBook(None), lost_after=60) for db in databases]

        for step in range(31):
            frames = frames_of([Row(step, {"loss": 1.0 if step < 20 else math.nan})])
            replicas[step % 2].add_batch("run", Batch(frames, "w", step)).result()
        replicas[0].sealer.work_on("run")
        replicas[0].add_batch("only-here", Batch(frames)).result()

        wait_for(lambda: Change("points", "only-here") in heard, "the other replica's news")
        with databases[1].read() as reader:
            run = runs.get(reader, "run")
            assert (run.point_count, run.journal_points) == (31, 0)
            assert [alert.severity for alert in alerts.of_run(reader, run)] == ["critical"]


@pytest.mark.parametrize("direct", ["", "db:port", "db:5432/other"])
def test_a_direct_address_that_is_none_is_refused(direct):
    with pytest.raises(InvalidInput, match="direct"):
        Database(f"postgresql://127.0.0.1:1/stepwatch?direct={direct or ':'}")
