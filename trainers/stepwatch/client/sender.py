"""The thread that talks to the server: it delivers the spool in order and sends heartbeats."""

import contextlib
import queue
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from stepwatch.client.courier import Courier, Reply
from stepwatch.client.notes import Contact
from stepwatch.client.notices import Notices, say
from stepwatch.client.records import Parcel
from stepwatch.client.spool import Spool
from stepwatch.client.transport import Refused, ServerError, Transport, Unreachable

CONTACT_SECONDS = 1.0  # replies carry stop requests, which must arrive within two seconds
_LONGEST_CONTACT_SECONDS = 1.5
_FIRST_RETRY_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 5.0
_LONGEST_FLUSH_INTERVAL = 10.0

# At the end of a run: how long to bear with a server that fails at once, and with one that says nothing.
_OUTAGE_PATIENCE_SECONDS = 2.0
SILENCE_PATIENCE_SECONDS = 5.0


def contact_seconds(flush_interval: float) -> float:
    """How long a silence calls for a heartbeat. None is sent to a busy server just ahead of a batch."""
    return min(max(CONTACT_SECONDS, flush_interval + 0.25), _LONGEST_CONTACT_SECONDS)


class Sender:
    def __init__(
        self,
        spool: Spool,
        transport: Transport,
        notices: Notices,
        on_requests: Callable[[list[dict[str, Any]]], None],
        contact: Contact,
        give_way: Callable[[], None] | None = None,
    ) -> None:
        """`give_way` is called between taking entries from the spool and sending them."""
        self._give_way = give_way
        self.contact = contact
        self.flush_interval = 0.0  # seconds between batches, as the server advises
        self.last_contact = time.monotonic()
        self.is_relayed = False  # `stepwatch sync --follow` is doing this one's job
        self._spool = spool
        self._url = transport.url
        transport.clock_lead = 0.0
        self._courier = Courier(transport, spool.origin, spool.folder.parent, notices)
        self._notices = notices
        self._on_requests = on_requests
        self._heartbeat_owed = contact == "heartbeat"  # the first one tells the server to expect more
        self._next_heartbeat = 0.0
        self._entries: deque[Parcel] = deque()
        self._asking_since: float | None = None
        self._failing_since: float | None = None
        self._warned_of_outage = False
        self._draining = False
        self._abandoned = False
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="stepwatch-sender", daemon=True)
        self._thread.start()

    def nudge(self) -> None:
        """Say that the spool has something to send."""
        if self._failing_since is None and self._wakeups.empty():
            self._wakeups.put(None)

    @property
    def is_cut_off(self) -> bool:
        """Whether its requests fail, or one has hung."""
        since = self._asking_since
        return self._failing_since is not None or (since is not None and time.monotonic() - since > 2.0)

    def hear(self, reply: Reply) -> None:
        """Act on the server's news, which may also have come through a relay."""
        self.flush_interval = min(reply.get("flush_interval") or 0.0, _LONGEST_FLUSH_INTERVAL)
        for warning in reply.get("warnings") or ():
            self._notices.once("server", warning["text"], warning["code"])
        # A run that has ended is handed none, which does not mean that they were withdrawn.
        if (requests := reply.get("requests")) or (requests == [] and reply.get("status") == "running"):
            self._on_requests(requests)

    def warn_if_silent(self) -> None:
        """Called from another thread, since this one cannot speak up while its request hangs."""
        since = self._asking_since
        if since is not None and time.monotonic() - since > SILENCE_PATIENCE_SECONDS:
            self._warn_of_outage(f"{self._url} is not answering")

    def drain(self, timeout: float) -> None:
        """Wait until all is delivered, for as long as the server keeps answering and `timeout` allows."""
        began = time.monotonic()
        self._draining = True
        self._wakeups.put(None)
        while self._thread.is_alive():
            deadline = min(began + timeout, max(began, self.last_contact) + SILENCE_PATIENCE_SECONDS)
            if time.monotonic() >= deadline:
                break
            self._thread.join(deadline - time.monotonic())
        self._abandoned = True

    def _work(self) -> None:
        retry_in = _FIRST_RETRY_SECONDS
        while not self._abandoned:
            draining = self._draining  # read first: all that came before it is in the spool
            try:
                self._catch_up()
            except Exception as error:
                self._note_failure(error)
                if draining and self._is_hopeless(error):
                    break
                pause = _FIRST_RETRY_SECONDS if draining else retry_in * random.SystemRandom().uniform(0.5, 1)
                asked = error.retry_after if isinstance(error, Unreachable) else None
                self._pause(max(pause, asked or 0.0), unless_draining=not draining)
                retry_in = min(2 * retry_in, _LONGEST_RETRY_SECONDS)
            else:
                if draining:
                    break
                retry_in = _FIRST_RETRY_SECONDS
                self._wait(self._next_heartbeat - time.monotonic() if self.contact != "none" else None)
        self._courier.close()

    def _catch_up(self) -> None:
        while not self._abandoned:
            if not self._entries:
                self._entries.extend(self._spool.take())
                if self._entries and self._give_way and not self._draining:
                    self._give_way()
            # The run's opening update goes first, so that the server never sees it nameless.
            may_beat = self.contact != "none" and self._spool.delivered > 0
            if may_beat and (self._heartbeat_owed or self._is_heartbeat_due()):
                self._beat()
            elif self._entries:
                self._deliver(self._entries[0])
            else:
                return

    def _is_heartbeat_due(self) -> bool:
        return not self._entries and not self._draining and time.monotonic() >= self._next_heartbeat

    def _deliver(self, entry: Parcel) -> None:
        if entry.seq > self._spool.delivered:  # or else a relay was quicker
            self._asking_since = time.monotonic()
            reply = self._courier.deliver(entry)
            self._spool.acknowledge(entry.seq)
            self._note_contact(reply)
        self._entries.popleft()

    def _beat(self) -> None:
        self._asking_since = time.monotonic()
        reply = self._courier.call(self.contact)
        self._heartbeat_owed = False
        self._note_contact(reply)

    def _note_contact(self, reply: Reply | None) -> None:
        self.last_contact = time.monotonic()
        self._asking_since = self._failing_since = None
        if self._warned_of_outage:
            self._warned_of_outage = False
            say(f"{self._url} is taking data again")
        if reply is not None:
            self.hear(reply)
            self._next_heartbeat = self.last_contact + contact_seconds(self.flush_interval)

    def _note_failure(self, error: Exception) -> None:
        self._asking_since = None
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        if isinstance(error, Refused):
            message = f"{self._url} did not accept the token: {error}. Data is kept in {self._spool.folder}"
            self._notices.occasionally("access", message)
        elif not isinstance(error, ServerError):
            self._notices.failed("sending", error)
        elif not self._spool.delivered or now - self._failing_since > 1.0:  # one dropped connection is normal
            self._warn_of_outage(str(error))

    def _warn_of_outage(self, cause: str) -> None:
        message = f"{cause}. Training goes on; data waits in {self._spool.folder} until the server is back."
        self._warned_of_outage |= not self.is_relayed and self._notices.occasionally("outage", message)

    def _is_hopeless(self, error: Exception) -> bool:
        if not isinstance(error, Unreachable):
            return True
        failing_for = time.monotonic() - (self._failing_since or 0.0)
        return error.retry_after is None and failing_for > _OUTAGE_PATIENCE_SECONDS

    def _pause(self, seconds: float, *, unless_draining: bool) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until and not (unless_draining and self._draining):
            self._wait(until - time.monotonic())

    def _wait(self, seconds: float | None) -> None:
        with contextlib.suppress(queue.Empty):
            self._wakeups.get(timeout=None if seconds is None else max(seconds, 0.01))
