"""Bringing CUDA scalars to the host without ever waiting for the GPU.

The logging thread queues, on its current stream, a stack of the scalars and a copy of that into a slot
of pinned memory. Stream order makes this a snapshot: a later graph replay or in-place update runs after it.

The recorder's thread must make no CUDA call. While any thread captures a graph in the default mode, even
an event query or the freeing of pinned memory elsewhere can abort the capture. So there are no events:
a slot is filled with a marker beforehand, and has landed when no marker is left. Slots are reused, and
their memory is never freed.
"""

import ctypes
import threading
from collections import defaultdict, deque
from collections.abc import Mapping

import torch

# A NaN with a payload that neither arithmetic nor the widening of a smaller float produces.
_MARKER = 0x7FF5_57E9_3A7C_4D01
_SLAB_VALUES = 1 << 16  # pinning memory is slow, so it is taken in slabs

_free: defaultdict[int, deque["Slot"]] = defaultdict(deque)  # by width
_abandoned: deque["Slot"] = deque()
_slabs: list[torch.Tensor] = []
_slab_used = 0
_carving = threading.RLock()


class Slot:
    """Host memory for a fixed number of float64s."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self._width = len(tensor)
        memory = (ctypes.c_char * (8 * self._width)).from_address(tensor.data_ptr())
        self._words = memoryview(memory).cast("B").cast("Q")
        self._blank = memoryview(_MARKER.to_bytes(8, "little") * self._width).cast("Q")
        self._words[:] = self._blank

    def has_landed(self) -> bool:
        return _MARKER not in self._words

    def release(self) -> bytes:
        """The values of a slot that has landed. The slot is free for the next row."""
        values = self._words.tobytes()
        self._words[:] = self._blank
        _free[self._width].append(self)
        return values

    def abandon(self) -> None:
        """Give up the values. The slot is reused once the GPU has written them."""
        _abandoned.append(self)


def snapshot(scalars: Mapping[str, torch.Tensor]) -> tuple[list[str], list[Slot]]:
    """Start copying tensors of no dimensions. Returns their names in the order of the slots' values."""
    groups: dict[tuple[int, torch.dtype], list[str]] = {}
    for name, scalar in scalars.items():
        groups.setdefault((scalar.get_device(), scalar.dtype), []).append(name)
    if any(device >= 0 for device, _ in groups):
        _refuse_during_capture()

    names: list[str] = []
    slots = []
    with torch.no_grad():
        # One stack per dtype: mixed dtypes cost a kernel per tensor, and promotion rounds large integers.
        for group in groups.values():
            slots.append(_copy(torch.stack([scalars[name] for name in group]).double()))
            names += group
    return names, slots


def snapshot_vector(vector: torch.Tensor) -> Slot:
    """Start copying a short float64 tensor of one dimension."""
    if vector.get_device() >= 0:
        _refuse_during_capture()
    return _copy(vector)


def _refuse_during_capture() -> None:
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError("log() was called during a CUDA graph's capture; call it after each replay")


def _copy(vector: torch.Tensor) -> Slot:
    slot = _acquire(len(vector), pinned=vector.get_device() >= 0)
    slot.tensor.copy_(vector, non_blocking=True)
    return slot


def _acquire(width: int, *, pinned: bool) -> Slot:
    try:
        return _free[width].pop()
    except IndexError:
        return _carve(width, pinned)


def _carve(width: int, pinned: bool) -> Slot:
    global _slab_used
    # A tensor made in inference mode could not be written to outside it.
    with _carving, torch.inference_mode(False):
        while _abandoned and _abandoned[0].has_landed():
            _abandoned.popleft().release()
        if _free[width]:
            return _free[width].pop()
        if not _slabs or _slab_used + width > len(_slabs[-1]):
            size = max(width, _SLAB_VALUES)
            _slabs.append(torch.empty(size, dtype=torch.float64, device="cpu", pin_memory=pinned))
            _slab_used = 0
        _slab_used += width
        return Slot(_slabs[-1][_slab_used - width : _slab_used])
