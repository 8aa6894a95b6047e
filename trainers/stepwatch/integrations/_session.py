"""What the callbacks share: opening and ending their run, hearing requests, and never raising."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, ParamSpec

from stepwatch.client.control import Together
from stepwatch.client.notices import Notices
from stepwatch.client.relaunch import LIMIT_VARIABLE, recovery
from stepwatch.client.run import Run
from stepwatch.client.start import init

_LOOK_SECONDS = 0.5  # between looks for a request that only another rank has heard

_Arguments = ParamSpec("_Arguments")
_notices = Notices()


def contained(hook: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """Frameworks let a callback's errors end the training. Ours become a warning."""

    @functools.wraps(hook)
    def contained_hook(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
        try:
            hook(*args, **kwargs)
        except Exception as error:
            _notices.failed(hook.__qualname__, error)

    return contained_hook


def requested_name(name: str) -> str:
    """For a checkpoint that a callback saves itself. A recovery passes the same steps again."""
    return f"recovery-{number}-{name}" if (number := recovery().number) else name


class Requests(NamedTuple):
    stop: bool = False
    checkpoint: bool = False


class CallbackRun:
    """A callback's run: the user's own, which it leaves open, or one for each time that training starts."""

    def __init__(self, run: Run | None, options: dict[str, Any]) -> None:
        inspect.signature(init).bind(**options)  # a misspelt option fails here, not hours later
        if run is not None and not isinstance(run, Run):
            raise TypeError(f"run must come from stepwatch.init(); did you mean project={run!r}?")
        if run is not None and options:
            raise TypeError("give either a run or options for stepwatch.init(), not both")
        self.run = run
        self._owns_run = run is None
        self._options = options
        self._is_open = run is not None
        self._stage: Literal["new", "training", "trained"] = "new"
        self._together: Together | None = None
        self._has_stopped = False  # as all ranks agree

    def begin(
        self,
        *,
        resumes: str | None = None,
        name: str | None = None,
        total_steps: int | None = None,
        ranks: int = 1,
    ) -> Run:
        """Start an attempt by `ranks` processes. `resumes` is the run id that a checkpoint remembers."""
        run = self._run_to_train(resumes, name, total_steps)
        self._together = Together(run._control, "callback", ranks, _LOOK_SECONDS)
        return run

    def _run_to_train(self, resumes: str | None, name: str | None, total_steps: int | None) -> Run:
        if self.run is not None and not self._owns_run:
            if total_steps:
                self.run._update(total_steps=total_steps)
            return self.run
        if self.run is not None and self._stage != "trained":
            resumes = resumes or self.run.id  # it holds only an evaluation, or training that broke off unseen
        self.end()
        self._stage = "training"
        found: dict[str, Any] = {"id": resumes, "name": name, "total_steps": total_steps}
        self.run = init(**found | {key: value for key, value in self._options.items() if value is not None})
        self._is_open = True
        return self.run

    def describe(self, config: Mapping[str, object]) -> None:
        """Record the framework's settings. Those that the user gave take precedence."""
        if self.run is not None and self.run.rank == 0:
            self.run._suggest_config(config)

    def reopen(self) -> Run:
        """The run for an evaluation, which may come after training or without any."""
        if self.run is None:
            self.run = init(**{"attach": bool(self._options.get("id")), **self._options})
        elif not self._is_open:
            url, token = self._options.get("url"), self._options.get("token")
            self.run = init(id=self.run.id, attach=True, url=url, token=token)
        self._is_open = True
        return self.run

    def end(self, error: BaseException | None = None) -> None:
        if self._stage == "training":
            self._stage = "trained"
        if self.run is not None and self._owns_run and self._is_open:
            self._is_open = False
            self.run.__exit__(None if error is None else type(error), error, None)

    def poll(self) -> Requests:
        """What is asked of the trainer. Ranks that call this after every step get the same answer.

        For a roll-back it exits: the rest of the script would save, and perhaps publish, broken weights.
        """
        if self._together is None:
            return Requests()
        requests = Requests(self._together.stop(), self._together.checkpoint())
        self._has_stopped = requests.stop
        if self.is_broken and LIMIT_VARIABLE in os.environ:
            raise SystemExit(1)
        return requests

    @property
    def is_broken(self) -> bool:
        """Whether a rule has stopped the training, so that a save could only rotate out a good checkpoint."""
        return self._has_stopped and self.run is not None and self.run.stopped_by_rule
