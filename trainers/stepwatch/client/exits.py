"""The ways a process ends or splits, and what each means for its open runs. Users' own hooks still run."""

import atexit
import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, NamedTuple, Protocol


class Ending(NamedTuple):
    status: str
    reason: str | None = None


class OpenRun(Protocol):
    def _begin_finish(self, ending: Ending | None) -> None: ...
    def _await_finish(self) -> None: ...
    def _expect_ending(self, ending: Ending) -> None: ...
    def _leave_to_parent(self) -> None: ...


_TERMINATED = Ending("stopped", "Received SIGTERM")

_open: list[OpenRun] = []
_corrections: list[tuple[int, type, Callable[[Ending], None]]] = []
_hooked = False
_finalizer_pid: int | None = None
_previous_excepthook = sys.excepthook
_previous_sigterm: Any = None  # None until ours is installed


def ending_of(error: BaseException | None) -> Ending | None:
    """How a run ends when `error` leaves it. None for a normal end."""
    if error is None or isinstance(error, GeneratorExit):
        return None
    if isinstance(error, KeyboardInterrupt):
        return Ending("stopped", "Interrupted (SIGINT)")
    if isinstance(error, SystemExit):
        if error.code == 128 + signal.SIGTERM:
            return _TERMINATED
        return Ending("failed", f"Exited with: {error.code}") if error.code else None
    summary = "".join(traceback.format_exception_only(error)).strip()
    return Ending("failed", f"{summary}\n\n{''.join(traceback.format_exception(error))}")


def watch(run: OpenRun) -> None:
    """See to it that the run is finished however the process ends."""
    global _hooked, _previous_excepthook
    if run not in _open:
        _open.append(run)
    if not _hooked:
        _hooked = True
        _previous_excepthook, sys.excepthook = sys.excepthook, _on_uncaught
        atexit.register(_finish_all, None)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_after_fork)
    _hook_worker_exit()
    _hook_sigterm()


def forget(run: OpenRun) -> None:
    with contextlib.suppress(ValueError):
        _open.remove(run)
    if not _open:
        _unhook_sigterm()


def if_uncaught(error: BaseException, correct: Callable[[Ending], None]) -> None:
    """Call `correct` should `error` go on to end the process, as after `finally: run.finish()`."""
    # Only its id is kept: the error itself would keep every tensor of its frames alive.
    _corrections.append((id(error), type(error), correct))
    del _corrections[:-16]


def _finish_all(ending: Ending | None) -> None:
    runs = _open.copy()
    for run in runs:
        run._begin_finish(ending)
    for run in runs:  # side by side, so that many runs take no longer than one
        run._await_finish()


def _on_uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    try:
        _previous_excepthook(kind, error, trace)
    finally:
        # At an interactive prompt an error ends nothing.
        if not hasattr(sys, "ps1") and (ending := ending_of(error)):
            for run in _open.copy():
                run._expect_ending(ending)  # and finish at exit, since the user's exit hooks may yet log
            for error_id, error_type, correct in _corrections:
                if (error_id, error_type) == (id(error), kind):
                    correct(ending)


def _hook_worker_exit() -> None:
    """multiprocessing's children catch their own errors, and forked ones skip atexit."""
    global _finalizer_pid
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and _finalizer_pid != os.getpid():
        from multiprocessing.util import Finalize

        _finalizer_pid = os.getpid()
        Finalize(None, lambda: _finish_all(ending_of(sys.exc_info()[1])), exitpriority=0)


def _hook_sigterm() -> None:
    global _previous_sigterm
    if _previous_sigterm is not None or threading.current_thread() is not threading.main_thread():
        return
    previous = signal.getsignal(signal.SIGTERM)
    if previous not in (None, signal.SIG_IGN):  # None: a handler in C, which could not be chained
        _previous_sigterm = previous
        signal.signal(signal.SIGTERM, _on_sigterm)


def _unhook_sigterm() -> None:
    global _previous_sigterm
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread and _previous_sigterm is not None and signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.signal(signal.SIGTERM, _previous_sigterm)
        _previous_sigterm = None


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    previous = _previous_sigterm
    if not callable(previous) and signal.getsignal(number) is _on_sigterm:
        _finish_all(_TERMINATED)
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
        return
    # Another handler, before or after this one, ends the process: it may save a checkpoint first.
    for run in _open.copy():
        run._expect_ending(_TERMINATED)
    if callable(previous):
        previous(number, frame)


def _after_fork() -> None:
    _corrections.clear()
    for run in _open:
        run._leave_to_parent()
    _unhook_sigterm()  # a pool ends its workers with SIGTERM, and expects them to go at once
