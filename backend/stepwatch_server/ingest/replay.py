"""Bringing a rule engine up to date from what is stored."""

from collections import defaultdict
from collections.abc import Callable

from stepwatch_server.detect.engine import Engine, RunContext
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.ingest.engines import Engines, Replayed
from stepwatch_server.store import events, rule_states, runs, scan, series
from stepwatch_server.store.points import catalog, journal
from stepwatch_server.store.points.catalog import Segment
from stepwatch_server.store.points.codec import DamagedData
from stepwatch_server.store.points.columns import StepRange
from stepwatch_server.store.runs import Run
from stepwatch_server.store.series import Selection
from stepwatch_server.store.transaction import Reader

Coverage = set[tuple[int, StepRange]]


def context_of(reader: Reader, run: Run) -> RunContext:
    details = runs.details(reader, run)
    changes = {event.step for event in events.of_run(reader, run, ["expected_change"])}
    return RunContext(
        config=details.config,
        project=run.project,
        group=run.group_name,
        run=run.id,
        tags=tuple(details.tags),
        roles=details.roles,
        expected_changes=tuple(sorted(step for step in changes if step is not None)),
    )


def replay(
    reader: Reader,
    run: Run,
    rules: RuleSet,
    as_of: int | None = None,
    pause: Callable[[], None] | None = None,
) -> Engine:
    """An engine that has seen the whole run in step order, without its superseded points.

    `as_of` is an attempt's key, for the run as it stood before any later attempt.
    """
    engine = Engine(rules, context_of(reader, run))
    by_rank = defaultdict(list)
    for history in _histories(reader, run, as_of):
        # What only the last rank logs is one series still, when a restart changes the number of ranks.
        is_one_series = catalog.on_rank(history, None) == history
        for segment in history:
            by_rank[(history[-1] if is_one_series else segment).series.key.rank].append(segment)
    read = {segment.series.pk for segments in by_rank.values() for segment in segments}
    for window in scan.windows(reader, run, of=read):
        for rank, segments in sorted(by_rank.items()):
            columns = scan.join_by_name(segments, scan.read(reader, run, segments, window))
            engine.feed(scan.to_frames(columns), rank, pause)
    return engine


def replay_for(
    reader: Reader,
    run: Run,
    rules: RuleSet,
    names: frozenset[str] | None,
    pause: Callable[[], None] | None = None,
) -> Replayed:
    """A replay for these rules, or for all. Rules that have been switched off need not read anything."""
    if names is not None:
        rules, context = rules.only(*names), context_of(reader, run)
        if not any(rule.enabled for rule in rules.for_run(context).values()):
            return Replayed(Engine(rules, context), names)
    return Replayed(replay(reader, run, rules, pause=pause), names)


def go_back(reader: Reader, run: Run, engines: Engines, step: int) -> None:
    """Take the newest engine back to just before a step, at a cost that does not grow with the history.

    Until the replay is done, the rules then know the levels that a run has resumed from.
    """
    by_start = defaultdict(list)
    for metric, start in engines.newest.needed_to_rewind(step).items():
        by_start[start].append(metric)
    try:
        recent = {
            found.metric: (found.points.steps.tolist(), found.points.values.tolist())
            for start, metrics in by_start.items()
            for found in series.query(reader, run, metrics, Selection(start, step - 1))
        }
    except DamagedData:
        engines.start_over()
    else:
        engines.start_over(engines.newest.rewound(step, recent))


def coverage(reader: Reader, run: Run) -> Coverage:
    """The series that a replay reads, and over which steps. A member goes when its points are superseded."""
    return {(entry.pk, span) for history in _histories(reader, run) for entry, span in history}


def only_grew(run: Run, seen: Run) -> bool:
    """Whether every batch since `seen` is still in the journal."""
    return run.pk == seen.pk and run.sealed_batch <= seen.last_batch


def _histories(reader: Reader, run: Run, as_of: int | None = None) -> list[list[Segment]]:
    attempts = runs.attempts_of(reader, run)
    if as_of is not None:
        del attempts[[attempt.pk for attempt in attempts].index(as_of) + 1 :]
    by_name = catalog.by_name(catalog.of_run(reader, run, attempts=attempts))
    return [catalog.current(own, attempts, with_rivals=False) for own in by_name.values()]


def restore(reader: Reader, run: Run, rules: RuleSet) -> tuple[Engines, int]:
    """The engines from their snapshot, and the last batch that they have had."""
    engines = Engines(rules, context_of(reader, run))
    state = rule_states.load(reader, run)
    batch = state.batch if state else 0
    if batch < run.sealed_batch or (state is None and run.last_batch):
        engines.start_over()
    elif state:
        engines.restore(state.snapshot)
    return engines, batch


def load(reader: Reader, run: Run, rules: RuleSet) -> Engines:
    """The engines from their snapshot and the batches since."""
    engines, batch = restore(reader, run, rules)
    catch_up(reader, run, engines, after=batch)
    return engines


def catch_up(reader: Reader, run: Run, engines: Engines, after: int) -> None:
    """Feed the journal's batches numbered above `after`."""
    if entries := journal.read(reader, run, after=after):
        newest_pk = runs.attempts_of(reader, run)[-1].pk
        for entry in entries:
            engines.feed(entry, newest_pk)
