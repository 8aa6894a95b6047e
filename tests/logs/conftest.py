import pytest

from tests.logs.support import read_one, write


@pytest.fixture
def read(tmp_path):
    """Reads the content from a file whose name tells nothing about its format."""
    return lambda content, name="log.dat", **options: read_one(write(tmp_path / name, content), **options)
