"""`make bench`: the same workload through Stepwatch and its peers, in turn, on loopback."""

import json
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table

from benchmarks import (
    environments,
    faults,
    fleet,
    history,
    large_logs,
    launches,
    pages,
    recovery,
    replicas,
    samples,
    table,
)
from benchmarks.trial import TRACKERS, Figures

_SHARED = ("footprint", "ingest", "loop", "chart")
_STEPWATCH_ONLY: dict[str, Callable[[], Figures]] = {
    "fleet": partial(fleet.measure, fleet.Shape(200, 10)),
    "fleet-replicas": partial(fleet.measure, fleet.Shape(200, 10, replicas=2)),
    "cluster": partial(fleet.measure, fleet.Shape(1000, 2)),
    "cluster-replicas": partial(fleet.measure, fleet.Shape(1000, 2, replicas=2)),
    "under-way": partial(fleet.measure, fleet.Shape(1000, 2, history=1000)),
    "under-way-replicas": partial(fleet.measure, fleet.Shape(1000, 2, replicas=2, history=1000)),
    "pages": pages.beside_others,
    "edits": pages.after_an_edit,
    "restarts": pages.after_a_restart,
    "fresh-chart": pages.fresh_chart,
    "history": history.measure,
    "launches": launches.measure,
    "large-logs": large_logs.measure,
    "table": table.measure,
    "samples": samples.measure,
    "replicas": replicas.measure,
    "faults": faults.measure,
    "recovery": recovery.measure,
}
_MEASURES = ("footprint", "ingest", "loop", "viewed", "chart", "chart10", "means", *_STEPWATCH_ONLY)
# The others repeat within themselves, or take minutes.
_REPEATED = ("ingest", "loop", "viewed", "fleet", "fleet-replicas", "replicas")

# Figure -> tracker -> one value per repeat.
Results = dict[str, dict[str, list[float]]]


@click.command()
@click.argument("measures", nargs=-1, type=click.Choice(_MEASURES))
@click.option(
    "--tracker", "trackers", multiple=True, type=click.Choice(list(TRACKERS)), help="By default, all."
)
@click.option("--repeats", default=3, show_default=True)
def main(measures: tuple[str, ...], trackers: tuple[str, ...], repeats: int) -> None:
    """Print each figure's median and, in brackets, its ratio to Stepwatch's."""
    pythons = {tracker: environments.python_of(tracker) for tracker in trackers or TRACKERS}
    results: Results = defaultdict(lambda: defaultdict(list))
    for measure in measures or _MEASURES:
        for _ in range(repeats if measure in _REPEATED else 1):
            for tracker, python in pythons.items():
                if measure in _SHARED or tracker == "stepwatch":
                    click.echo(f"{measure}: {tracker}", err=True)
                    for figure, values in _take(measure, tracker, python).items():
                        results[figure][tracker] += values
    Console(width=150).print(_table(results, list(pythons)))


def _take(measure: str, tracker: str, python: Path) -> Figures:
    if measure == "footprint":
        return environments.footprint(tracker, python)
    if measure in _STEPWATCH_ONLY:
        return _STEPWATCH_ONLY[measure]()
    with tempfile.NamedTemporaryFile() as output:
        # Stepwatch's base install has no server.
        with_server = Path(sys.executable) if tracker == "stepwatch" else python
        environments.run(with_server, "-m", "benchmarks.trial", tracker, measure, output.name)
        figures: Figures = json.load(output)
    return figures


def _table(results: Results, trackers: list[str]) -> Table:
    shown = Table("Measure", *(TRACKERS[tracker] for tracker in trackers))
    for figure, by_tracker in results.items():
        medians = {tracker: statistics.median(values) for tracker, values in by_tracker.items()}
        shown.add_row(figure, *(_cell(tracker, medians) for tracker in trackers))
    return shown


def _cell(tracker: str, medians: dict[str, float]) -> str:
    if tracker not in medians:
        return ""
    value, ours = medians[tracker], medians.get("stepwatch", 0)
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{text} ({value / ours:.3g}x)" if tracker != "stepwatch" and ours > 0 else text


if __name__ == "__main__":
    main()
