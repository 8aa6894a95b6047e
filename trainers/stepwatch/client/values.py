"""Turning what a trainer logs into names and float64s, at the moment of the call."""

import math
import numbers
import operator
import struct
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from stepwatch import limits
from stepwatch.client.histogram import Histogram
from stepwatch.client.in_flight import InFlight
from stepwatch.client.notices import Notices
from stepwatch.client.pieces import Names
from stepwatch.client.text import clean_name

if TYPE_CHECKING:
    from stepwatch.client.cuda import Slot

_MAX_CACHED_NAMES = 200_000  # over all layouts, for a trainer that logs a new mix of keys at every step


class Packer:
    """Packs one run's rows, and keeps its metric names within the server's limits."""

    def __init__(self, notices: Notices, on_histogram: Callable[[str, int, Histogram], None]) -> None:
        self._notices = notices
        self._on_histogram = on_histogram
        self._plain_types: set[type] = {float, int, bool}  # NumPy's scalars join on first sight
        self._layouts: dict[tuple[Any, ...], tuple[Names, Callable[..., bytes]]] = {}
        self._cached_names = 0
        self._known_names: set[str] = set()

    def pack(self, metrics: Mapping[Any, Any], step: int) -> tuple[Names, bytes | InFlight]:
        layout = self._layouts.get(tuple(metrics))
        values = metrics.values()
        if layout is not None and self._plain_types.issuperset(map(type, values)):
            try:
                return layout[0], layout[1](*values)
            except (struct.error, OverflowError):
                pass  # an int beyond float64
        return self._pack_anything(metrics, step)

    def _pack_anything(self, metrics: Mapping[Any, Any], step: int) -> tuple[Names, bytes | InFlight]:
        on_host: dict[str, float] = {}
        on_gpu: dict[str, Any] = {}
        self._gather(metrics, "", step, on_host, on_gpu, depth=0)
        gpu_names: list[str] = []
        slots: list[Slot] = []
        if on_gpu:
            from stepwatch.client import cuda

            with self._notices.contain("logging CUDA tensors"):
                gpu_names, slots = cuda.snapshot(on_gpu)
            for name in on_host.keys() & gpu_names:
                del on_host[name]
        packed = struct.pack(f"{len(on_host)}d", *on_host.values())
        return self._intern((*on_host, *gpu_names)), InFlight(packed, slots) if slots else packed

    def _intern(self, names: Names) -> Names:
        if (layout := self._layouts.get(names)) is None:
            if self._cached_names > _MAX_CACHED_NAMES:
                self._layouts.clear()
                self._cached_names = 0
            self._cached_names += len(names)
            layout = self._layouts[names] = (names, struct.Struct(f"{len(names)}d").pack)
        return layout[0]

    def _gather(
        self,
        metrics: Mapping[Any, Any],
        prefix: str,
        step: int,
        on_host: dict[str, float],
        on_gpu: dict[str, Any],
        depth: int,
    ) -> None:
        tensor_type = getattr(sys.modules.get("torch"), "Tensor", ())
        for key, value in list(metrics.items()):
            name = key if type(key) is str and not prefix else f"{prefix}{key}"
            try:
                if type(value) in self._plain_types:
                    number = _float_of(value)
                elif isinstance(value, tensor_type):
                    number = scalar_of_tensor(value, tensor_type)
                elif isinstance(value, Mapping) and depth < limits.MAX_NESTING:
                    self._gather(value, f"{name}/", step, on_host, on_gpu, depth + 1)
                    continue
                elif isinstance(value, Histogram):
                    self._on_histogram(name, step, value)
                    continue
                elif value is None:
                    continue
                else:
                    number = self._number_of(value)
            except Exception as error:
                self._notices.once("value", f"{name[:80]!r} is not logged: {error}", name)
                continue
            if name in self._known_names or (name := self._admit(name)):
                (on_host if type(number) is float else on_gpu)[name] = number

    def _number_of(self, value: Any) -> float:
        if type(value).__module__ == "numpy" and isinstance(value, numbers.Real):
            self._plain_types.add(type(value))
        elif hasattr(value, "shape"):
            if math.prod(value.shape) != 1:
                raise TypeError(
                    f"it has shape {tuple(value.shape)}; log a single number or a Histogram of it"
                )
            value = value.item()
        if not hasattr(value, "__float__") or isinstance(value, complex):
            raise TypeError(f"it is a {type(value).__name__}, not a number")
        return _float_of(value)

    def _admit(self, name: str) -> str:
        """The name under which a metric is stored, or "" if it cannot be."""
        cleaned = clean_name(name)
        if not cleaned:
            self._notices.once("name", "a metric with an empty name is not logged")
        elif cleaned not in self._known_names and len(self._known_names) >= limits.MAX_METRICS_PER_RUN:
            message = f"a run holds at most {limits.MAX_METRICS_PER_RUN:,} metrics; new ones are not logged"
            self._notices.once("metric-limit", message)
            return ""
        else:
            self._known_names.add(cleaned)
            if cleaned != name:
                self._notices.once("name", f"a name was too long or not text; it is now {cleaned!r}", cleaned)
        return cleaned


def _float_of(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def scalar_of_tensor(tensor: Any, plain_type: Any) -> Any:
    """A float, or a CUDA tensor with no dimensions: reading that would wait for the GPU."""
    if type(tensor) is not plain_type and hasattr(tensor, "placements"):
        if not all(placement.is_replicate() for placement in tensor.placements):
            raise TypeError("it is sharded over ranks; log its full_tensor()")
        tensor = tensor.to_local()
    if tensor.ndim:
        if tensor.numel() != 1:
            raise TypeError(f"it has shape {tuple(tensor.shape)}; log a single number or a Histogram of it")
        tensor = tensor.reshape(())
    return tensor if tensor.is_cuda else float(tensor.item())


def step_of(step: Any) -> int:
    """A step as an int64, rounded down. Raises TypeError or ValueError with the reason."""
    if getattr(step, "is_cuda", False):
        raise TypeError("reading a CUDA tensor would wait for the GPU")
    number = step.item() if getattr(step, "shape", None) == () else step
    is_fraction = isinstance(number, float) and math.isfinite(number)
    whole = math.floor(number) if is_fraction else operator.index(number)
    if not -(2**63) <= whole < 2**63:
        raise ValueError("it does not fit 64 bits")
    return whole
