"""Whatever episodes a run has, and however they are batched, a channel ends up knowing the truth."""

import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwatch_server.alerts import lifecycle
from stepwatch_server.store import runs
from stepwatch_server.store.database import Database
from tests.alerts.desk import Desk, finding

LAST_STEP = 300

steps = st.integers(10, LAST_STEP)
# When it fires, how much later it turns critical, and how much later again it resolves.
episodes = st.lists(st.tuples(steps, st.integers(0, 200), st.integers(1, 200)), min_size=1, max_size=5)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    db = Database(str(tmp_path_factory.mktemp("alerts") / "stepwatch.db"))
    desk = Desk(db)
    yield desk, desk.channel()
    db.close()


def known_at(now, planned):
    found = []
    for number, (fired, rise, length) in enumerate(planned):
        step, severity = (fired + rise, "critical") if fired + rise <= now else (fired, "warning")
        resolved = fired + rise + length if fired + rise + length <= now else None
        if fired <= now:
            form = {"fired_step": fired, "onset_step": fired - 5, "resolved_step": resolved}
            found.append(finding(f"rule-{number}", step, severity, **form))
    return found


@settings(max_examples=60)
@given(episodes, st.sets(steps, max_size=6))
def test_pages_and_resolutions_alternate_and_a_replay_adds_none(shared, planned, cuts):
    desk, pager = shared
    run, known = uuid.uuid4().hex, []
    for cut in sorted({*cuts, LAST_STEP}):
        earlier, known = known, known_at(cut, planned)
        desk.record(*(found for found in known if found not in earlier), run=run)

    unresolved = set()
    notices = desk.notices(pager)
    for notice in notices:
        assert (notice.incident in unresolved) == (notice.event == "resolved")
        unresolved ^= {notice.incident}
    critical = [found for found in known if found.severity == "critical"]
    assert bool(notices) == bool(critical)
    assert bool(unresolved) == any(found.resolved_step is None for found in critical)

    desk.on_run(lambda tx, locked: lifecycle.reconcile(tx, locked, known, desk.now), run)
    assert desk.notices(pager) == []
    assert sorted((alert.finding for alert in desk.alerts()), key=lambda found: found.rule) == known
    desk.on_run(runs.remove, run)
