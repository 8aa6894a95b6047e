"""Sampling the node's GPUs through NVML, in the background."""

import contextlib
import os
import struct
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from stepwatch.client.pieces import PackedRow

SAMPLE_SECONDS = 5.0

_AVERAGED = ("utilization", "power")  # the others report their peak since the last row


class GpuSampler:
    """Does nothing on a machine without an NVIDIA driver."""

    def __init__(self, local_rank: int) -> None:
        self._local_rank = local_rank
        self._samples: deque[dict[str, float]] = deque(maxlen=720)
        self._last_step: int | None = None
        self._stopped = threading.Event()
        # Imported here and not on the thread: a fork in mid-import would leave the child a held lock.
        with contextlib.suppress(ImportError):
            import pynvml

            threading.Thread(target=self._work, args=(pynvml,), name="stepwatch-gpu", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def row_beside(self, logged: PackedRow) -> PackedRow | None:
        """A summary of the samples since the last one, if the trainer has moved on to a new step.

        Samples only ever ride along with the trainer's own rows, so they cannot make a stuck run look alive.
        """
        _, step, when, _ = logged
        if not self._samples or (self._last_step is not None and step <= self._last_step):
            return None
        self._last_step = step
        series: dict[str, list[float]] = {}
        for _ in range(len(self._samples)):
            for name, value in self._samples.popleft().items():
                series.setdefault(name, []).append(value)
        summary = [
            sum(values) / len(values) if name.endswith(_AVERAGED) else max(values)
            for name, values in series.items()
        ]
        return tuple(series), step, when, struct.pack(f"{len(summary)}d", *summary)

    def _work(self, pynvml: Any) -> None:
        try:
            pynvml.nvmlInit()
            handles = _visible_gpus(pynvml)
        except Exception:
            return
        # One rank per node reports, unless each rank sees only its own GPU.
        if handles and (self._local_rank == 0 or len(handles) == 1):
            while not self._stopped.is_set():
                if sample := _sample(pynvml, handles):
                    self._samples.append(sample)
                self._stopped.wait(SAMPLE_SECONDS)
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def _visible_gpus(nvml: Any) -> dict[int, Any]:
    """Handles by the index that nvidia-smi shows."""
    handles = {index: nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return handles
    chosen = [part.strip() for part in visible.split(",")]
    uuids = tuple(part for part in chosen if part.startswith("GPU-"))  # CUDA accepts a UUID's prefix
    return {
        index: handle
        for index, handle in handles.items()
        if str(index) in chosen or (uuids and nvml.nvmlDeviceGetUUID(handle).startswith(uuids))
    }


def _sample(nvml: Any, handles: dict[int, Any]) -> dict[str, float]:
    readers: dict[str, Callable[[Any], float]] = {
        "utilization": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
        "memory_used": lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).used / 2**30,
        "temperature": lambda gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
        "power": lambda gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
        "errors": lambda gpu: nvml.nvmlDeviceGetTotalEccErrors(
            gpu, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
        ),
    }
    sample = {}
    for index, handle in handles.items():
        for quantity, read in readers.items():
            with contextlib.suppress(nvml.NVMLError):  # not every card reports everything
                sample[f"gpu/{index}/{quantity}"] = float(read(handle))
    return sample
