"""Streaming the recordings to a server through the real client."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import stepwatch
from stepwatch.client.transport import Refused, Transport, Unreachable
from stepwatch.demo.recording import SECONDS, Recording
from stepwatch.reference.scenarios import SCENARIOS

_TICK_SECONDS = 0.1
_SERVER_START_SECONDS = 60.0
_FINISH_SECONDS = 3.0  # the server may be waiting for this process in order to shut down


class _Player:
    """One recording, played into one run."""

    def __init__(self, scenario: str, run_id: str) -> None:
        recording = Recording.load(scenario)
        self._remaining = deque(recording.steps)
        self._last_step = recording.steps[-1].number
        self._seconds = SECONDS[scenario]
        self._run = stepwatch.init(
            project="demo",
            name=f"{scenario} (recording)",
            id=run_id,
            config=recording.config,
            tags=["recording"],
            total_steps=self._last_step,
            _source="demo",
        )
        notes = (
            f"A recording of `stepwatch train {scenario}`, replayed by the demo. The rules judge it as it "
            f"arrives.\n\n{SCENARIOS[scenario].shows}."
        )
        self._run._update(notes=notes)

    def play_until(self, seconds: float) -> bool:
        """Send the steps that are due, and say whether any are left to play."""
        while self._remaining and self._remaining[0].number <= self._last_step * seconds / self._seconds:
            step = self._remaining.popleft()
            histograms = {name: stepwatch.Histogram._of_tally(tally) for name, tally in step.tallies.items()}
            self._run.log(step.metrics | histograms, step=step.number)
            for name, rows in step.samples.items():
                self._run.log_samples(name, rows, step=step.number)
            for text in step.annotations:
                self._run.annotate(text, step=step.number)
            for path in step.checkpoints:
                self._run.checkpoint(path, step=step.number)
        if self._remaining and not self._run.should_stop:
            return True
        self._run.finish()
        return False

    def interrupt(self) -> None:
        self._run.finish("stopped", "The demo was shut down", timeout=_FINISH_SECONDS)


def replay(is_wanted: Callable[[], bool], speed: float = 1.0) -> None:
    """Play every recording side by side, in place of an earlier demo's runs, for as long as it is wanted."""
    server = Transport(timeout=10)
    players: list[_Player] = []
    try:
        for scenario in SECONDS:
            run_id = f"demo-{scenario}"
            if _vacate(server, run_id, is_wanted):
                players.append(_Player(scenario, run_id))
        started = time.monotonic()
        while players and is_wanted():
            seconds = (time.monotonic() - started) * speed
            players = [player for player in players if player.play_until(seconds)]
            time.sleep(_TICK_SECONDS)
    finally:
        with ThreadPoolExecutor(len(SECONDS)) as pool:  # side by side, as each may wait for the server
            list(pool.map(_Player.interrupt, players))


def _vacate(server: Transport, run_id: str, is_wanted: Callable[[], bool]) -> bool:
    """Delete an earlier demo's run, once the server is up. False if the id is someone else's."""
    deadline = time.monotonic() + _SERVER_START_SECONDS
    while is_wanted():
        try:
            if server.request("GET", f"runs/{run_id}")["source"] != "demo":
                return False
            server.request("DELETE", f"runs/{run_id}")
            return True
        except Refused as refusal:
            if refusal.status == 404:
                return True
            raise
        except Unreachable:
            if time.monotonic() > deadline:
                raise
            time.sleep(_TICK_SECONDS)
    return False
