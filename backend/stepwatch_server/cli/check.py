"""`stepwatch check`: run the rules over log files, with no server."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stepwatch.logs import FORMATS, LogError, read_logs
from stepwatch_server.cli import terminal
from stepwatch_server.cli.extras import require_extra

if TYPE_CHECKING:
    from stepwatch_server.detect.rules import RuleSet

_CRITICAL, _UNREADABLE = 1, 2


def _parse_config(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    config = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not key or not equals:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE")
        try:
            config[key] = json.loads(text)
        except ValueError:
            config[key] = text
    return config


@click.command("check")
@click.argument("paths", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON per run.")
@click.option(
    "--rules",
    "rules_path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A YAML file of rules, tunings and role overrides.",
)
@click.option(
    "--config",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_config,
    help="A config value that the log lacks, such as v_max=10 or gamma=0.99. Repeatable.",
)
@click.option("--project", help="The project, for rules that are scoped by one.")
@click.option("--tag", "tags", multiple=True, help="A tag, for rules that are scoped by one. Repeatable.")
@click.option(
    "--format", "log_format", type=click.Choice(list(FORMATS)), help="Skip detection of the format."
)
@click.option("--step-key", metavar="NAME", help="The column or key that holds the step.")
def command(
    paths: tuple[str, ...],
    as_json: bool,
    rules_path: Path | None,
    config: dict[str, Any],
    project: str | None,
    tags: tuple[str, ...],
    log_format: str | None,
    step_key: str | None,
) -> None:
    """Run the alert rules over log files or folders.

    `-` reads standard input. Exits with 0, with 1 on a critical alert, or with 2 if a file cannot be read.
    """
    require_extra("server")
    from stepwatch_server.cli.check_report import CheckReport
    from stepwatch_server.cli.checked_run import CheckedRun
    from stepwatch_server.detect.context import RunContext

    rules = _load_rules(rules_path)
    report = CheckReport()
    exit_code = 0
    for log in read_logs(list(paths), format=log_format, step_key=step_key):
        try:
            if isinstance(log, LogError):
                raise log
            checked = CheckedRun(log, rules, RunContext(config, project, tags))
        except LogError as error:
            source = error.source or log.source
            problem = str(error) if source in str(error) else f"{source}: {error}"
            terminal.warn(f"Error: {problem}")
            report.unreadable += 1
            exit_code = _UNREADABLE
            continue
        for note in (*log.notes, *checked.rule_errors):
            terminal.warn(f"{log.source}: {note}")
        if as_json:
            click.echo(checked.as_json())
        else:
            report.add(checked)
        checked.stash.close()
        if checked.worst == "critical":
            exit_code = max(exit_code, _CRITICAL)
    if not as_json:
        report.finish()
    sys.exit(exit_code)


def _load_rules(path: Path | None) -> "RuleSet":
    from stepwatch_server.detect.rules import RuleError, RuleSet

    if path is None:
        return RuleSet.builtin()
    try:
        return RuleSet.from_yaml(path.read_text(encoding="utf-8-sig"), str(path))
    except (RuleError, OSError, UnicodeDecodeError) as error:
        raise click.BadParameter(str(error), param_hint="--rules") from None
