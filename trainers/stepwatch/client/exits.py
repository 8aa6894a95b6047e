"""The ways a process ends or splits, and what each means for its open runs. Users' own hooks still run."""

import atexit
import contextlib
import functools
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, TracebackType
from typing import Any, NamedTuple, NoReturn, Protocol

from stepwatch.wire import StopCause


class Ending(NamedTuple):
    status: str
    reason: str | None = None
    cause: StopCause | None = None
    is_guess: bool = False  # from an exit code alone, which a signal or a stop request explains better


class OpenRun(Protocol):
    def _begin_finish(self, ending: Ending | None) -> None: ...
    def _await_finish(self) -> None: ...
    def _expect_ending(self, ending: Ending) -> None: ...
    def _after_cell(self, ending: Ending | None) -> None: ...
    def _leave_to_parent(self) -> None: ...


INTERRUPTED = Ending("stopped", "Interrupted (SIGINT)", "interrupt")
_TERMINATED = Ending("stopped", "Received SIGTERM", "signal")
_MONITORING_ID = 4  # one of the two that Python has not assigned to a kind of tool

_open: list[OpenRun] = []
_corrections: list[tuple[int, type, Callable[[Ending], None]]] = []
_hooked = False
_finalizer_pid: int | None = None
_previous_excepthook = sys.excepthook
_exit_ending: Ending | None = None


def ending_of(error: BaseException | None) -> Ending | None:
    """How a run ends when `error` leaves it. None for a normal end."""
    if error is None or isinstance(error, GeneratorExit):
        return None
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    if isinstance(error, SystemExit):
        if error.code == 128 + signal.SIGTERM:
            return _TERMINATED
        if not error.code:
            return None
        # Hydra and others print a crash and then exit with 1.
        return ending_of(error.__context__) or Ending("failed", f"Exited with: {error.code}", is_guess=True)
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
        sys.exit = _raising_watched_exit(sys.exit)
        atexit.register(lambda: _finish_all(_exit_ending))
        if (ipython := sys.modules.get("IPython")) and (shell := ipython.get_ipython()):
            shell.events.register("post_run_cell", _after_cell)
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


@contextlib.contextmanager
def sigterm_deferred() -> Iterator[None]:
    """A process often gets two: Slurm signals all of a job, and a launcher in it passes its own on."""
    handler = signal.getsignal(signal.SIGTERM)
    if not (_is_main_thread() and callable(handler)):
        yield
        return
    received: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
        if received:
            signal.raise_signal(signal.SIGTERM)


def _expect_in_all(ending: Ending) -> None:
    for run in _open.copy():
        run._expect_ending(ending)


@sigterm_deferred()
def _finish_all(ending: Ending | None) -> None:
    runs = _open.copy()
    for run in runs:
        run._begin_finish(ending)
    for run in runs:  # side by side, so that many runs take no longer than one
        run._await_finish()


def _correct_all(error: BaseException, ending: Ending) -> None:
    for error_id, error_type, correct in _corrections:
        if (error_id, error_type) == (id(error), type(error)):
            correct(ending)
    _corrections.clear()


class WatchedExit(SystemExit):
    """Python shows SystemExit to no hook. But if nothing catches one, the interpreter reads its code."""

    def __getattribute__(self, name: str) -> Any:
        global _exit_ending
        if name == "code" and sys._getframe().f_back is None:
            _exit_ending = ending_of(self)
        return super().__getattribute__(name)


def _raising_watched_exit(sys_exit: Callable[[Any], NoReturn]) -> Any:
    @functools.wraps(sys_exit)
    def watched_exit(code: Any = None, /) -> NoReturn:
        try:
            sys_exit(code)
        except SystemExit as error:
            if not (_open and error.code and _is_main_thread()):
                raise
            code = error.code
        raise WatchedExit(code)

    return watched_exit


def _on_uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    try:
        _previous_excepthook(kind, error, trace)
    finally:
        # At an interactive prompt an error ends nothing.
        if not hasattr(sys, "ps1") and (ending := ending_of(error)):
            _expect_in_all(ending)  # and finish at exit, since the user's exit hooks may yet log
            _correct_all(error, ending)


def _after_cell(result: Any) -> None:
    error = getattr(result, "error_in_exec", None)
    ending = ending_of(error)
    for run in _open.copy():
        run._after_cell(ending)
    if error and ending:
        _correct_all(error, ending)


def _hook_worker_exit() -> None:
    """multiprocessing's children catch their own errors, and forked ones skip atexit."""
    global _finalizer_pid
    multiprocessing = sys.modules.get("multiprocessing")
    if not (multiprocessing and multiprocessing.parent_process()) or _finalizer_pid == os.getpid():
        return
    from multiprocessing.util import Finalize

    _finalizer_pid = os.getpid()
    bootstrap = multiprocessing.process.BaseProcess._bootstrap.__code__
    Finalize(None, lambda: _finish_all(_ending_caught_by(bootstrap)), exitpriority=0)
    if sys.version_info >= (3, 12):
        # Here finalizers run once the error is forgotten, so the lines that handle it are watched.
        with contextlib.suppress(ValueError):  # the id is taken, as by the parent's own hook
            sys.monitoring.use_tool_id(_MONITORING_ID, "stepwatch")
            sys.monitoring.register_callback(_MONITORING_ID, sys.monitoring.events.LINE, _on_worker_line)
            sys.monitoring.set_local_events(_MONITORING_ID, bootstrap, sys.monitoring.events.LINE)


def _on_worker_line(bootstrap: CodeType, line: int) -> None:
    if ending := _ending_caught_by(bootstrap):
        _finish_all(ending)


def _ending_caught_by(function: CodeType) -> Ending | None:
    """Not any error in hand will do: a worker that was forked in an `except` block inherits one."""
    _, error, trace = sys.exc_info()
    return ending_of(error) if trace and trace.tb_frame.f_code is function else None


class _SigtermHandler:
    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not callable(self.previous) and signal.getsignal(number) is self:
            _finish_all(_TERMINATED)
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
            return
        # Another handler, set before or after this one, ends the process: it may save a checkpoint first.
        _expect_in_all(_TERMINATED)
        if callable(self.previous):
            self.previous(number, frame)


def _hook_sigterm() -> None:
    current = signal.getsignal(signal.SIGTERM)  # None for a handler in C, which could not be chained
    if (
        _is_main_thread()
        and current not in (None, signal.SIG_IGN)
        and not isinstance(current, _SigtermHandler)
    ):
        signal.signal(signal.SIGTERM, _SigtermHandler(current))


def _unhook_sigterm() -> None:
    current = signal.getsignal(signal.SIGTERM)
    if _is_main_thread() and isinstance(current, _SigtermHandler):
        signal.signal(signal.SIGTERM, current.previous)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _after_fork() -> None:
    _corrections.clear()
    for run in _open:
        run._leave_to_parent()
    _unhook_sigterm()  # a pool ends its workers with SIGTERM, and expects them to go at once
