"""A server whose disk is really full."""

import os
import random
import subprocess
from contextlib import closing, suppress

import pytest

from stepwatch_server.alerts import disk_alarm
from stepwatch_server.store.database import Database
from tests.alerts.desk import Desk
from tests.support.server import Server
from tests.support.waiting import wait_for

TOKEN = "full-disk-admin"


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder], capture_output=True)
    if mount.returncode:
        pytest.skip(f"a tmpfs cannot be mounted here: {mount.stderr.decode()}")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def cramped(disk, tmp_path, slack):
    options = {"STEPWATCH_SLACK_WEBHOOK": slack.url, "STEPWATCH_TOKEN": TOKEN}
    server = Server(tmp_path, db=disk / "stepwatch.db", **options).start()
    wait_for(lambda: (disk / "stepwatch.db-reserve").exists(), "the reserve")
    yield server
    server.stop()


def fill(disk):
    with suppress(OSError), (disk / "somebody else's").open("ab", buffering=0) as file:
        while True:
            file.write(os.urandom(4096))


def send(server, run, number):
    """A batch of about 100 kB that does not compress."""
    noise = random.Random(number)
    rows = [
        {"step": 200 * number + step, "metrics": {f"m{i}": noise.random() for i in range(60)}}
        for step in range(200)
    ]
    return server.api.post(f"/runs/{run}/points", json={"rows": rows})


def send_until_refused(server, run):
    refusal = next(reply for number in range(400) if not (reply := send(server, run, number)).is_success)
    assert (refusal.status_code, "disk is full" in refusal.text) == (503, True)


def test_it_starts_serves_reads_tells_the_channels_once_and_lets_a_run_be_deleted(cramped, disk, slack):
    for number in range(15):
        send(cramped, "large", number).raise_for_status()
    slack.refuse(403, "action_prohibited")
    cramped.api.put("/runs/crashed", json={"status": "failed"}).raise_for_status()
    cramped.stop()
    slack.mend()
    fill(disk)
    cramped.start()
    fill(disk)

    assert len(cramped.series("large", "m0", max_points=10_000)["steps"]) == 3000
    assert cramped.api.post("/session", json={"token": TOKEN}).is_success
    send_until_refused(cramped, "newcomer")
    assert cramped.get("/attention")["disk_full"]
    assert "\nstepwatch_disk_full 1.0" in cramped.api.get(f"{cramped.url}/metrics").text
    slack.wait_for(2)
    wait_for(lambda: not cramped.get("/attention")["owed"], "the page from before to be on record")

    fill(disk)
    assert cramped.api.delete("/runs/large").status_code == 204
    assert send(cramped, "after", 0).is_success
    assert sorted(("disk is full" in text, "crashed" in text) for text in slack.texts) == [
        (False, True),
        (True, False),
    ]


@pytest.mark.long
def test_a_run_that_fills_the_disk_by_itself_can_be_deleted_after_a_kill(cramped, disk, slack):
    send_until_refused(cramped, "greedy")
    assert "disk is full" in slack.wait_for(1)[0]["text"]
    wait_for((disk / "stepwatch.db-full").exists, "the message to be on record")
    cramped.kill()
    cramped.start()
    send_until_refused(cramped, "greedy")
    assert cramped.api.delete("/runs/greedy").status_code == 204
    for number in range(20):
        send(cramped, "after", number).raise_for_status()


def test_channels_hear_once_across_restarts_and_again_when_there_is_room(disk, slack, monkeypatch):
    monkeypatch.setattr(disk_alarm, "_CALM", 0)
    with closing(Database(str(disk / "stepwatch.db"))) as db:
        Desk(db).channel(slack.url)
        fill(disk)
        for _ in range(2):
            restarted = disk_alarm.DiskAlarm(db, "http://stepwatch")
            restarted.look()
            restarted.look()
        (disk / "somebody else's").unlink()
        restarted.look()
        restarted.look()
    assert [text.splitlines()[0] for text in slack.texts] == [disk_alarm.FULL, disk_alarm.HAS_ROOM]
