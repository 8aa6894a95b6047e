"""`stepwatch export`."""

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

import click

from stepwatch_server.cli import tables


@click.command("export")
@click.argument("run")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="A file to write.")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["jsonl", "csv"]),
    help="By default, as the output's name says, or jsonl.",
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format jsonl.")
@click.option("--metric", "metrics", multiple=True, help="Only this metric. May be repeated.")
@click.option("--times", is_flag=True, help="Include each row's Unix time.")
@click.option(
    "--current", is_flag=True, help="As charted: restarts resolved, each metric from its lowest rank."
)
@click.option("--media", is_flag=True, help="Samples, histograms and console lines, in place of points.")
@click.option("--rank", type=click.IntRange(min=0), help="Only this rank.")
@click.option("--attempt", type=click.IntRange(min=1), help="Only this attempt; 1 is the oldest.")
@tables.url_option
def command(
    run: str,
    output: Path | None,
    file_format: str | None,
    as_json: bool,
    metrics: tuple[str, ...],
    times: bool,
    current: bool,
    media: bool,
    rank: int | None,
    attempt: int | None,
    url: str | None,
) -> None:
    """Write every point of a run to standard output or a file."""
    from stepwatch.client.transport import Transport

    if as_json and file_format == "csv":
        raise click.UsageError("--json and --format csv contradict each other")
    looks_like_csv = output is not None and output.suffix.lower() == ".csv" and not as_json
    params = {
        "format": file_format or ("csv" if looks_like_csv else "jsonl"),
        "metric": metrics,
        "times": times,
        "view": "current" if current else None,
        "rank": rank,
        "attempt": attempt,
    }
    if media and (params["format"] == "csv" or metrics or times or current or rank is not None or attempt):
        raise click.UsageError("--media gives everything, as JSON Lines, and takes no option but --output")
    with tables.server_errors_as_messages():
        path = f"runs/{quote(run, safe='')}"
        route = (f"{path}/media/export", None) if media else (f"{path}/export", params)
        pieces = Transport(url).download(*route)
        if output is None:
            for piece in pieces:
                click.echo(piece, nl=False)
        else:
            _write_whole(output, pieces)


def _write_whole(output: Path, pieces: Iterable[bytes]) -> None:
    """A download that breaks off leaves no short file that could pass for the run."""
    is_special = output.is_symlink() or (output.exists() and not output.is_file())  # such as /dev/stdout
    partial = output if is_special else output.with_name(f"{output.name}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(pieces)
        if not is_special:
            partial.replace(output)
    except OSError as error:
        raise click.ClickException(f"cannot write {output}: {error.strerror}") from error
    finally:
        if not is_special and partial.exists():
            partial.unlink()
