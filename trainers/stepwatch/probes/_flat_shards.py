"""FSDP1's shards. They are plain tensors, and only the wrapper knows how they are shared out."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn

from stepwatch.probes._gradients import norm_of


def look_sharded(parameters: Sequence[Tensor]) -> bool:
    """A shard is one-dimensional: part of a flat parameter, or with `use_orig_params` of an original one."""
    if not (dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1):
        return False
    managed = [parameter for parameter in parameters if getattr(parameter, "_fsdp_flattened", False)]
    return all(parameter.dim() == 1 for parameter in managed) and any(
        parameter.shape != getattr(parameter, "_unpadded_unsharded_size", None) for parameter in managed
    )


class FlatShards:
    def __init__(self, model: nn.Module) -> None:
        from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy  # slow to import

        self._wrappers = [
            wrapper
            for wrapper in FullyShardedDataParallel.fsdp_modules(model)
            if wrapper.sharding_strategy is not ShardingStrategy.NO_SHARD
        ]
        self._sharded = {
            id(parameter)
            for wrapper in self._wrappers
            for flat in wrapper.params
            for parameter in (flat, *(flat._params or ()))
        }

    def __bool__(self) -> bool:
        return bool(self._wrappers)

    def gradient_norm(self, parameters: Sequence[Tensor]) -> Tensor:
        """The whole model's. A collective over the ranks that share one copy of it."""
        root = self._wrappers[0]
        device = root.compute_device or parameters[0].device
        shards = [parameter for parameter in parameters if id(parameter) in self._sharded]
        whole = [parameter for parameter in parameters if id(parameter) not in self._sharded]
        squares = norm_of(shards, device).float().square()
        dist.all_reduce(squares, group=root.process_group)
        return torch.hypot(squares.sqrt(), norm_of(whole, device).float())
