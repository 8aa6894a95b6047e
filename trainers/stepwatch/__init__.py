"""Stepwatch's trainer side.

run = stepwatch.init(project="grpo", config={"beta": 0.04})
run.log({"kl": kl, "grad_norm": grad_norm}, step=step)
run.finish()
"""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` would take longer than all the rest

__all__ = ["Histogram", "Reader", "Recovery", "Request", "Run", "ServerError", "init", "recovery"]

_MODULE_OF = {
    "Histogram": "histogram",
    "Reader": "reader",
    "Recovery": "relaunch",
    "Request": "control",
    "Run": "run",
    "ServerError": "transport",
    "init": "start",
    "recovery": "relaunch",
}

if TYPE_CHECKING:
    from stepwatch.client.control import Request
    from stepwatch.client.histogram import Histogram
    from stepwatch.client.reader import Reader
    from stepwatch.client.relaunch import Recovery, recovery
    from stepwatch.client.run import Run
    from stepwatch.client.start import init
    from stepwatch.client.transport import ServerError
else:
    # Loaded on first use, so that a process which imports Stepwatch and never logs pays nothing.
    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'stepwatch' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"stepwatch.client.{_MODULE_OF[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})
