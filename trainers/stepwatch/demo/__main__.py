"""`python -m stepwatch.demo`: replay the recordings to the server at STEPWATCH_URL."""

import os
import signal

import click

from stepwatch.client.transport import ServerError
from stepwatch.demo.replay import replay


@click.command()
@click.option(
    "--speed",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    show_default=True,
    help="Play this many times as fast.",
)
def main(speed: float) -> None:
    """Replay recordings of healthy and failing runs into the project `demo`."""
    parent = os.getppid()
    signals: list[int] = []
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda received, _: signals.append(received))
    try:
        # A server that is killed sends no signal, but its children get a new parent.
        replay(lambda: not signals and os.getppid() == parent, speed)
    except ServerError as error:
        raise click.ClickException(f"the demo cannot run: {error}") from error


if __name__ == "__main__":
    main()
