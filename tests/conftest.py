import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.postgres import Postgres
from tests.support.server import Server
from tests.support.slurm import Slurm

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

# Tests run side by side, and the libraries under test must not call home.
os.environ.update(
    OMP_NUM_THREADS="1",
    DO_NOT_TRACK="true",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    WANDB_ERROR_REPORTING="false",
)

# A suite started in the background ignores Ctrl-C, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _isolated_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("STEPWATCH_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("STEPWATCH_DIR", str(tmp_path / "spool"))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server on SQLite, shared by tests that use run ids of their own."""
    shared = Server(tmp_path_factory.mktemp("server")).start()
    yield shared
    shared.stop()


@pytest.fixture
def start_server(tmp_path):
    """Starts a private server: `start_server("--flag", db=..., STEPWATCH_TOKEN=...)`."""
    started = []

    def start(*arguments, wait=True, **options):
        started.append(Server(tmp_path, *arguments, **options))
        return started[-1].start(wait)

    yield start
    for private in started:
        private.stop()


@pytest.fixture(scope="session")
def postgres():
    """One PostgreSQL, shared by tests that use databases of their own."""
    shared = Postgres()
    try:
        yield shared.start()
    finally:
        shared.close()


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """An empty database of each kind, for `Database(...)` or `start_server(db=...)`."""
    if request.param == "sqlite":
        return str(tmp_path / "stepwatch.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(scope="session")
def postgres_server(postgres, tmp_path_factory):
    """Like `server`, on PostgreSQL."""
    shared = Server(tmp_path_factory.mktemp("server"), db=postgres.new_database()).start()
    yield shared
    shared.stop()


@pytest.fixture(params=["sqlite", "postgres"])
def each_server(request):
    """The shared server on each kind of database."""
    return request.getfixturevalue("server" if request.param == "sqlite" else "postgres_server")


@pytest.fixture
def own_postgres():
    """A PostgreSQL that the test may break."""
    private = Postgres()
    try:
        yield private.start()
    finally:
        private.close()


@pytest.fixture(scope="session")
def _cluster():
    shared = Slurm()
    try:
        yield shared.start()
    finally:
        shared.close()


@pytest.fixture
def slurm(_cluster):
    """A one-node Slurm with an empty queue, for tests marked `long`."""
    yield _cluster
    _cluster.clear()
