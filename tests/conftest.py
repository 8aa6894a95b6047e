import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.server import Server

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
)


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
