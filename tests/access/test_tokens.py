"""Making, using and revoking tokens."""

import getpass
import json
from pathlib import Path

import httpx
import pytest

from tests.support.commands import bearer, make_token, stepwatch
from tests.support.server import new_id
from tests.support.waiting import wait_for


def status_with(server, token):
    return server.api.get("/runs", headers=bearer(token)).status_code


def test_a_token_works_from_when_it_is_made_until_it_is_revoked(start_server, database_url):
    server = start_server(db=database_url)
    assert server.get("/session") == {
        "required": False,
        "scope": "admin",
        "name": "local",
        "owner": getpass.getuser(),
    }

    token = make_token(database_url, "ada", "read")
    wait_for(lambda: server.api.get("/runs").status_code == 401, "the first token to close the server")
    assert status_with(server, token) == 200
    assert status_with(server, make_token(database_url, "bob", "read")) == 200

    for name in ("ada", "bob"):
        stepwatch("token", "revoke", name, "--db", database_url)
    wait_for(lambda: status_with(server, token) == 401, "the revocation")
    assert server.api.get("/runs").status_code == 401, "revoking the last token must not open the server"


def test_revoking_a_token_ends_its_event_stream_and_session(guarded):
    token = make_token(guarded.db, "streamer", "read")
    with httpx.Client(base_url=f"{guarded.url}/api/v1", timeout=60) as browser:
        browser.post("/session", json={"token": token}).raise_for_status()
        with browser.stream("GET", "/events") as stream:
            lines = stream.iter_lines()
            assert "event: hello" in lines
            stepwatch("token", "revoke", "streamer", "--db", guarded.db)
            wait_for(lambda: status_with(guarded, token) == 401, "the revocation")
            guarded.log(secret_run := new_id(), [(1, {"loss": 1.0})])
            assert secret_run not in "".join(lines)
        assert browser.get("/runs").status_code == 401
    assert "Traceback" not in guarded.log_path.read_text()


def test_secrets_are_not_stored_listed_or_logged(guarded):
    cookie = guarded.api.post("/session", json={"token": guarded.tokens["read"]}).cookies["stepwatch_session"]
    guarded.api.cookies.clear()
    stored = b"".join(path.read_bytes() for path in Path(guarded.db).parent.iterdir())
    listing = stepwatch("token", "list", "--db", guarded.db).output
    assert b"read-token" in stored
    assert "read-token" in listing
    for secret in (*guarded.tokens.values(), cookie):
        assert secret.encode() not in stored
        assert secret not in listing


def test_a_name_is_free_again_once_revoked(database_url):
    make_token(database_url, "cluster", "ingest")
    refused = stepwatch("token", "create", "cluster", "--scope", "read", "--db", database_url, exit_code=1)
    assert "a token named 'cluster' already" in refused.output
    stepwatch("token", "revoke", "cluster", "--db", database_url)
    make_token(database_url, "cluster", "read")
    listed = map(json.loads, stepwatch("token", "list", "--json", "--db", database_url).stdout.splitlines())
    assert [(token["scope"], bool(token["revoked"])) for token in listed] == [
        ("ingest", True),
        ("read", False),
    ]


def test_mistakes_on_the_command_line_are_named(tmp_path):
    db = tmp_path / "typo.db"
    assert "no database at" in stepwatch("token", "list", "--db", db, exit_code=1).output
    assert (
        "letters"
        in stepwatch("token", "create", "\x1b[2J", "--scope", "read", "--db", db, exit_code=2).output
    )
    assert not db.exists()
    make_token(db, "ada", "read")
    assert "no live token named 'bob'" in stepwatch("token", "revoke", "bob", "--db", db, exit_code=1).output


@pytest.mark.parametrize("header", ["Bearer wrong", "Bearer", "Basic !!!", "Token x", b"Bearer \xff\xfe"])
def test_a_wrong_or_malformed_credential_is_refused(guarded, header):
    for path in ("/api/v1/runs", "/api/2.0/mlflow/experiments/get?experiment_id=0"):
        assert guarded.api.get(guarded.url + path, headers={"Authorization": header}).status_code == 401


def test_what_a_token_does_is_signed_with_its_name(guarded):
    guarded.log(run_id := new_id(), [(1, {"loss": 1.0})])
    ada = bearer(make_token(guarded.db, "Ada L", "admin"))
    guarded.api.post(f"/runs/{run_id}/requests", json={"action": "stop"}, headers=ada).raise_for_status()
    assert guarded.log(run_id, [(2, {"loss": 1.0})])["requests"][0]["by"] == "Ada L"


def test_a_server_that_others_can_reach_refuses_to_start_without_a_token(start_server):
    # The check comes before the socket is opened. The address is reserved for documentation.
    server = start_server("--host", "192.0.2.1", wait=False)
    assert server.process.wait(120) != 0
    assert "a token is required" in server.log_path.read_text()
    assert "Traceback" not in server.log_path.read_text()
