"""A writer's side of `stepwatch sync --follow`: being heard through the spool's folder."""

import contextlib
import math
import time

from stepwatch.client import notes
from stepwatch.client.notes import Pulse, RelayAnswer
from stepwatch.client.notices import say
from stepwatch.client.sender import CONTACT_SECONDS, Sender
from stepwatch.client.spool import Spool

_RELAY_GONE_SECONDS = 30.0


class Uplink:
    """Costs nothing while the sender gets through. Run by the recorder: the sender may hang on a request."""

    def __init__(self, spool: Spool, sender: Sender) -> None:
        self._spool = spool
        self._sender = sender
        self._pulsed: float | None = None
        self._receipt: RelayAnswer | None = None
        self._answered = -math.inf

    def tend(self) -> None:
        now, folder, sender = time.monotonic(), self._spool.folder, self._sender
        if not sender.is_cut_off:
            if self._pulsed is not None:
                self._pulsed, sender.is_relayed = None, False
                with contextlib.suppress(OSError):
                    (folder / notes.PULSE_NAME).unlink()
            return
        if self._pulsed is None or now - self._pulsed >= CONTACT_SECONDS - 0.1:
            self._pulsed = now
            notes.write(folder / notes.PULSE_NAME, Pulse(time.time(), sender.contact))
        elif not sender.is_relayed:
            return
        receipt = notes.read(folder / notes.RECEIPT_NAME, RelayAnswer)
        if receipt is not None and receipt != self._receipt:
            if self._receipt is None:
                say("`stepwatch sync --follow` is relaying this run")
            self._receipt, self._answered = receipt, now
            self._spool.acknowledge(receipt.delivered)
            sender.hear(receipt.reply)
        sender.is_relayed = now - self._answered < _RELAY_GONE_SECONDS
