"""Points that the first release passed over must not look like another job to its ledgers."""

import json
import os
from pathlib import Path

from tests.logs.support import append, write


def follow_as_released(scene, what_it_understood):
    """Leaves the server and the ledger as the release would, having read only these lines of the log."""
    path = write(scene.folder / "job.log", what_it_understood)
    scene.look()
    (ledger,) = Path(os.environ["STEPWATCH_DIR"], "_ledgers").glob("*.json")
    state = json.loads(ledger.read_text())
    del state["unconverted"]
    ledger.write_text(json.dumps(state | {"version": 1}))
    scene.restart()
    return path


def verl(*rows):
    return "".join(json.dumps({"step": step, "data": data}) + "\n" for step, data in rows)


FIRST = [(step, {"loss": 1, "lr": 1}) for step in (1, 2, 3)]
RESUMED = [(3, {"loss": 2, "lr": 1}), (4, {"loss": 2, "lr": 1})]


def test_nulls_that_are_now_nan_start_no_attempt(scene):
    path = follow_as_released(scene, verl(*FIRST, (4, {"lr": 1}), *RESUMED))
    write(path, verl(*FIRST, (4, {"loss": None, "lr": 1}), (5, {"loss": None}), *RESUMED))
    for step in (5, 6):
        append(path, verl((step, {"loss": 2, "lr": 1})))
        assert (scene.steps("lr"), scene.attempts) == (list(range(1, step + 1)), 2)
        scene.restart()
    assert scene.look() == [(1, 1), (2, 1), (3, 2), (4, 2), (5, 2), (6, 2)]


def test_a_log_overwritten_since_is_still_a_new_attempt(scene):
    path = follow_as_released(scene, verl(*FIRST))
    write(path, verl(FIRST[0], (2, {"loss": 7, "lr": 1})))
    assert (scene.look(), scene.attempts) == ([(1, 1), (2, 7)], 2)
