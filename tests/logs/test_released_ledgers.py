"""Points that the first release passed over must not look like another job to its ledgers."""

import json
import os
from pathlib import Path

from tests.logs.support import EVENTS_HEADER, append, scalar, stored, write


def follow_as_released(scene, what_it_understood, name="job.log"):
    """Leaves the server and the ledger as the release would, having read only these lines of the log."""
    path = write(scene.folder / name, what_it_understood)
    scene.look()
    (ledger,) = Path(os.environ["STEPWATCH_DIR"], "_ledgers").glob("*.json")
    state = json.loads(ledger.read_text())
    del state["unconverted"], state["is_from_version_1"]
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


def test_lines_that_are_now_read_start_no_attempt(scene):
    path = follow_as_released(scene, "{'loss': 1.0, 'step': 3}\n")
    write(path, "step 1 reward 0.5\nstep 2 reward 0.5\n{'loss': 1.0, 'step': 3}\nstep 4 reward 0.5\n")
    for _ in range(2):
        assert (scene.steps("reward"), scene.steps(), scene.attempts) == ([1, 2, 4], [3], 1)
        scene.restart()


def test_event_files_keep_their_attempt_and_their_rank(scene):
    both = b"".join(scalar(step, "loss", 1, 1.7e9 + step + late) for step in (1, 2) for late in (0, 0.5))
    follow_as_released(scene, EVENTS_HEADER + both, "events.out.tfevents.1")
    for name, late in (("events.out.tfevents.1", 0), ("events.out.tfevents.2", 0.5)):
        events = b"".join(scalar(step, "loss", 1, 1.7e9 + step + late) for step in (1, 2))
        write(scene.folder / name, EVENTS_HEADER + events)
    write(scene.folder / "kl_a/events.out.tfevents.1", EVENTS_HEADER + scalar(1, "kl", 1, 1.7e9))
    assert (scene.steps(), scene.steps("kl/a"), scene.attempts) == ([1, 1, 2, 2], [1], 1)
    assert stored(scene.server, scene.run["id"], rank=1) == []
