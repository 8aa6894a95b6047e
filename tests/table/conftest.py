from contextlib import closing

import pytest

from stepwatch_server.store.database import Database


@pytest.fixture
def db(database_url):
    with closing(Database(database_url)) as opened:
        yield opened
