"""Statistics that are gathered on every rank and read together."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_rl.core.distributed import gather

_EMPTY = (0.0, 0.0, 0.0, math.inf, -math.inf)  # count, sum, sum of squares, lowest, highest


class Summary(NamedTuple):
    size: int
    mean: float
    std: float
    low: float
    high: float


class RunningSummaries(Metric):
    """Summaries of several named quantities. It lives on the CPU, whatever the back end."""

    moments: Tensor

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__(dist_sync_fn=_gather, compute_with_cache=False)
        self.names = list(names)
        empty = torch.tensor([_EMPTY] * len(self.names), dtype=torch.float64)
        self.add_state("moments", empty, dist_reduce_fx=_merge)

    def update(self, values: dict[str, Any]) -> None:
        rows = []
        for name in self.names:
            x = torch.as_tensor(values.get(name, ()), dtype=torch.float64, device="cpu").numpy()
            rows.append((x.size, x.sum(), (x * x).sum(), x.min(), x.max()) if x.size else _EMPTY)
        self.moments = _merge(torch.stack([self.moments, torch.tensor(rows, dtype=torch.float64)]))

    def compute(self) -> Tensor:
        return self.moments

    def take(self) -> dict[str, Summary]:
        """Summarise, over all ranks, each quantity that was seen, and start anew. All ranks must call this."""
        self.update({})  # a rank with nothing to add still takes part
        summaries = {}
        for name, (count, total, squares, low, high) in zip(
            self.names, self.compute().view(-1, len(_EMPTY)).tolist(), strict=True
        ):
            if count:
                mean = total / count
                summaries[name] = Summary(int(count), mean, max(squares / count - mean**2, 0) ** 0.5, low, high)
        self.reset()
        return summaries

    def pending(self) -> dict[str, Any]:
        """What all ranks hold, for a checkpoint. All ranks must call this."""
        return {"names": self.names, "moments": _merge(torch.stack(gather(self.moments)))}

    @classmethod
    def resumed(cls, pending: dict[str, Any], rank: int) -> "RunningSummaries":
        running = cls(pending["names"])
        if rank == 0:
            running.moments = pending["moments"].cpu()
        return running


def _gather(moments: Tensor, group: Any = None) -> list[Tensor]:
    return gather(moments)


def _merge(stacked: Tensor) -> Tensor:
    return torch.cat([stacked[..., :3].sum(0), stacked[..., 3:4].amin(0), stacked[..., 4:].amax(0)], -1)
