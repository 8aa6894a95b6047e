"""`stepwatch runs`."""

import json
import math
from typing import Any

import click

from stepwatch_server.cli import tables
from stepwatch_server.cli.terminal import printable

_STATISTIC = {"metric": "last", "min": "min", "max": "max"}
_COLUMN_FORMS = "config:KEY, metric:NAME, min:NAME or max:NAME"


@click.command("runs")
@click.argument("search", nargs=-1)
@click.option("--project", help="Only this project's runs.")
@click.option("--group", help="Only this group's runs.")
@click.option("--owner", help="Only this owner's runs.")
@click.option("--archived", is_flag=True, help="Archived runs instead of current ones.")
@click.option("--sort", help="Such as name, config:lr, min:loss, or -metric:reward for the greatest first.")
@click.option("--column", "columns", multiple=True, help=f"Also show {_COLUMN_FORMS}.")
@click.option("--limit", type=click.IntRange(min=1), help="Only the first so many.")
@tables.json_option
@tables.url_option
def command(
    search: tuple[str, ...], columns: tuple[str, ...], as_json: bool, url: str | None, **wanted: Any
) -> None:
    """List the server's runs, worst health first, each with its main reward or loss.

    SEARCH is as in the dashboard: stepwatch runs 'reward>900 lr=3e-4' --sort -metric:reward
    """
    from stepwatch import Reader

    if odd := [column for column in columns if not _is_column(column)]:
        raise click.BadParameter(f"{odd[0]!r} is not {_COLUMN_FORMS}", param_hint="--column")
    with tables.server_errors_as_messages():
        runs = Reader(url).runs(search=" ".join(search) or None, **wanted)
    if as_json:
        tables.print_json_lines(map(_strict, runs))
    elif runs:
        shown = list(dict.fromkeys(filter(_is_column, [*columns, (wanted["sort"] or "").removeprefix("-")])))
        headers = ["Health", "Run", "Project", "Status", "Step", *(shown or ["Main metric"])]
        rows = [_row(run, shown) for run in runs]
        tables.print_table([*map(printable, headers), "Last seen", "Worst alert"], rows)
    else:
        click.echo("No runs.")


def _is_column(text: str) -> bool:
    return text.partition(":")[0] in ("config", *_STATISTIC) and ":" in text


def _strict(run: dict[str, Any]) -> dict[str, Any]:
    """With the API's names for numbers that JSON lacks."""
    for summary in run.get("summary", {}).values():
        if not math.isfinite(summary["last"]):
            summary["last"] = json.dumps(summary["last"])
    return run


def _row(run: dict[str, Any], columns: list[str]) -> list[str]:
    step = "" if run["step"] is None else f"{run['step']:,}"
    if step and run["total_steps"]:
        step += f"/{run['total_steps']:,}"
    health = "unjudged" if run["health"] == "ok" and not run.get("judged", True) else run["health"]
    label = run["id"] if run["name"] == run["id"] else f"{run['id']} ({run['name']})"
    cells = [_cell(run, column) for column in columns] or [_main_cell(run)]
    alert = run["worst_alert"]["title"] if run["worst_alert"] else ""
    return [health, label, run["project"], run["status"], step, *cells, tables.ago(run["last_seen"]), alert]


def _cell(run: dict[str, Any], column: str) -> str:
    from stepwatch_server.detect.context import RunContext

    kind, _, name = column.partition(":")
    if kind == "config":
        value = dict(RunContext(run["config"]).entries()).get(name, "")
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    value = run.get("summary", {}).get(name, {}).get(_STATISTIC[kind])
    return "" if value is None else f"{value:.5g}"


def _main_cell(run: dict[str, Any]) -> str:
    from stepwatch_server.detect.main_metric import main_metric

    name = main_metric(list(run.get("summary", {})))
    return f"{name} {_cell(run, f'metric:{name}')}" if name else ""
