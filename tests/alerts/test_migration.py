"""What the first release had told, queued, dropped and silenced comes through the upgrade."""

import gzip
import sqlite3
import time
from contextlib import closing

import pytest

from stepwatch_server.store import channels, inbox
from stepwatch_server.store.copying import copy_database
from stepwatch_server.store.database import Database
from tests.alerts.desk import HOUR, Desk
from tests.operations.sample import DATABASES

# The sample's one channel is down, and its outbox holds the page for the stopped run "resumed".
SENT = "DELETE FROM outbox; UPDATE channels SET last_ok = 1, failed_tries = 0"
DROPPED = "DELETE FROM outbox; UPDATE channels SET last_ok = 0, failed_tries = 0"
SILENCED = (
    "DELETE FROM outbox; DELETE FROM pages;"
    "UPDATE silences SET project = '研究', created = 0, expires = {soon}"
)


@pytest.mark.parametrize(
    ("past", "state", "events"),
    [
        ("", "refused", ["firing"]),
        (SENT, "accepted", []),
        (DROPPED, "no_channel", ["firing"]),
        (SILENCED, "silenced", ["firing"]),
    ],
    ids=["waiting", "sent", "dropped", "silenced"],
)
def test_a_released_databases_pages_are_kept(database_url, tmp_path, past, state, events):
    old = tmp_path / "old.db"
    old.write_bytes(gzip.decompress((DATABASES / "0.1.0.sqlite.gz").read_bytes()))
    with closing(sqlite3.connect(old)) as connection:
        connection.executescript(f"UPDATE channels SET free_at = 0; {past.format(soon=time.time() + HOUR)}")
    copy_database(str(old), database_url)

    with closing(Database(database_url)) as db:
        desk = Desk(db)
        with db.read() as reader:
            [channel] = channels.listed(reader)
            [incident] = inbox.listed(reader, inbox.IncidentFilter(search="HEAT λ"), desk.now)
        assert desk.page_states(incident.id) == [state]
        desk.wait(2 * HOUR, heard_from=False)
        assert desk.events(channel) == events
        assert (desk.owed(), desk.page_states(incident.id)) == (0, ["accepted"])
