"""`stepwatch runs`."""

from typing import Any

import click

from stepwatch_server.cli import tables


@click.command("runs")
@click.option("--project", help="Only this project's runs.")
@click.option("--archived", is_flag=True, help="Archived runs instead of current ones.")
@tables.json_option
@tables.url_option
def command(project: str | None, archived: bool, as_json: bool, url: str | None) -> None:
    """List the server's runs, worst health first."""
    from stepwatch import Reader

    with tables.server_errors_as_messages():
        runs = Reader(url).runs(project, archived=archived)
    if as_json:
        tables.print_json_lines(runs)
    elif runs:
        headers = ["Health", "Run", "Project", "Status", "Step", "Last seen", "Worst alert"]
        tables.print_table(headers, [_row(run) for run in runs])
    else:
        click.echo("No runs.")


def _row(run: dict[str, Any]) -> list[str]:
    step = "" if run["step"] is None else f"{run['step']:,}"
    if step and run["total_steps"]:
        step += f"/{run['total_steps']:,}"
    label = run["id"] if run["name"] == run["id"] else f"{run['id']} ({run['name']})"
    alert = run["worst_alert"]["title"] if run["worst_alert"] else ""
    return [run["health"], label, run["project"], run["status"], step, tables.ago(run["last_seen"]), alert]
