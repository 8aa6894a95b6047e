import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

from stepwatch_server.errors import Busy, Conflict, InvalidInput, Unavailable
from stepwatch_server.store import runs, writer
from stepwatch_server.store.changes import Change
from stepwatch_server.store.database import Database
from tests.support.waiting import wait_for


def create(run_id):
    return lambda tx: runs.lock_or_create(tx, run_id, 0.0)


def stored_ids(db):
    with db.read() as reader:
        return sorted(item.run.id for item in runs.listed(reader))


@contextmanager
def writer_held(db):
    """Jobs submitted meanwhile wait, and are then committed as one group."""
    entered, release = threading.Event(), threading.Event()
    db.submit(lambda tx: (entered.set(), release.wait()))
    entered.wait()
    try:
        yield
    finally:
        release.set()


def test_a_failing_job_undoes_its_own_work_and_nobody_elses(db):
    heard, undone = set(), []
    db.changes.listen(heard.update)
    if db.path is None:
        wait_for(lambda: heard, "LISTEN to begin")

    def fail(tx):
        create("b")(tx)
        tx.on_rollback(lambda: undone.append("b"))
        raise InvalidInput("no")

    with writer_held(db):
        futures = [db.submit(work) for work in (create("a"), fail, create("c"))]

    assert [type(future.exception()) for future in futures] == [type(None), InvalidInput, type(None)]
    assert (stored_ids(db), undone) == (["a", "c"], ["b"])
    wait_for(lambda: Change("run", "c") in heard, "news of the commit")
    assert Change("run", "b") not in heard


def test_a_full_queue_pushes_back_and_then_recovers(db):
    with writer_held(db):
        queued = db.submit(create("a"), size=writer.MAX_QUEUED_BYTES)
        with pytest.raises(Busy):
            db.submit(create("b"))
    queued.result()
    db.write(create("c"))
    assert stored_ids(db) == ["a", "c"]


def test_runs_take_turns_and_one_that_fills_the_queue_keeps_out_only_itself(db, monkeypatch):
    monkeypatch.setattr(writer, "MAX_QUEUED_JOBS", 200)
    order = []
    with writer_held(db):
        launch = [db.submit(lambda tx, rank=rank: order.append(rank), run_id="a") for rank in range(200)]
        with pytest.raises(Busy):
            db.submit(create("a"), run_id="a")
        db.submit(lambda tx: order.append("page"), run_id="b")
    launch[-1].result()
    assert order.index("page") < 40
    assert [entry for entry in order if entry != "page"] == list(range(200))


def test_an_interlude_holds_up_its_own_run_only_and_may_fail(db):
    begun, release = threading.Event(), threading.Event()

    def slow():
        begun.set()
        release.wait(60)
        raise InvalidInput("no")

    with writer_held(db):
        first = db.submit(lambda tx: writer.Interlude(slow), run_id="a")
        second = db.submit(lambda tx: writer.Interlude(lambda: create("a")), run_id="a")
    begun.wait(60)
    db.write(create("b"), run_id="b")
    assert (stored_ids(db), second.done()) == (["b"], False)
    release.set()
    assert (type(first.exception(60)), second.result(60).id) == (InvalidInput, "a")


def test_urgent_work_passes_a_full_queue(db):
    order = []
    with writer_held(db):
        queued = db.submit(lambda tx: order.append("batch"), size=writer.MAX_QUEUED_BYTES)
        db.submit(lambda tx: order.append("page"), urgent=True)
    queued.result()
    assert order == ["page", "batch"]


def test_a_reader_sees_one_snapshot(db):
    db.write(create("a"))
    with db.read() as reader:
        before = runs.listed(reader)
        db.write(create("b"))
        assert runs.listed(reader) == before


def test_closing_commits_what_is_queued(database_url):
    db = Database(database_url)
    for index in range(100):
        db.submit(create(f"run{index}"))
    db.close()
    with closing(Database(database_url)) as reopened:
        assert len(stored_ids(reopened)) == 100


def test_sqlite_commits_are_durable(tmp_path):
    def pragmas(tx):
        return [
            tx.connection.exec_driver_sql(f"PRAGMA {p}").scalar() for p in ("journal_mode", "synchronous")
        ]

    with closing(Database(str(tmp_path / "a.db"))) as db:
        assert db.write(pragmas) == ["wal", 2]


def test_a_database_from_a_newer_version_is_refused(tmp_path):
    path = str(tmp_path / "a.db")
    Database(path).close()
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Conflict, match="newer Stepwatch"):
        Database(path)


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("not a database, but long enough to have a header")
    with pytest.raises(Unavailable, match=r"notes\.txt: file is not a database"):
        Database(str(path))
    assert path.read_text().startswith("not a database")


@pytest.mark.parametrize("target", ["mysql://localhost/x", ":memory:", "sqlite://"])
def test_unsupported_databases_are_refused(target):
    with pytest.raises(InvalidInput):
        Database(target)
