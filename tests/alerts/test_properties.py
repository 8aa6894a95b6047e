"""Whatever episodes a run has, and however they are batched, a channel ends up knowing the truth."""

from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from stepwatch_server.alerts import channels, lifecycle
from stepwatch_server.store import channels as stored_channels
from stepwatch_server.store import runs
from stepwatch_server.store.database import Database
from tests.alerts.desk import HOUR, Desk, finding

LAST_STEP = 300

steps = st.integers(10, LAST_STEP)
# When it fires, how much later it turns critical, and how much later again it resolves.
episodes = st.lists(st.tuples(steps, st.integers(0, 200), st.integers(1, 200)), min_size=1, max_size=5)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    db = Database(str(tmp_path_factory.mktemp("alerts") / "stepwatch.db"))
    yield Desk(db)
    db.close()


@contextmanager
def cleared_after(desk):
    try:
        yield desk
    finally:
        desk.on_run(runs.remove)
        desk.db.write(
            lambda tx: [channels.remove(tx, one.id, desk.now) for one in stored_channels.listed(tx)]
        )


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
    with cleared_after(shared) as desk:
        pager, known = desk.channel(), []
        for cut in sorted({*cuts, LAST_STEP}):
            earlier, known = known, known_at(cut, planned)
            desk.record(*(found for found in known if found not in earlier))

        unresolved = set()
        notices = desk.notices(pager)
        for notice in notices:
            assert (notice.incident in unresolved) == (notice.event == "resolved")
            unresolved ^= {notice.incident}
        critical = [found for found in known if found.severity == "critical"]
        assert bool(notices) == bool(critical)
        assert bool(unresolved) == any(found.resolved_step is None for found in critical)

        desk.on_run(lambda tx, locked: lifecycle.reconcile(tx, locked, known, desk.now))
        assert desk.notices(pager) == []
        assert sorted((alert.finding for alert in desk.alerts()), key=lambda found: found.rule) == known


MOVES = ("warn", "fail", "recover", "silence", "wait", "accept", "dismiss", "replace", "reroute", "end")


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(MOVES), st.booleans()), min_size=4, max_size=16))
def test_no_page_is_lost_and_no_resolution_comes_without_one(shared, moves):
    """Two channels take their messages when they please, and are replaced and rerouted meanwhile."""
    with cleared_after(shared) as desk:
        play(desk, moves)


def play(desk, moves):
    pair = [desk.channel(min_severity="warning"), desk.channel()]
    firing, knows, unpaid, step, is_narrowed = None, set(), set(), 100, [False, False]

    def accept(channel):
        for notice in desk.notices(channel):
            key = channel.id, notice.incident
            assert key in knows or notice.event == "firing"
            knows.discard(key) if notice.event == "resolved" else knows.add(key)
            if notice.event != "resolved" and notice.findings[0].severity == "critical":
                unpaid.discard(notice.incident)

    def reroute(which, narrow):
        is_narrowed[which] = narrow
        projects = ["none"] if narrow else []
        desk.db.write(lambda tx: channels.edit(tx, pair[which].id, desk.now, projects=projects))

    silent_until, is_held = 0, False
    for move, which in moves:
        desk.now += 1
        if move in ("warn", "fail") and (firing is None or (firing.severity, move) == ("warning", "fail")):
            firing = finding(step=step, severity="critical" if move == "fail" else "warning")
            desk.record(firing)
            if move == "fail" and not all(is_narrowed):
                unpaid.add(desk.incidents()[-1].id)
                is_held = desk.now < silent_until
        elif move == "recover" and firing:
            if is_held and desk.page_states()[-1:] == ["silenced"]:
                unpaid.discard(desk.incidents()[-1].id)
            desk.record(replace(firing, resolved_step=step + 1))
            firing, step, is_held = None, step + 100, False
        elif move == "silence":
            silent_until = desk.silence(duration=100, run="a").expires
        elif move == "wait":
            desk.wait(HOUR if which else 1)
        elif move == "accept":
            accept(pair[which])
        elif move == "dismiss" and desk.incidents():
            desk.dismiss()
            unpaid.discard(desk.incidents()[-1].id)
        elif move == "replace":
            desk.db.write(lambda tx, old=pair[which]: channels.remove(tx, old.id, desk.now))
            pair[which], is_narrowed[which] = desk.channel(min_severity=pair[which].min_severity), False
        elif move == "reroute":
            reroute(which, not is_narrowed[which])
        elif move == "end":
            desk.change_run(status="failed")
        assert len(unpaid) <= desk.owed()

    for which in (0, 1):
        reroute(which, narrow=False)
    for _ in range(2):
        desk.wait(101)
        for channel in pair:
            accept(channel)
    assert (unpaid, desk.owed()) == (set(), 0)
