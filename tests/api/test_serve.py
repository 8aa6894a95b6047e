import subprocess

import pytest

from tests.support.server import STEPWATCH, clean_environment, free_port


def refusal(tmp_path, *arguments, **variables):
    command = [*STEPWATCH, "serve", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=tmp_path, env=clean_environment(**variables), capture_output=True, text=True
    )
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_port_in_use_is_named(server, tmp_path):
    assert f"port {server.port} is in use" in refusal(tmp_path, "--port", server.port)


def test_a_bad_setting_is_named_as_it_was_given(tmp_path):
    assert "--port:" in refusal(tmp_path, "--port", 70000)
    assert "STEPWATCH_LOST_AFTER:" in refusal(tmp_path, "--port", free_port(), STEPWATCH_LOST_AFTER="soon")


@pytest.mark.parametrize("with_stream", [False, True])
def test_a_stop_is_clean_and_quiet(start_server, with_stream):
    server = start_server()
    server.log("a", [(1, {"x": 1})])
    if with_stream:
        with server.api.stream("GET", "/events") as stream:
            lines = stream.iter_lines()
            assert "event: hello" in lines
            server.stop()
    server.stop()
    assert server.process.returncode == 0
    assert server.log_path.read_text().splitlines() == [
        f"Stepwatch is at {server.url}  (database: {server.db})"
    ]
    left = {path.name for path in server.folder.glob("stepwatch.db*")}
    assert left == {"stepwatch.db", "stepwatch.db-reserve"}  # the next start may find the disk full
