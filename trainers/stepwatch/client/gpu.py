"""Sampling the node's GPUs through NVML, in the background."""

import contextlib
import os
import queue
import struct
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from stepwatch.client.notices import say
from stepwatch.client.pieces import Names, PackedRow

SAMPLE_SECONDS = 5.0

_LAST_SAMPLE_SECONDS = 1.0  # a call to a broken GPU may never return
_AVERAGED = ("utilization", "power")  # the others report their peak since the last row


class LastSample(NamedTuple):
    names: Names
    values: bytes
    faults: list[str]  # what has gone wrong with the GPUs since the run began


class _Gpu(NamedTuple):
    card: Any  # None if the driver cannot reach it
    part: Any  # the card again, or this process's MIG slice of it


class GpuSampler:
    """Does nothing on a machine without an NVIDIA driver."""

    def __init__(self, local_rank: int) -> None:
        self._local_rank = local_rank
        self._samples: deque[dict[str, float]] = deque(maxlen=720)
        self._errors_at_start: dict[int, float] = {}
        self._faults: dict[int, str] = {}
        self._last_step: int | None = None
        self._orders: queue.SimpleQueue[threading.Event | None] = queue.SimpleQueue()  # sample now, or stop
        self._has_gpus = False
        # Imported here and not on the thread: a fork in mid-import would leave the child a held lock.
        with contextlib.suppress(ImportError):
            import pynvml

            threading.Thread(target=self._work, args=(pynvml,), name="stepwatch-gpu", daemon=True).start()

    def stop(self) -> None:
        self._orders.put(None)

    def row_beside(self, logged: PackedRow) -> PackedRow | None:
        """A summary of the samples since the last one, if the trainer has moved on to a new step.

        Samples only ever ride along with the trainer's own rows, so they cannot make a stuck run look alive.
        """
        _, step, when, _ = logged
        if not self._samples or (self._last_step is not None and step <= self._last_step):
            return None
        self._last_step = step
        names, values = self._summary()
        return (names, step, when, values) if names else None

    def last_sample(self) -> LastSample:
        """For a run that has failed: the GPUs as they are now, since a fault may be the cause."""
        if self._has_gpus:
            self._orders.put(sampled := threading.Event())
            if not sampled.wait(_LAST_SAMPLE_SECONDS):
                return LastSample(
                    *self._summary(), [*self._faults.values(), "the GPU driver does not answer"]
                )
        return LastSample(*self._summary(), list(self._faults.values()))

    def _summary(self) -> tuple[Names, bytes]:
        series: dict[str, list[float]] = {}
        with contextlib.suppress(IndexError):  # two threads may take turns at the samples
            while True:
                for name, value in self._samples.popleft().items():
                    series.setdefault(name, []).append(value)
        summary = [
            sum(values) / len(values) if name.endswith(_AVERAGED) else max(values)
            for name, values in series.items()
        ]
        return tuple(series), struct.pack(f"{len(summary)}d", *summary)

    def _work(self, nvml: Any) -> None:
        try:
            nvml.nvmlInit()
            gpus = _visible_gpus(nvml)
        except Exception:
            return
        if gpus:
            self._has_gpus = True
            self._follow(nvml, gpus)
            self._has_gpus = False
        with contextlib.suppress(nvml.NVMLError):
            nvml.nvmlShutdown()

    def _follow(self, nvml: Any, gpus: dict[int, _Gpu]) -> None:
        # One rank per node reports, unless each rank sees only its own GPU. Any rank may be the one to fail.
        reports = self._local_rank == 0 or len(gpus) == 1
        if reports and (split := [str(index) for index, gpu in gpus.items() if _is_split(nvml, gpu)]):
            say(
                f"GPU {', '.join(split)} is split with MIG, so it reports no utilization, "
                "and its power and temperature are the whole card's"
            )
        asked: threading.Event | None = None
        while True:
            sample = self._sample(nvml, gpus)
            if reports or asked:
                self._samples.append(sample)
            if asked:
                asked.set()
            try:
                if (asked := self._orders.get(timeout=SAMPLE_SECONDS if reports else None)) is None:
                    return
            except queue.Empty:
                asked = None

    def _sample(self, nvml: Any, gpus: dict[int, _Gpu]) -> dict[str, float]:
        sample = {}
        for index, gpu in gpus.items():
            readings = _read(nvml, gpu)
            errors = readings.get("errors")
            if "lost" in readings:
                self._faults[index] = f"GPU {index} is lost: its driver cannot reach it"
            elif errors is not None and (new := errors - self._errors_at_start.setdefault(index, errors)) > 0:
                self._faults[index] = f"GPU {index} had {new:.0f} uncorrected ECC error{'s' * (new > 1)}"
            sample.update({f"gpu/{index}/{quantity}": value for quantity, value in readings.items()})
        return sample


