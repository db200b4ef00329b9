"""The one routine that runs an agent's tensor functions: the update, and acting."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.core.batches import Batch, converter, map_fields
from lit_rl.core.contracts import Leaves, PolicyState
from lit_rl.core.distributed import average_
from lit_rl.core.errors import DivergenceError
from lit_rl.learning.statistics import Statistics
from lit_rl.networks.encoders import LeafEncoder

_UNCHANGED = contextlib.nullcontext()


class Loss(NamedTuple):
    """What an agent's `loss` returns."""

    total: Tensor  # a scalar
    errors: Tensor | None = None  # [B], for prioritized replay
    stats: Mapping[str, Tensor] = {}  # of any shape, without gradient; their means are logged


class Updater:
    """Backward, averaging over ranks, clipping, the optimizer's step and the schedule."""

    statistics: Statistics

    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.errors: Tensor | None = None
        self.fast_path: Any = None
        self._probe, self._nested = next(agent.parameters()), agent.spaces.observations.nested
        self._leaves = list(agent.spaces.observations.leaves)
        # A user's encoder may hold dropout or batch normalisation. Ours do not, so they skip the switching.
        self._modal: nn.Module | None = None if isinstance(agent.encoder, LeafEncoder) else agent.encoder

    def start(self, pending_statistics: dict[str, Any] | None) -> None:
        agent = self.agent
        self.statistics = Statistics(agent.reward_scale, agent.global_step, pending_statistics, agent.global_rank)
        self.parameters = [p for group in agent.optimization.optimizer.param_groups for p in group["params"]]
        self._optimizer: Any = agent.optimizers()
        self._distributed = agent.trainer.world_size > 1

    def use_fast_path(self, fast_path: Any) -> None:
        self.fast_path = fast_path
        if obstacle := fast_path.obstacle():
            self.fall_back(obstacle)

    def stop(self) -> None:
        self.fast_path = None

    def update(self, batch: Batch) -> None:
        outputs = None if self.fast_path is None else self.fast_path.update(batch)
        if outputs is None:
            outputs = self.compute(batch, self._step_eagerly)
        self.errors = outputs.pop("errors", None)
        self.statistics.add(outputs)
        self.agent.optimization.step_schedule()

    def compute(self, batch: Batch, step: Callable[[Tensor], None]) -> dict[str, Tensor]:
        """One whole update, where `step` takes the loss to new weights. The fast path compiles this."""
        agent = self.agent
        if agent.inputs.normalizes:
            agent.observe(batch)
        total, errors, stats = agent.loss(batch)
        step(total)
        outputs = {**stats, "loss": total.detach()}
        if errors is not None:
            outputs["errors"] = errors.detach()
        return outputs

    def clip_(self, gradients: list[Tensor], traced: bool = False) -> None:
        if (limit := self.agent.max_grad_norm) is None:
            return
        if traced:  # the compiler fuses these sums, while one by one they cost more than a copy
            squared = torch.stack([gradient.square().sum() for gradient in gradients]).sum()
        else:
            flat = torch.cat([gradient.ravel() for gradient in gradients])
            squared = flat.dot(flat)
        torch._foreach_mul_(gradients, squared.rsqrt().mul_(limit).clamp_max_(1.0))

    def act(
        self, obs: Leaves, mask: np.ndarray | None, state: PolicyState, exploring: bool
    ) -> tuple[np.ndarray, PolicyState]:
        """The agent's `advance`, from arrays to arrays."""
        tensors = self.tensors(obs, mask, state)
        result = self.fast_path.act(*tensors) if exploring and self.fast_path is not None else None
        if result is None:
            with torch.inference_mode(), self.evaluation_mode():
                result = self.agent.advance(*tensors, exploring)
        return _to_array(result[0]), map_fields(_to_array, result[1]) if result[1] else {}

    def evaluation_mode(self) -> contextlib.AbstractContextManager[None]:
        return _UNCHANGED if self._modal is None or not self._modal.training else _evaluating(self._modal)

    def tensors(
        self, obs: Leaves, mask: np.ndarray | None, state: PolicyState
    ) -> tuple[Any, Tensor | None, dict[str, Tensor]]:
        convert = converter(self._probe.device)  # the LightningModule's own property is slow
        packed = {name: convert(obs[name]) for name in self._leaves} if self._nested else convert(obs[""])
        return packed, None if mask is None else convert(mask), map_fields(convert, state) if state else {}

    def check_weights(self) -> None:
        weights = [parameter.detach() for parameter in self.agent.parameters()]
        if not torch.stack([weight.sum() for weight in weights]).isfinite().all():
            raise DivergenceError(
                f"The weights are NaN or infinite after update {self.agent.global_step}, so they are not saved. "
                "The last checkpoint is from before that. Try a lower lr, or max_grad_norm."
            )

    def fall_back(self, reason: str) -> None:
        self.fast_path = None
        if self.agent.global_rank == 0:
            warnings.warn(f"The fast path does not apply: {reason}. Running the default path.", stacklevel=1)

    def _step_eagerly(self, loss: Tensor) -> None:
        for parameter in self.parameters:
            parameter.grad = None
        # Not manual_backward: DDP's own averaging refuses networks that are used twice or not at all.
        loss.backward()
        if self._distributed or self.agent.max_grad_norm is not None:
            gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
            if self._distributed:
                buffers = () if self._modal is None else self._modal.buffers()
                average_([*gradients, *(buffer for buffer in buffers if buffer.is_floating_point())])
            self.clip_(gradients)
        self._optimizer.step()


@contextlib.contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, training in modes.items():
            part.training = training


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=not tensor.is_cpu)


def weighted_mean(losses: Tensor, weight: Tensor | None, members: int = 1) -> Tensor:
    """The batch's loss from `losses [B, ...]`, or `[M, B, ...]` for an ensemble, whose members' losses add."""
    mean = losses.mean() if weight is None else (per_row(losses, members) * weight).mean()
    return mean if members == 1 else mean * members


def per_row(values: Tensor, members: int = 1) -> Tensor:
    """The mean `[B]` of `values [B, ...]`, or `[M, B, ...]` for an ensemble."""
    if members > 1:
        values = values.mean(0)
    return values.reshape(-1) if values.numel() == len(values) else values.flatten(1).mean(1)
