"""The object that a trainer holds. No method waits on the network or the disk, or raises, except as noted."""

import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import TracebackType
from typing import Any, Literal

from stepwatch.client import exits, launch, launchers, notes, relaunch, samples, slurm
from stepwatch.client.control import Control, Request
from stepwatch.client.courier import new_writer_id
from stepwatch.client.exits import Ending
from stepwatch.client.gpu import GpuSampler
from stepwatch.client.histogram import Histogram
from stepwatch.client.lane import Lane
from stepwatch.client.masking import Masker
from stepwatch.client.media_recorder import MediaRecorder
from stepwatch.client.metadata import ConfigCleaner
from stepwatch.client.notes import Contact, WrapperNote
from stepwatch.client.notices import Notices, warn
from stepwatch.client.recorder import Recorder
from stepwatch.client.records import MEDIA_WRITER, SpoolHeader
from stepwatch.client.sender import Sender
from stepwatch.client.spool import Spool
from stepwatch.client.text import clean_name, clean_text
from stepwatch.client.transport import ServerError, Transport
from stepwatch.client.values import Packer, step_of
from stepwatch.media import Item

_FINISH_SECONDS = 60.0
_REQUEST_SECONDS = 30.0
_ANSWER_SECONDS = 10.0
_MEDIA_SHARE = 4  # samples get a spool of their own, this many times smaller
_FINAL_STATUSES = ("finished", "failed", "stopped")
_SEVERITIES = ("info", "warning", "critical")
_STEP_AS_METRIC = "the key 'step' is charted as a metric. To make it the step, call log(metrics, step=...)"


@dataclass(frozen=True)
class RunSettings:
    url: str
    token: str | None
    spool_root: Path
    spool_limit: int
    gpu_metrics: bool


