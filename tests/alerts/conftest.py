import pytest

from stepwatch_server.store.database import Database
from tests.alerts.desk import Desk
from tests.alerts.project import Project
from tests.support.slack import Slack


@pytest.fixture
def desk(database_url):
    db = Database(database_url)
    yield Desk(db)
    db.close()


@pytest.fixture
def pager(desk):
    """A channel with the default routing, which nothing empties."""
    return desk.channel()


@pytest.fixture
def slack():
    with Slack() as stand_in:
        yield stand_in


@pytest.fixture
def project(each_server):
    made = Project(each_server)
    yield made
    made.clean_up()
