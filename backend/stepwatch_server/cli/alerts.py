"""`stepwatch alerts`."""

from typing import Any

import click

from stepwatch_server.cli import tables


@click.command("alerts")
@click.option("--run", help="Only this run's alerts.")
@click.option("--project", help="Only this project's alerts.")
@click.option("--state", type=click.Choice(["firing", "resolved"]))
@click.option("--severity", type=click.Choice(["critical", "warning", "info"]))
@click.option("--limit", type=click.IntRange(min=1), help="Only the newest so many.")
@tables.json_option
@tables.url_option
def command(run: str | None, as_json: bool, url: str | None, **filters: Any) -> None:
    """List the server's alerts, newest first."""
    from stepwatch import Reader

    with tables.server_errors_as_messages():
        reader = Reader(url)
        if run is not None:
            reader.run(run)  # a mistyped id must not pass for a run with no alerts
        alerts = reader.alerts(run, **filters)
    if as_json:
        tables.print_json_lines(alerts)
    elif alerts:
        headers = ["Severity", "State", "Run", "Rule", "Step", "Message"]
        tables.print_table(headers, [_row(alert) for alert in alerts])
    else:
        click.echo("No alerts.")


def _row(alert: dict[str, Any]) -> list[str]:
    step = "" if alert["step"] is None else f"{alert['step']:,}"
    return [alert["severity"], alert["state"], alert["run"], alert["rule"], step, alert["message"]]
