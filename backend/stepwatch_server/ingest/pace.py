"""A run's pace, kept with the run. Like rule state it is a cache: one that cannot be read starts afresh."""

import msgspec

from stepwatch_server.detect.liveness import Pace
from stepwatch_server.store.presence import Presence
from stepwatch_server.store.runs import Run

_DECODER = msgspec.msgpack.Decoder(Pace)


def of_run(run: Run | Presence) -> Pace:
    try:
        return _DECODER.decode(run.pace) if run.pace else Pace()
    except msgspec.DecodeError:
        return Pace()


def starting(now: float) -> bytes:
    """The pace of an attempt that has yet to log a step."""
    return msgspec.msgpack.encode(Pace(time=now))


def advanced(job: Presence, step: int, now: float) -> bytes:
    """The attempt's pace after a batch whose highest step is `step`."""
    pace = of_run(job)
    if pace.step is not None and step < pace.step:
        # Metrics on a step axis of their own show that the trainer is not stuck.
        pace.time = now
    pace.advance(step, now)
    return msgspec.msgpack.encode(pace)
