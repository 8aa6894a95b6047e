"""What each rule is doing for a run, told without a replay."""

from msgspec.structs import replace

from stepwatch.wire import Row, frames_of
from stepwatch_server.detect.engine import Watcher
from stepwatch_server.detect.profile import Profile
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.ingest import replay
from stepwatch_server.store import alerts
from stepwatch_server.store.runs import Run
from stepwatch_server.store.table import summaries
from stepwatch_server.store.transaction import Reader


def of_run(reader: Reader, run: Run, rules: RuleSet) -> tuple[list[Watcher], Profile]:
    engines = replay.load(reader, run, rules)
    engine = engines.newest
    if not engines.needs_replay:
        return engine.watchers(), engine.profile
    # After an edit or an upgrade it may lack series. One value of each shows what the rules have to read.
    followed = engine.followed()
    latest = {name: one.last for name, one in summaries.current(reader, [run.pk])[run.pk].items()}
    lacking = {name: value for name, value in latest.items() if name not in followed}
    engine.feed(frames_of([Row(run.step or 0, lacking)]))
    firing = {alert.rule for alert in alerts.firing(reader, [run.pk]).get(run.pk, ())}
    return [_as_stored(watcher, watcher.rule in firing) for watcher in engine.watchers()], engine.profile


def _as_stored(watcher: Watcher, is_firing: bool) -> Watcher:
    if watcher.state not in ("watching", "pending", "firing"):
        return watcher
    return replace(watcher, state="firing" if is_firing else "watching")
