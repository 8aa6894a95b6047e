import pytest

from tests.support.server import new_id


@pytest.fixture
def run_id():
    return new_id()
