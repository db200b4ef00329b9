"""The numbers that updates report, kept as tensors until a row is logged."""

from typing import Any

import torch
from torch import Tensor

from lit_rl.core.distributed import gather
from lit_rl.core.errors import DivergenceError
from lit_rl.core.summaries import RunningSummaries

WITH_RANGE = ("q", "target")  # these are returns, and are logged in the environment's units
MAX_WAITING_UPDATES = 500


class Statistics:
    """Reading a tensor makes the host wait for the device, so none is read after each update."""

    def __init__(self, reward_scale: float, first_update: int, pending: dict[str, Any] | None, rank: int) -> None:
        self._reward_scale, self._counted = reward_scale, first_update
        self._waiting: list[dict[str, Tensor]] = []
        self._summaries = None if pending is None else RunningSummaries.resumed(pending, rank)

    def add(self, values: dict[str, Tensor]) -> None:
        self._waiting.append(values)
        if len(self._waiting) >= MAX_WAITING_UPDATES:
            self._count()

    def take(self) -> dict[str, float]:
        """Means, and some ranges, since the last call. All ranks must call this."""
        self._count()
        metrics = {}
        for name, summary in ({} if self._summaries is None else self._summaries.take()).items():
            if name in WITH_RANGE:
                for kind, value in (("mean", summary.mean), ("min", summary.low), ("max", summary.high)):
                    metrics[f"train/{name}_{kind}"] = value / self._reward_scale
            else:
                metrics[f"train/{name}"] = summary.mean
        return metrics

    def pending(self) -> dict[str, Any] | None:
        self._count()
        return None if self._summaries is None else self._summaries.pending()

    def _count(self) -> None:
        if not self._waiting:
            return
        values = {name: torch.stack([row[name] for row in self._waiting]).cpu() for name in self._waiting[0]}
        first, self._counted, self._waiting = self._counted, self._counted + len(self._waiting), []
        bad = (~values["loss"].isfinite()).nonzero().flatten().tolist()
        if on_any_rank := [index for found in gather(bad[:1]) for index in found]:
            raise DivergenceError(
                f"The loss became NaN or infinite at update {first + min(on_any_rank) + 1}. The last checkpoint "
                "is from before that. Try a lower lr, max_grad_norm, or a smaller reward_scale."
            )
        if self._summaries is None or self._summaries.names != list(values):
            self._summaries = RunningSummaries(values)
        self._summaries.update(values)