def _visible_gpus(nvml: Any) -> dict[int, _Gpu]:
    """By the index that nvidia-smi shows."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    chosen = [part.strip() for part in (visible or "").split(",")]
    uuids = tuple(part for part in chosen if part.startswith("GPU-"))  # CUDA accepts a UUID's prefix
    gpus = {}
    for index in range(nvml.nvmlDeviceGetCount()):
        card, is_visible = None, visible is None or str(index) in chosen
        try:
            card = nvml.nvmlDeviceGetHandleByIndex(index)
            is_visible = is_visible or bool(uuids and nvml.nvmlDeviceGetUUID(card).startswith(uuids))
        except nvml.NVMLError as error:
            is_visible = is_visible and error.value != nvml.NVML_ERROR_NO_PERMISSION  # another job's
        if is_visible:
            gpus[index] = _Gpu(card, card)
    for uuid in (part for part in chosen if part.startswith("MIG-")):
        try:
            part = nvml.nvmlDeviceGetHandleByUUID(uuid)
            card = nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(part)
            gpus.setdefault(nvml.nvmlDeviceGetIndex(card), _Gpu(card, part))
        except nvml.NVMLError as error:
            say(f"the MIG device {uuid} cannot be sampled: {error}")
    return gpus


def _is_split(nvml: Any, gpu: _Gpu) -> bool:
    try:
        return gpu.card is not None and nvml.nvmlDeviceGetMigMode(gpu.card)[0] == nvml.NVML_DEVICE_MIG_ENABLE
    except nvml.NVMLError:
        return False


def _read(nvml: Any, gpu: _Gpu) -> dict[str, float]:
    card = gpu.card
    if card is None:
        return {"lost": 1.0}
    readers: dict[str, Callable[[], float]] = {
        "utilization": lambda: nvml.nvmlDeviceGetUtilizationRates(card).gpu,
        "memory_used": lambda: nvml.nvmlDeviceGetMemoryInfo(gpu.part).used / 2**30,
        "temperature": lambda: _temperature(nvml, card),
        "power": lambda: nvml.nvmlDeviceGetPowerUsage(card) / 1000,
        "errors": lambda: nvml.nvmlDeviceGetTotalEccErrors(
            card, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
        ),
    }
    readings = {}
    for quantity, read in readers.items():
        try:
            readings[quantity] = float(read())
        except nvml.NVMLError as error:  # not every card reports everything
            if error.value == nvml.NVML_ERROR_GPU_IS_LOST:
                return readings | {"lost": 1.0}
    return readings


def _temperature(nvml: Any, card: Any) -> Any:
    try:
        return nvml.nvmlDeviceGetTemperatureV(card, nvml.NVML_TEMPERATURE_GPU)
    except (AttributeError, nvml.NVMLError):  # older bindings and drivers have only the deprecated call
        return nvml.nvmlDeviceGetTemperature(card, nvml.NVML_TEMPERATURE_GPU)
