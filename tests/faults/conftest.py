import pytest

from tests.faults.drill import Drill
from tests.support.slack import Slack


@pytest.fixture
def slack():
    with Slack() as stand_in:
        yield stand_in


@pytest.fixture
def start_drill(tmp_path, slack):
    drills = []

    def start(server, seed, url=None):
        drills.append(Drill(tmp_path, slack, server, url or server.url, seed))
        return drills[-1]

    yield start
    for drill in drills:
        drill.close()
