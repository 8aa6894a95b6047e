"""An optimiser step that does not write NaN into the weights."""

import math

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler, OptState

from stepwatch.probes._flat_shards import FlatShards, look_sharded
from stepwatch.probes._gradients import by_kind, norm_of
from stepwatch.probes._tensors import Metrics


class Guard:
    """Takes the optimiser's step, unless a gradient on any rank is not finite.

    `step()` stands in for unscaling, clipping, `optimizer.step()` and the scaler's `step` and `update`.
    In a distributed job every rank of `group` (by default, all) must call it. Under FSDP1, give
    the wrapped `model`, so that the norm is the whole model's and not a shard's.

    Fused Adam and AdamW skip on the device. For any other optimiser, the host waits for the verdict.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        *,
        scaler: GradScaler | None = None,
        max_norm: float | None = None,
        group: "dist.ProcessGroup | None" = None,
        model: nn.Module | None = None,
    ) -> None:
        if max_norm is not None and not 0 < max_norm < math.inf:
            raise ValueError(f"max_norm must be a finite number above 0, or None, not {max_norm}")
        self._optimizer = optimizer
        self._scaler = scaler if scaler is not None and scaler.is_enabled() else None
        self._max_norm = max_norm
        self._group = group
        self._shards = None if model is None else FlatShards(model)
        if max_norm is not None and not self._shards and look_sharded(self._parameters()):
            raise ValueError(
                "under FSDP1, max_norm needs the whole model's norm: pass model=the_wrapped_model"
            )
        self._skipped_total = torch.zeros((), dtype=torch.int64, device=self._parameters()[0].device)

    def step(self, *, update_scaler: bool = True) -> Metrics:
        """Update or skip, and report the gradient norm from before clipping, and the decision.

        Where optimisers share a scaler, pass `update_scaler=False` to all their guards but the last.
        """
        self._unscale()
        parameters = self._parameters()
        norm = (
            self._shards.gradient_norm(parameters)
            if self._shards
            else norm_of(parameters, parameters[0].device)
        )
        skip = self._on_any_rank(~norm.isfinite())
        if self._max_norm is not None:
            # A skipped step leaves the gradients as they are, so that the faulty ones can still be found.
            _scale_gradients(parameters, (self._max_norm / (norm + 1e-6)).clamp(max=1).where(skip == 0, 1))

        self._skipped_total = self._skipped_total.to(skip.device).add_(skip.long())
        metrics = {
            "grad_norm": norm,
            "guard/skipped": skip,
            "guard/skipped_total": self._skipped_total.clone(),
        }
        self._step_unless(skip)
        if self._scaler:
            metrics["loss_scale"] = self._scaler.scale(torch.ones_like(skip))
            # The scaler has seen only this rank's gradients. Given the shared verdict, every rank's
            # scaler backs off together. torch has no public way to tell it.
            self._scaler._per_optimizer_states[id(self._optimizer)]["found_inf_per_device"] = {
                skip.device: skip.clone()
            }
            if update_scaler:
                self._scaler.update()
        return metrics

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self._optimizer.param_groups for parameter in group["params"]]

    def _unscale(self) -> None:
        """Unless the caller has, in order to probe the true gradients."""
        if (
            self._scaler
            and self._scaler._per_optimizer_states[id(self._optimizer)]["stage"] is OptState.READY
        ):
            self._scaler.unscale_(self._optimizer)

    def _on_any_rank(self, condition: Tensor) -> Tensor:
        flag = condition.float()
        if dist.is_available() and dist.is_initialized():
            dist.all_reduce(flag, dist.ReduceOp.MAX, group=self._group)
        return flag

    def _step_unless(self, skip: Tensor) -> None:
        optimizer = self._optimizer
        if not (
            isinstance(optimizer, _SKIP_ON_DEVICE) and all(g.get("fused") for g in optimizer.param_groups)
        ):
            if not skip.item():
                optimizer.step()
            return
        # The attribute through which a loss scaler tells a fused kernel to leave everything as it is.
        vars(optimizer)["found_inf"] = skip
        try:
            optimizer.step()
        finally:
            del vars(optimizer)["found_inf"]


def _scale_gradients(parameters: list[Tensor], factor: Tensor) -> None:
    for kind in by_kind(parameter.grad for parameter in parameters if parameter.grad is not None):
        grads = list(kind.values())
        # CUDA fuses this only if the factor has the gradients' dtype.
        torch._foreach_mul_(grads, factor.to(grads[0].device, grads[0].dtype))


# Fused SGD is left out: if its very first step is skipped, its momentum stays uninitialised memory.
_SKIP_ON_DEVICE = (torch.optim.Adam, torch.optim.AdamW)
