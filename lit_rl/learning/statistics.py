"""The numbers that updates report, kept as tensors until a row is logged."""

from collections.abc import Collection, Iterable

import torch
from torch import Tensor

from lit_rl.core.clock import Clock
from lit_rl.core.distributed import gather
from lit_rl.core.errors import DivergenceError
from lit_rl.core.summaries import Pending, RunningSummaries

MAX_WAITING_UPDATES = 500


class Statistics:
    """Reading a tensor makes the host wait for the device, so none is read after each update."""

    def __init__(self, clock: Clock, return_names: Collection[str], reward_scale: float) -> None:
        """The statistics `return_names` are returns of scaled rewards. They are logged unscaled, with their range."""
        self._clock, self._return_names, self._reward_scale = clock, return_names, reward_scale
        self._waiting: list[dict[str, Tensor]] = []
        self._summaries = RunningSummaries()

    def add(self, values: dict[str, Tensor]) -> None:
        self._waiting.append(values)
        if len(self._waiting) >= MAX_WAITING_UPDATES:
            self._count()

    def take(self) -> dict[str, float]:
        """Means, and some ranges, since the last call. All ranks must call this."""
        self._count()
        metrics = {}
        for name, summary in self._summaries.take().items():
            if name in self._return_names:
                for suffix, value in (("mean", summary.mean), ("min", summary.low), ("max", summary.high)):
                    metrics[f"train/{name}_{suffix}"] = value / self._reward_scale
            else:
                metrics[f"train/{name}"] = summary.mean
        return metrics

    def pending(self) -> Pending:
        """For a checkpoint. All ranks must call this."""
        self._count()
        return self._summaries.pending()

    def resume(self, pending: Pending | None, rank: int) -> None:
        self._summaries = RunningSummaries.resumed(pending, rank)

    @torch.no_grad()
    def _count(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting = self._waiting, []
        names = dict.fromkeys(name for row in waiting for name in row)
        values = {name: _joined([row[name] for row in waiting if name in row]).cpu().double() for name in names}
        bad = (~values["loss"].isfinite()).nonzero().flatten().tolist()
        if on_any_rank := [index for found in gather(bad[:1]) for index in found]:
            update = self._clock.updates - len(waiting) + min(on_any_rank) + 1
            raise DivergenceError(
                f"The loss became NaN or infinite at update {update}. "
                "The last checkpoint is from before that. Try a lower lr, max_grad_norm, or a smaller reward_scale."
            )
        self._summaries.update({name: tensor.numpy() for name, tensor in values.items()})


def check_finite(weights: Iterable[Tensor], update: int) -> None:
    if not torch.stack([weight.detach().sum() for weight in weights]).isfinite().all():
        raise DivergenceError(
            f"The weights are NaN or infinite after update {update}, so they are not saved. "
            "The last checkpoint is from before that. Try a lower lr, or max_grad_norm."
        )


def _joined(tensors: list[Tensor]) -> Tensor:
    if all(tensor.shape == tensors[0].shape for tensor in tensors):
        return torch.stack(tensors).flatten()
    return torch.cat([tensor.flatten() for tensor in tensors])
