"""`stepwatch sync --follow`: standing in for the senders of nodes that have no route to the server."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path

from stepwatch.client import notes
from stepwatch.client.notes import Pulse, RelayAnswer
from stepwatch.client.notices import Notices
from stepwatch.client.sync import Backlog, Outcome, find_spools, origin_of
from stepwatch.client.transport import ServerError

POLL_SECONDS = 0.2

_SEARCH_SECONDS = 1.0
_IDLE_LOOK_SECONDS = 5.0  # at a writer that sends for itself
_RETRY_SECONDS = 2.0
_ENTRIES_PER_TURN = 8  # so that one run's backlog holds up no other's heartbeat


class _Relay:
    """Speaks for one writer, but only while that says it is cut off, or once it has gone."""

    def __init__(self, backlog: Backlog) -> None:
        self.backlog = backlog
        self._folder = backlog.outcome.folder
        self._pulse = notes.read(self._folder / notes.PULSE_NAME, Pulse)
        self._next_look = 0.0
        self._is_enrolled = backlog.delivered > 0

    def take_turn(self) -> bool:
        """Returns whether the writer is gone and all that it left is sent."""
        backlog, now = self.backlog, time.monotonic()
        pulse = notes.read(self._folder / notes.PULSE_NAME, Pulse)
        if pulse is None and now < self._next_look:
            return False
        # Only a pulse that is seen to change proves life. The two clocks are compared at that moment, too.
        is_fresh = pulse is not None and pulse != self._pulse
        self._pulse = pulse
        if pulse and is_fresh and backlog.transport.clock_lead != 0.0:
            backlog.transport.clock_lead = pulse.clock - time.time()
        backlog.look()
        if backlog.outcome.is_live and (pulse is None or backlog.transport.clock_lead is None):
            self._next_look = now + _IDLE_LOOK_SECONDS
            return False

        turns = sum(1 for _ in itertools.islice(backlog.send(), _ENTRIES_PER_TURN))
        is_sent = turns < _ENTRIES_PER_TURN and not backlog.outcome.is_live
        # One heartbeat is owed even for the dead, or the server would never miss the next.
        if pulse and pulse.contact != "none" and backlog.delivered and (is_fresh or not self._is_enrolled):
            backlog.reply = backlog.courier.call(pulse.contact) or {}
            self._is_enrolled = True
        if turns or is_fresh:
            notes.write(
                self._folder / notes.RECEIPT_NAME, RelayAnswer(backlog.delivered, backlog.reply, time.time())
            )
        return is_sent


class SpoolRelay:
    """Call `sweep` every POLL_SECONDS. `on_done` hears of each spool that is finished with."""

    def __init__(self, root: Path, url: str | None, on_done: Callable[[Outcome], None]) -> None:
        self._root = root
        self._url = url
        self._on_done = on_done
        self._notices = Notices()
        self._relays: dict[Path, _Relay | None] = {}
        self._given_up: set[Path] = set()
        self._retry_at: dict[str, float] = {}  # by server
        self._next_search = 0.0

    def sweep(self) -> None:
        if time.monotonic() >= self._next_search:
            self._next_search = time.monotonic() + _SEARCH_SECONDS
            for folder in find_spools(self._root):
                if folder not in self._given_up:
                    self._relays.setdefault(folder, None)
        for folder in list(self._relays):
            try:
                self._visit(folder)
            except FileNotFoundError:
                pass  # its writer has just dropped a segment that was delivered
            except OSError as error:
                self._notices.occasionally(str(folder), f"cannot read {folder}: {error.strerror or error}")
            except ValueError as error:
                self._finish(Outcome(folder, problems=[str(error)]))

    def _visit(self, folder: Path) -> None:
        if (relay := self._relays[folder]) is None:
            if (origin := origin_of(folder)) is None:
                del self._relays[folder]
                return
            relay = self._relays[folder] = _Relay(Backlog(Outcome(folder), origin, self._url, None))
        server = relay.backlog.transport.url
        if time.monotonic() < self._retry_at.get(server, 0.0):
            return
        try:
            if relay.take_turn():
                relay.backlog.close(is_sent=True)
                self._finish(relay.backlog.outcome)
        except ServerError as error:
            self._retry_at[server] = time.monotonic() + _RETRY_SECONDS
            self._notices.occasionally(server, f"{error}; trying again until it works")

    def _finish(self, outcome: Outcome) -> None:
        del self._relays[outcome.folder]
        if outcome.problems:
            self._given_up.add(outcome.folder)
        if outcome.points or outcome.media or outcome.problems or outcome.deletion:
            self._on_done(outcome)
