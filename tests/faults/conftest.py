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


def _world_on(url):
    with Slack() as slack, closing(Database(url)) as db, closing(World(db, slack)) as world:
        yield world


@pytest.fixture(scope="module")
def shared_world(tmp_path_factory):
    yield from _world_on(str(tmp_path_factory.mktemp("world") / "stepwatch.db"))


@pytest.fixture
def world(shared_world, monkeypatch):
    return shared_world.begin(monkeypatch)


@pytest.fixture
def world_on_each(database_url, monkeypatch):
    for fresh in _world_on(database_url):
        yield fresh.begin(monkeypatch)


@pytest.fixture
def start_drill(tmp_path, slack):
    drills = []

    def start(server, seed, url=None):
        drills.append(Drill(tmp_path, slack, server, url or server.url, seed))
        return drills[-1]

    yield start
    for drill in drills:
        drill.close()
