import pytest

from tests.support.client import ask
from tests.support.waiting import wait_for


@pytest.fixture
def live(server, monkeypatch, tmp_path, _isolated_settings, caplog):
    """The shared server, as STEPWATCH_URL. Callbacks hide their errors, so any warning fails the test."""
    monkeypatch.setenv("STEPWATCH_URL", server.url)
    monkeypatch.chdir(tmp_path)
    yield server
    assert [record.getMessage() for record in caplog.get_records("call") if record.name == "stepwatch"] == []


@pytest.fixture
def request_of(live):
    """Asks something of a run, and returns once its client has heard."""

    def request(run, action):
        heard = []
        run.on_request(heard.append)
        wait_for(lambda: live.api.get(f"/runs/{run.id}").is_success)
        ask(live, run.id, action, "by the test")
        wait_for(lambda: heard)

    return request
