import pytest

from tests.support.commands import make_token
from tests.support.server import Server

ADMIN = "the-admin-token"


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """A server that asks for tokens. `guarded.tokens` has one of each scope."""
    server = Server(tmp_path_factory.mktemp("guarded"), STEPWATCH_TOKEN=ADMIN).start()
    server.tokens = {
        scope: make_token(server.db, f"{scope}-token", scope) for scope in ("ingest", "read", "operator")
    }
    server.tokens["admin"] = ADMIN
    yield server
    server.stop()
