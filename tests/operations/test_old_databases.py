"""Every version opens the databases of those before it, whole."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

from tests.operations import sample
from tests.support.commands import stepwatch
from tests.support.slack import Slack

VERSIONS = sorted(path.name.removesuffix(".sqlite.gz") for path in sample.DATABASES.glob("*.sqlite.gz"))


def unpack(name):
    return gzip.decompress((sample.DATABASES / f"{name}.gz").read_bytes())


def as_known_then(now, then):
    """`now` without the fields that have been added since `then`."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: as_known_then(value, then[name]) for name, value in now.items() if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_known_then, now, then))
    return now


def test_the_first_version_is_among_them():
    assert "0.1.0" in VERSIONS


@pytest.mark.parametrize("version", VERSIONS)
def test_an_old_database_opens_whole(start_server, database_url, tmp_path, version):
    record = json.loads(unpack(f"{version}.json"))
    is_sqlite = "://" not in database_url
    old = tmp_path / ("stepwatch.db" if is_sqlite else "backup.db")
    old.write_bytes(unpack(f"{version}.sqlite"))
    with Slack() as slack:
        with closing(sqlite3.connect(old)) as connection, connection:
            connection.execute("UPDATE channels SET url = ?, free_at = 0", [slack.url])
            connection.execute("UPDATE silences SET expires = 1e11")
        if not is_sqlite:
            stepwatch("db", "restore", old, "--db", database_url)
        server = start_server(db=database_url, STEPWATCH_TOKEN=sample.TOKEN)

        assert as_known_then(sample.describe(server), record["replies"]) == record["replies"]
        assert [silence["reason"] for silence in server.get("/silences")["silences"]] == ["a known fault"]
        assert "λ 0.7" in slack.wait_for(1)[0]["text"], "the page that was waiting goes out"
        sample.check_in_working_order(server, record["secrets"])
