import pytest

from stepwatch.logs import following
from tests.logs.support import Scene, read_one, write


@pytest.fixture
def read(tmp_path):
    """Reads the content from a file whose name tells nothing about its format."""
    return lambda content, name="log.dat", **options: read_one(write(tmp_path / name, content), **options)


@pytest.fixture
def scene(server, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "_REST_PER_SECOND_REREADING", 0)
    return Scene(server, tmp_path / "runs")