class Run:
    """A training run, as returned by `stepwatch.init`. Use it as a context manager, or call `finish`."""

    def __init__(self, identity: launch.Identity, settings: RunSettings, notices: Notices) -> None:
        self.id = identity.run_id
        self.rank = identity.rank
        self.url = Transport(settings.url).run_url(self.id)
        self._identity = identity
        self._settings = settings
        self._notices = notices
        self._masker = Masker(settings.token)
        self._configs = ConfigCleaner(self._masker, notices)
        self._chosen_settings: set[str] = set()
        self._packer = Packer(notices, self._log_histogram)
        self._control = Control(notices)
        self._step = -1
        self._rows = 0
        self._rows_before_cell: int | None = None  # None during the notebook cell that opened the run
        self._cell_error: tuple[int, Ending] | None = None  # stands until a later row is logged
        self._expected_ending: Ending | None = None
        self._finished = False
        self._recorder: Recorder | None = None  # started on first use, as again in a forked child
        self._media: MediaRecorder | None = None  # likewise
        self._starting = threading.RLock()
        self._closing: list[Lane] = []

    def __repr__(self) -> str:
        return f"<stepwatch.Run {self.url}>"

    def __reduce__(self) -> tuple[object, ...]:
        """A copy, such as one passed to a spawned worker, adds points to the same run. It holds no token."""
        return Run, (self._identity._replace(is_guest=True), replace(self._settings, token=None), Notices())

    def log(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Record numbers, scalar tensors, Histograms, or dicts of them. `step` defaults to the next."""
        try:
            if step is None:
                step = self._step + 1
                if "step" in metrics:
                    self._notices.once("step-key", _STEP_AS_METRIC)
            elif type(step) is not int or not -0x8000_0000_0000_0000 <= step <= 0x7FFF_FFFF_FFFF_FFFF:
                step = self._checked_step(step)
            if recorder := self._recorder or self._start():
                names, values = self._packer.pack(metrics, step)
                self._step = step
                self._rows += 1
                if names:
                    recorder.add_row(names, step, values)
        except Exception as error:
            if isinstance(metrics, Mapping):
                self._notices.failed("log()", error)
            else:
                self._notices.once("log", f"log() takes a dict of metrics, not a {type(metrics).__name__}")

    def log_samples(self, name: str, rows: Iterable[Mapping[str, Any]], step: int | None = None) -> None:
        """Record what a model wrote, as a dict for each sample. `step` defaults to the last step logged."""
        with self._notices.contain("log_samples()"):
            if media := self._media or self._start_media():
                media.add_samples(
                    clean_name(str(name)) or "samples", self._step_or_last(step), samples.pack(rows)
                )

    def annotate(self, text: str, step: int | None = None) -> None:
        """Mark the charts, by default at the last step logged."""
        with self._notices.contain("annotate()"):
            self._add_event("annotation", str(text), step)

    def checkpoint(self, path: str | os.PathLike[str], step: int | None = None) -> None:
        """Say that a checkpoint was saved, so that an alert can name the last good one."""
        self._control.checkpoints_done = max(self._control.checkpoints_done, self._control.checkpoints_asked)
        with self._notices.contain("checkpoint()"):
            self._add_event("checkpoint", relaunch.findable(os.fsdecode(path)), step)

    def last_good_checkpoint(self) -> str | None:
        """The latest checkpoint that was saved before any failure began, and that still exists.

        This waits for the server for up to 20 seconds. If that does not answer, the result is None.
        """
        try:
            transport = Transport(self._settings.url, self._settings.token, timeout=_ANSWER_SECONDS)
            if not self._flush(_ANSWER_SECONDS):
                raise ServerError(f"{transport.url} has not taken all of this run's points")
            good = transport.request("GET", f"runs/{self.id}/checkpoints")["checkpoints"]
            return next(filter(relaunch.may_exist, (saved["path"] for saved in good)), None)
        except Exception as error:
            warn(f"cannot tell which checkpoint is good: {error}")
            return None

    def alert(self, text: str, severity: Literal["info", "warning", "critical"] = "warning") -> None:
        """Raise an alert that no rule could. One that differs only in its numbers is not raised again."""
        if severity not in _SEVERITIES:
            self._notices.once("severity", f"an alert's severity is one of {_SEVERITIES}, not {severity!r}")
            severity = "warning"
        with self._notices.contain("alert()"):
            self._add_event("alert", str(text).strip() or "Alert from the trainer", None, severity=severity)

    def expect_change(self, reason: str = "") -> None:
        """Say that what is logged from now on is meant to differ, so that the rules start new baselines."""
        with self._notices.contain("expect_change()"):
            self._add_event("expected_change", str(reason), None)

    def update_config(self, config: object) -> None:
        """Add or replace top-level keys of the config. Rules use the new values from here on."""
        with self._notices.contain("recording the config"):
            self._update(config=self._clean_config(config))

    @property
    def should_stop(self) -> bool:
        """Whether a person or a rule has asked for a stop. Ranks may learn of it at different steps."""
        if self._control.stop is None:
            return False
        self._control.stop_heeded = True
        return True

    @property
    def stopped_by_rule(self) -> bool:
        """Whether the stop is a rule's or a roll-back's, so that the weights are not worth saving."""
        stop = self._control.stop
        return stop is not None and stop.broken and self.should_stop

    @property
    def should_checkpoint(self) -> bool:
        """Whether a checkpoint was asked for. True until `checkpoint` is called."""
        return self._control.checkpoints_asked > self._control.checkpoints_done

    def on_request(self, callback: Callable[[Request], object]) -> None:
        """Call `callback(request)`, on a background thread, for each request to stop or to checkpoint."""
        self._control.add_callback(callback)

    def stop_together(self) -> bool:
        """`should_stop`, with the same answer on every rank. Every rank must call it, at the same steps."""
        return self._control.together.stop()

    def checkpoint_together(self) -> bool:
        """True once per checkpoint request, at the same call on every rank. Every rank must call it."""
        return self._control.together.checkpoint()

    def finish(
        self,
        status: Literal["finished", "failed", "stopped"] | None = None,
        reason: str | None = None,
        *,
        timeout: float = _FINISH_SECONDS,
    ) -> None:
        """End the run and send what is left, waiting only while the server answers, and `timeout` at most."""
        if status is not None and status not in _FINAL_STATUSES:
            self._notices.once("status", f"a run's status is one of {_FINAL_STATUSES}, not {status!r}")
            status = None
        if status is None and not self._finished and (error := sys.exc_info()[1]) is not None:
            exits.if_uncaught(error, self._correct_ending)
        ending = None
        if status or reason:
            seen = self._ending()
            ending = Ending(
                status or seen.status, reason, seen.cause if status in (None, "stopped") else None
            )
        self._begin_finish(ending, timeout)
        self._await_finish()

    def __enter__(self) -> "Run":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._begin_finish(exits.ending_of(error))
        self._await_finish()

    def _start(self) -> Recorder | None:
        if self._finished:
            self._notices.once("finished", f"run {self.id} has finished; what is logged to it now is ignored")
            return None
        with self._starting:  # several threads of a forked worker may come here at once
            if self._recorder is None:
                exits.watch(self)
                self._recorder = self._new_recorder(is_host=not self._identity.is_guest)
        return self._recorder

    def _start_media(self) -> MediaRecorder | None:
        with self._starting:
            if self._media is None and (points := self._start()):
                limit = self._settings.spool_limit // _MEDIA_SHARE
                spool, sender = self._new_spool(
                    new_writer_id() + MEDIA_WRITER, limit, "none", points.go_first
                )
                self._media = MediaRecorder(spool, sender, self._notices, self._masker)
        return self._media

    def _new_recorder(self, *, is_host: bool) -> Recorder:
        contact: Contact = "none" if not is_host else "poll" if self._identity.wrapper else "heartbeat"
        spool, sender = self._new_spool(new_writer_id(), self._settings.spool_limit, contact)
        sampler = GpuSampler(launchers.local_rank()) if is_host and self._settings.gpu_metrics else None
        return Recorder(spool, sender, self._notices, sampler)

    def _new_spool(
        self, writer: str, limit: int, contact: Contact, give_way: Callable[[], None] | None = None
    ) -> tuple[Spool, Sender]:
        settings, notices = self._settings, self._notices
        run_id, rank, launch_key, launch_time, *_ = self._identity
        origin = SpoolHeader(
            run_id, settings.url, writer, socket.gethostname(), rank, launch_key, launch_time
        )
        spool = Spool(settings.spool_root, origin, notices, limit)
        transport = Transport(settings.url, settings.token, timeout=_REQUEST_SECONDS)
        return spool, Sender(spool, transport, notices, self._control.receive, contact, give_way)

    def _take_lanes(self) -> list[Lane]:
        """Those that are open. Whatever is logged next starts new ones."""
        lanes: list[Lane] = [lane for lane in (self._recorder, self._media) if lane is not None]
        self._recorder = self._media = None
        return lanes

    def _log_histogram(self, name: str, step: int, histogram: Histogram) -> None:
        if media := self._media or self._start_media():
            media.add_histogram(clean_name(name) or "histogram", step, histogram._pack())

    def _log_item(self, item: Item) -> None:
        if media := self._media or self._start_media():
            media.add_item(item, self._step_or_last(None))

    def _tell_wrapper(self, ending: Ending | None = None) -> bool:
        """Returns whether a `stepwatch run` is there to hear it."""
        identity = self._identity
        report = WrapperNote(identity.launch, identity.launch_time, ending)
        return identity.wrapper is not None and notes.write(Path(identity.wrapper, new_writer_id()), report)

    def _update(self, **fields: object) -> None:
        if recorder := self._recorder or self._start():
            recorder.add_update(fields)

    def _clean_config(self, config: object) -> dict[str, object]:
        cleaned = self._configs.clean(config)
        self._chosen_settings.update(cleaned)
        return cleaned

    def _suggest_config(self, config: Mapping[str, object]) -> None:
        """Record a framework's settings, except where the user gave a value."""
        rest = {name: value for name, value in config.items() if name not in self._chosen_settings}
        self._update(config=self._configs.clean(rest))

    def _add_event(self, kind: str, text: str, step: int | None, **more: object) -> None:
        if recorder := self._recorder or self._start():
            recorder.add_event(kind, self._step_or_last(step), clean_text(self._masker.text(text)), **more)

    def _flush(self, timeout: float) -> bool:
        """Returns whether the server has all the points and events that were logged."""
        if (recorder := self._recorder) is None:
            return True
        recorder.hurry(timeout)
        return not recorder.spool.has_backlog

    def _step_or_last(self, step: int | None) -> int:
        return max(self._step, 0) if step is None else self._checked_step(step)

    def _checked_step(self, step: object) -> int:
        try:
            whole = step_of(step)
        except (TypeError, ValueError) as error:
            self._notices.once("step", f"a step must be an integer ({error}); using the last step plus 1")
            return self._step + 1
        if whole != step:
            self._notices.once(
                "fraction", f"a step is a whole number, so {step} and its like are rounded down"
            )
        return whole

    def _ending(self, given: Ending | None = None) -> Ending:
        if given is not None and not given.is_guess:
            return given
        if self._expected_ending is not None:
            return self._expected_ending
        if self._control.stop_heeded:
            return Ending("stopped", str(self._control.stop), "request")
        if self._cell_error and self._cell_error[0] == self._rows:
            return self._cell_error[1]
        return given or Ending("finished")

    def _record_ending(self, recorder: Recorder, ending: Ending, **more: object) -> None:
        if ending.status == "failed" and (faults := recorder.add_last_gpu_sample(max(self._step, 0))):
            # On the first line, which is the one that a page leads with.
            error, newline, trace = str(ending.reason or "Failed").partition("\n")
            ending = ending._replace(reason=f"{error} ({'; '.join(faults)}){newline}{trace}")
        if self._identity.is_guest:
            return
        if ending.cause == "signal" and (explained := slurm.explain_signal()):
            ending = Ending(ending.status, f"{ending.reason or 'Stopped'}: {explained[1]}", explained[0])
        ending = ending._replace(reason=ending.reason and clean_text(self._masker.text(str(ending.reason))))
        if not self._tell_wrapper(ending):
            fields = {"status": ending.status, "status_reason": ending.reason, "stop_cause": ending.cause}
            recorder.add_update({name: value for name, value in fields.items() if value} | more)

    def _move_to(self, launch_key: str | None, ending: Ending) -> None:
        """End this attempt, and go on in another."""
        self._end_attempt(ending, launch_key)
        self._start()

    def _end_attempt(self, ending: Ending, next_launch: str | None) -> None:
        old, self._expected_ending = self._recorder, None
        if old is not None:
            self._record_ending(old, ending)
        self._identity = self._identity._replace(launch=next_launch, launch_time=time.time())
        for lane in self._take_lanes():
            lane.close(_FINISH_SECONDS)

    # The rest serves exits.py.

    @exits.sigterm_deferred()
    def _begin_finish(self, ending: Ending | None, timeout: float = _FINISH_SECONDS, **more: object) -> None:
        if self._finished:
            return
        self._finished = True
        recorder, self._closing = self._recorder, self._take_lanes()
        if recorder is not None:
            ending = self._ending(ending)
            with self._notices.contain("finish()"):
                launch.withdraw_offer(self._identity)
                self._record_ending(recorder, ending, **more)
            for lane in self._closing:
                lane.close(timeout, hurried=ending.status == "failed")

    def _await_finish(self) -> None:
        for lane in self._closing:
            lane.wait_closed()
        self._closing = []
        exits.forget(self)

    def _expect_ending(self, ending: Ending, **more: object) -> None:
        """The process is on its way out, and may not get to say so itself."""
        self._expected_ending = ending
        if self._recorder is not None:
            if ending.status == "failed":  # other threads may keep a crashed process from exiting
                self._record_ending(self._recorder, ending, **more)
            self._recorder.hurry(timeout=1.0)
        if self._media is not None:
            self._media.flush(timeout=0.5)

    def _after_cell(self, ending: Ending | None) -> None:
        """A notebook outlives its errors. Only one in a cell that was training is a crash."""
        was_training, self._rows_before_cell = self._rows != self._rows_before_cell, self._rows
        if ending is None or (recorder := self._recorder) is None or self._identity.is_guest:
            return
        self._cell_error = self._rows, ending._replace(status="stopped")
        if was_training and ending.status == "failed":
            self._end_attempt(ending, new_writer_id())
            recorder.wait_closed()
        else:
            self.annotate(f"A cell ended early: {ending.reason}".partition("\n")[0])

    def _correct_ending(self, ending: Ending) -> None:
        with self._notices.contain("reporting the failure"):
            recorder = self._new_recorder(is_host=False)
            self._record_ending(recorder, ending)
            recorder.close(timeout=2.0)  # finish() may have used up most of the time allowed for an exit
            recorder.wait_closed()

    def _leave_to_parent(self) -> None:
        """In a forked child: the threads are gone, and what was queued is the parent's to send."""
        for lane in (*self._take_lanes(), *self._closing):
            lane.spool.close_files()
        self._closing = []
        self._starting = threading.RLock()
        self._identity = self._identity._replace(is_guest=True)
