"""The console lines that `stepwatch run` supplies."""

import subprocess

from hypothesis import given
from hypothesis import strategies as st

from stepwatch.media import fitted_line
from stepwatch.wrapper import console
from tests.support.server import STEPWATCH, new_id
from tests.support.waiting import wait_for


class Screen(dict):
    """Lines by their number, as the server keeps them."""

    def write(self, item):
        self.update(enumerate(map(fitted_line, item.lines), item.first))


def test_lines_arrive_while_the_program_runs_and_no_secret_does(live, relay, spool_root, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "plain-looking")
    script = r"echo key is $HF_TOKEN; printf ' 10%%\r 20%%' >&2; read go; printf '\rdone\nno end' >&2; exit 1"
    command = [*STEPWATCH, "run", "--id", run_id := new_id(), "--", "sh", "-c", script]

    def shown():
        return sorted(live.api.get(f"/runs/{run_id}/console").json().get("lines", []))

    with subprocess.Popen(
        command, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    ) as wrapper:
        wait_for(lambda: shown() == [" 20%", "key is ***"])
        wrapper.communicate(b"\n")
    assert shown() == ["done", "key is ***", "no end"]
    assert sorted(live.get(f"/runs/{run_id}/media")["console"]) == ["stderr", "stdout"]


@given(st.text("ab\r\né🙂", max_size=30), st.data())
def test_however_output_is_cut_up_the_lines_are_the_same(text, data):
    screen = Screen()
    feed, rest = console.Console(screen.write), text.encode()
    while rest:
        size = data.draw(st.integers(1, len(rest)))
        feed.add(1, rest[:size])
        rest = rest[size:]
        if data.draw(st.booleans()):
            feed.send(is_last=True)
    feed.send(is_last=True)
    lines = text.removesuffix("\n").split("\n") if text else []
    assert screen == dict(enumerate(map(fitted_line, lines)))


def test_of_a_flood_the_end_is_kept_and_the_rest_is_counted():
    screen = Screen()
    feed = console.Console(screen.write)
    for _ in range(20):
        feed.add(1, (b"x" * 999 + b"\n") * 1000)
    feed.add(1, b"Traceback\n")
    feed.send(is_last=True)
    first = min(screen)
    assert 15_000 < first < 19_000
    assert screen[first] == f"[stepwatch: {first + 1:,} lines came too fast, and are left out]"
    assert screen[20_000] == "Traceback"
