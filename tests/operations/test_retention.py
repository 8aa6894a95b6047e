"""Old runs go, and nothing else does."""

import time
from contextlib import closing

import pytest

from stepwatch_server.store import runs
from stepwatch_server.store.database import Database
from stepwatch_server.store.media import console
from stepwatch_server.store.points.catalog import SeriesKey
from stepwatch_server.store.retention import DAY
from stepwatch_server.store.schema import media
from tests.support.commands import stepwatch
from tests.support.waiting import wait_for

KEPT = {"recent", "running", "tagged"}


def add_runs(database_url):
    def add(tx):
        for run_id, days, status in [
            ("old", 31, "finished"),
            ("old-and-lost", 31, "lost"),
            ("recent", 29, "failed"),
            ("running", 31, "running"),
            ("tagged", 31, "finished"),
        ]:
            run = runs.lock_or_create(tx, run_id, time.time() - days * DAY)
            runs.change(tx, run, status=status)
            runs.change_details(tx, run, tags=["keep"] if run_id == "tagged" else [])
            console.add(tx, run, SeriesKey("stdout", 1, 0), None, [run_id], 0.0)

    with closing(Database(database_url)) as db:
        db.write(add)


def test_prune_lists_first_and_then_deletes(database_url):
    add_runs(database_url)
    for options in (["--dry-run"], []):
        pruned = stepwatch("db", "prune", "--older-than", 30, "--db", database_url, *options)
        assert set(pruned.stdout.split()) == {"old", "old-and-lost"}
    with closing(Database(database_url)) as db, db.read() as reader:
        assert {listed.run.id for listed in runs.listed(reader)} == KEPT
        assert len(reader.execute(media.console.select()).all()) == len(KEPT)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_server_prunes_by_itself(start_server, database_url):
    add_runs(database_url)
    server = start_server(db=database_url, STEPWATCH_RETENTION_DAYS=30)
    wait_for(lambda: {run["id"] for run in server.get("/runs")["runs"]} == KEPT, "old runs to go")
