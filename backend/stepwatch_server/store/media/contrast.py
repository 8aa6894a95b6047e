"""What the model wrote before an incident's onset, and what it has written since."""

from msgspec import Struct

from stepwatch.media import Sample
from stepwatch_server.store import runs
from stepwatch_server.store.media import browsing, catalog, columns, samples
from stepwatch_server.store.media.columns import SampleColumns
from stepwatch_server.store.points.catalog import current
from stepwatch_server.store.points.columns import ALL_STEPS, StepRange
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader

_MOST_TABLES = 8


class Side(Struct):
    step: int
    total: int
    rows: list[Sample]  # the best, the median and the worst, so that nothing is picked to make a point


class Contrast(Struct):
    name: str
    roles: SampleColumns
    before: Side | None
    after: Side


def around(
    reader: Reader, run: Run, onset: int, until: int | None = None, attempt: int | None = None
) -> Contrast | None:
    """From the first table with a model's output since the onset, by preference one that has some before."""
    attempts = runs.attempts_of(reader, run)[:attempt]
    since = StepRange(onset) if until is None else StepRange(onset, until)
    # A rule dates an onset from when the change stood out, and it began a little earlier.
    well_before = ALL_STEPS.up_to(onset - 1 - max(onset, 0) // 20)

    def last_in(name: str, span: StepRange) -> Side | None:
        segments = current(catalog.of_run(reader, run, "samples", name), attempts, span)
        if (step := samples.last_step(reader, run, segments)) is None:
            return None
        rows = list(samples.at_step(reader, run, segments, step))
        reward = columns.of(rows).reward
        return Side(step, len(rows), browsing.ordered(rows, f"-{reward}") if reward else rows)

    found = None
    for name in catalog.names(reader, run, "samples")[:_MOST_TABLES]:
        if (after := last_in(name, since)) and (roles := columns.of(after.rows)).output:
            after.rows = _spread(after.rows)
            if before := last_in(name, well_before) or last_in(name, ALL_STEPS.up_to(onset - 1)):
                before.rows = _counterparts(before.rows, after.rows)
                return Contrast(name, roles, before, after)
            found = found or Contrast(name, roles, None, after)
    return found


def _spread(rows: list[Sample]) -> list[Sample]:
    return [rows[place] for place in sorted({0, len(rows) // 2, len(rows) - 1})]


def _counterparts(earlier: list[Sample], later: list[Sample]) -> list[Sample]:
    """Answers to the same prompts if there are such, as in an evaluation."""
    by_prompt = {columns.prompt_of(row): row for row in earlier}
    prompts = [columns.prompt_of(row) for row in later]
    is_paired = len(set(prompts)) > 1 and all(prompt in by_prompt for prompt in prompts)
    return [by_prompt[prompt] for prompt in prompts] if is_paired else _spread(earlier)
