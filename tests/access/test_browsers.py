"""Sessions, and what pages of other websites can do."""

from contextlib import closing

import httpx
import pytest

from stepwatch_server.api.access import keyring
from stepwatch_server.api.access.keyring import Credential, Keyring
from stepwatch_server.settings import ServerSettings
from stepwatch_server.store import tokens
from stepwatch_server.store.database import Database
from tests.access.conftest import ADMIN
from tests.support.server import new_id

ELSEWHERE = "https://elsewhere.example"


@pytest.fixture
def browser(guarded):
    with httpx.Client(base_url=f"{guarded.url}/api/v1", timeout=60) as client:
        yield client


def test_signing_in_and_out(guarded, browser):
    assert browser.get("/session").json() == {"required": True, "scope": None, "name": None, "owner": None}
    reply = browser.post("/session", json={"token": guarded.tokens["read"]})
    attributes = reply.headers["set-cookie"].lower().split("; ")
    assert {"httponly", "samesite=strict"} <= set(attributes)
    assert "secure" not in attributes
    assert guarded.tokens["read"] not in reply.headers["set-cookie"]
    assert browser.get("/session").json() == {
        "required": True,
        "scope": "read",
        "name": "read-token",
        "owner": "read-token",
    }
    assert browser.get("/runs").status_code == 200

    copied = {"Cookie": f"stepwatch_session={reply.cookies['stepwatch_session']}"}
    browser.delete("/session").raise_for_status()
    assert not browser.cookies
    assert browser.get("/runs", headers=copied).status_code == 401


def test_a_page_on_https_gets_a_secure_cookie(guarded, browser):
    origin = {"Origin": f"https://127.0.0.1:{guarded.port}"}
    assert "; Secure" in browser.post("/session", json={"token": ADMIN}, headers=origin).headers["set-cookie"]


def test_only_a_read_or_admin_token_signs_in(guarded, browser):
    assert browser.post("/session", json={"token": "wrong"}).status_code == 401
    assert browser.post("/session", json={"token": guarded.tokens["ingest"]}).status_code == 403
    assert not browser.cookies


def test_a_cookie_cannot_be_edited_into_another_tokens(guarded, browser):
    cookie = browser.post("/session", json={"token": guarded.tokens["read"]}).cookies["stepwatch_session"]
    browser.cookies.clear()
    as_admin = {"Cookie": f"stepwatch_session=0.{cookie.partition('.')[2]}"}
    assert browser.get("/runs", headers=as_admin).status_code == 401


def test_a_cookie_writes_only_from_the_servers_own_pages(guarded, browser):
    browser.post("/session", json={"token": ADMIN}).raise_for_status()

    def write(**headers):
        return browser.put(f"/runs/{new_id()}", json={}, headers=headers).status_code

    assert write(Origin=guarded.url) == 200
    assert write(Origin="https://behind.a.proxy", **{"Sec-Fetch-Site": "same-origin"}) == 200
    assert write() == write(Origin=ELSEWHERE) == write(Origin="null") == 403
    assert write(Origin="http://127.0.0.1:1") == 403, "another port is the same site, so it gets the cookie"
    assert browser.delete("/session", headers={"Origin": ELSEWHERE}).status_code == 403


def test_a_session_outlives_a_restart_but_not_a_change_of_token_or_its_term(database_url, monkeypatch):
    monkeypatch.setattr(tokens, "MAX_SESSIONS_PER_TOKEN", 2)
    with closing(Database(database_url)) as db:
        first = Keyring(ServerSettings(token="old"), db)
        admin = first.identify(Credential("old"))
        cookies = [Credential(first.open_session(admin), is_cookie=True) for _ in range(3)]
        restarted = Keyring(ServerSettings(token="old"), db)
        assert list(map(restarted.identify, cookies)) == [None, admin, admin], "the oldest made room"
        assert Keyring(ServerSettings(token="new"), db).identify(cookies[-1]) is None

        monkeypatch.setattr(keyring, "SESSION_SECONDS", -1)
        assert first.identify(Credential(first.open_session(admin), is_cookie=True)) is None


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": ELSEWHERE},
        {"Origin": "null"},
        {"Origin": "http://localhost:1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Host": "rebound.example", "Origin": "http://rebound.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Host": "[::1"},
    ],
)
def test_with_no_token_another_website_can_neither_read_nor_write(server, headers):
    run_id = new_id()
    rows = '{"rows": [{"step": 1, "metrics": {"loss": 1}}]}'
    assert server.api.post(f"/runs/{run_id}/points", content=rows, headers=headers).status_code == 403
    assert server.api.get(f"/runs/{run_id}").status_code == 404
    for path in ("/runs", "/events"):
        assert server.api.get(path, headers=headers).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "localhost:9000", "Origin": "http://localhost:9000"},  # an SSH tunnel
        {"Host": "[::1]:8750"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},  # a link in Slack
    ],
)
def test_with_no_token_the_local_user_gets_in(server, headers):
    assert server.api.get("/runs", headers=headers).status_code == 200


def test_the_public_url_is_one_of_the_servers_own_names(start_server):
    server = start_server(STEPWATCH_PUBLIC_URL="https://Hub.example:443/proxy/5000/")
    for headers in ({"Host": "hub.example"}, {"Origin": "https://hub.example"}):
        assert server.api.put(f"/runs/{new_id()}", json={}, headers=headers).status_code == 200
    refused = server.api.get("/runs", headers={"Host": "other.example"})
    assert (refused.status_code, "STEPWATCH_PUBLIC_URL" in refused.json()["detail"]) == (403, True)
