"""Backup, restore, and the move from one database to another."""

import itertools
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from stepwatch_server.store.database import Database
from tests.operations import sample
from tests.support.commands import make_token, stepwatch
from tests.support.media import bins, lines, post, table
from tests.support.slack import Slack


def test_a_backup_taken_during_ingest_restores_into_the_other_database(
    start_server, database_url, postgres, tmp_path
):
    live = start_server(db=database_url, STEPWATCH_TOKEN=sample.TOKEN)
    with Slack() as slack:
        secrets = sample.fill(live, slack)
        post(live, "sealed", table(1, [{"text": "é"}]), bins(1, [0, 1], [2]), lines(["hello"]))
        expected, media = sample.describe(live), live.api.get("/runs/sealed/media/export").text
        backed_up = threading.Event()

        def keep_logging():
            for step in itertools.takewhile(lambda _: not backed_up.is_set(), range(1, 100_000)):
                live.log("busy", [(step, {"a": 1, "b": 1})])

        live.log("busy", [(0, {"a": 1, "b": 1})])
        with ThreadPoolExecutor(1) as pool:
            logging = pool.submit(keep_logging)
            try:
                said = stepwatch(
                    "db", "backup", backup := tmp_path / "backup.db", "--db", database_url
                ).output
            finally:
                backed_up.set()
            logging.result()
        live.stop()
        assert "with 4 runs" in said
        assert backup.stat().st_mode & 0o077 == 0

        target = tmp_path / "restored.db" if "://" in database_url else postgres.new_database()
        stepwatch("db", "restore", backup, "--db", target)
        restored = start_server(db=target, STEPWATCH_TOKEN=sample.TOKEN)
        assert sample.describe(restored) == expected
        assert restored.api.get("/runs/sealed/media/export").text == media
        assert post(restored, "sealed", table(2, [{"text": "more"}]), lines(["again"])) == 2
        steps = list(range(restored.get("/runs/busy")["step"] + 1))
        for metric in "ab":
            assert restored.series("busy", metric, max_points=100_000)["steps"] == steps, "one snapshot"
        sample.check_in_working_order(restored, secrets)


@pytest.fixture
def source(tmp_path):
    make_token(tmp_path / "source.db", "ada", "read")
    return tmp_path / "source.db"


def test_a_target_that_has_only_been_started_is_taken_and_one_with_data_is_not(source, postgres):
    target = postgres.new_database()
    Database(target).close()
    stepwatch("db", "copy", source, target)
    assert "ada" in stepwatch("token", "list", "--db", target).output
    assert "is not empty" in stepwatch("db", "copy", source, target, exit_code=1).output


def test_another_programs_database_is_left_alone(source, postgres):
    target = postgres.new_database()
    with psycopg.connect(target, autocommit=True) as connection:
        connection.execute("CREATE TABLE invoices (id int)")
        assert "invoices" in stepwatch("db", "copy", source, target, exit_code=1).output
        assert connection.execute("SELECT count(*) FROM invoices").fetchone() == (0,)


def test_a_copy_that_fails_names_the_cause_and_leaves_nothing(source, postgres, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("not a database at all, " * 100)
    with closing(sqlite3.connect(other := tmp_path / "other.db")) as connection:
        connection.execute("CREATE TABLE invoices (id int)")
    wrong_password = postgres.url("postgres").replace(postgres.password, "hunter2")
    before = set(tmp_path.iterdir())
    for origin, target, cause in [
        (tmp_path / "absent.db", tmp_path / "new.db", "there is no database at"),
        (notes, tmp_path / "new.db", "not a database"),
        (other, tmp_path / "new.db", "not a Stepwatch database"),
        (source, notes, "notes.txt exists"),
        (source, wrong_password, "password authentication failed"),
    ]:
        said = stepwatch("db", "copy", origin, target, exit_code=1).output
        assert cause in said
        assert "hunter2" not in said
    assert set(tmp_path.iterdir()) == before
    assert notes.read_text().startswith("not a database")
