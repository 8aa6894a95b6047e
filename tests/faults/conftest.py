from contextlib import closing

import pytest

from stepwatch_server.store.database import Database
from tests.faults.drill import Drill
from tests.faults.world import World
from tests.support.slack import Slack


@pytest.fixture
def slack():
    with Slack() as stand_in:
        yield stand_in


def _world_on(url, slack, monkeypatch):
    with closing(Database(url)) as db, closing(World(db, slack, monkeypatch)) as world:
        yield world


@pytest.fixture
def world(tmp_path, slack, monkeypatch):
    yield from _world_on(str(tmp_path / "stepwatch.db"), slack, monkeypatch)


@pytest.fixture
def world_on_each(database_url, slack, monkeypatch):
    yield from _world_on(database_url, slack, monkeypatch)


@pytest.fixture
def start_drill(tmp_path, slack):
    drills = []

    def start(server, seed, url=None):
        drills.append(Drill(tmp_path, slack, server, url or server.url, seed))
        return drills[-1]

    yield start
    for drill in drills:
        drill.close()
