import os
import socket
from pathlib import Path

import pytest

import stepwatch
from tests.client.relay import Relay


@pytest.fixture(autouse=True)
def _plain_launch(monkeypatch, _isolated_settings):
    """No launcher of the developer's own, and a server address on which nothing listens."""
    for name in list(os.environ):
        if name.startswith(("SLURM_", "TORCHELASTIC_", "OMPI_")) or name in (
            "RANK",
            "LOCAL_RANK",
            "WORLD_SIZE",
        ):
            monkeypatch.delenv(name)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        monkeypatch.setenv("STEPWATCH_URL", f"http://127.0.0.1:{reserved.getsockname()[1]}")
        yield


@pytest.fixture
def live(server, monkeypatch, _plain_launch):
    """The shared server, with the environment pointing at it."""
    monkeypatch.setenv("STEPWATCH_URL", server.url)
    return server


@pytest.fixture
def relay(live, monkeypatch):
    """The shared server behind a Relay, with the environment pointing at that."""
    relay = Relay(live)
    monkeypatch.setenv("STEPWATCH_URL", relay.url)
    yield relay
    relay.close()


@pytest.fixture
def spool_root():
    return Path(os.environ["STEPWATCH_DIR"])


@pytest.fixture
def init():
    """`stepwatch.init`, with its runs finished even if the test fails."""
    runs = []

    def tracked(**options):
        runs.append(stepwatch.init(**{"gpu_metrics": False, **options}))
        return runs[-1]

    yield tracked
    for run in runs:
        run.finish(timeout=0)


@pytest.fixture
def warnings(caplog):
    """A function that gives the client's warnings so far which hold some text."""
    return lambda text="": [
        r.getMessage() for r in caplog.records if r.name == "stepwatch" and text in r.getMessage()
    ]
