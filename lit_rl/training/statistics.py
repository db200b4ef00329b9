"""The numbers that updates report, kept as tensors until a row is logged."""

from collections.abc import Callable, Collection, Iterable, Mapping

import torch
from torch import Tensor

from lit_rl.backend.distributed import gather
from lit_rl.errors import DivergenceError
from lit_rl.metrics.summaries import Pending, RunningSummaries
from lit_rl.networks.units import RewardScaler
from lit_rl.types.clock import Clock

MAX_WAITING_UPDATES = 500
MAX_LOOSE_UPDATES = 16  # each small tensor that is kept splits the CPU's heap, which then grows with every update
MAX_PACKED_NUMBERS = 2**26  # 256 MB of a device's memory


class Statistics:
    """Gathers what updates report. It reads many at once, as reading makes the host wait for the device."""

    def __init__(
        self, clock: Clock, return_names: Collection[str], scalers: Callable[[], Mapping[str, RewardScaler]]
    ) -> None:
        """The statistics `return_names` are returns of scaled rewards. They are logged unscaled, with their range.

        `scalers` gives that of each set of networks, by the prefix of its statistics.
        """
        self._clock = clock
        self._return_names = return_names
        self._scalers = scalers
        self._waiting: list[dict[str, Tensor]] = []
        self._packed: list[dict[str, Tensor]] = []  # of several updates each
        self._diverged: list[int] = []  # updates with a loss that is not finite
        self._unchecked = 0  # updates
        self._summaries = RunningSummaries()

    def add(self, values: dict[str, Tensor]) -> None:
        self._waiting.append(values)
        self._unchecked += 1
        if self._unchecked % MAX_WAITING_UPDATES == 0 and values["loss"].is_cpu:
            self._count()
        elif len(self._waiting) >= MAX_LOOSE_UPDATES:
            self._pack()

    def take(self) -> dict[str, float]:
        """Means, and some ranges, since the last call. All ranks must call this."""
        self._count()
        summaries = self._summaries.take()
        if not summaries:
            return {}
        metrics = {}
        factors: dict[str, float] = {}
        for prefix, scaler in self._scalers().items():
            factor = float(scaler.factor)
            factors.update({prefix + name: factor for name in self._return_names})
            if scaler.follows:
                metrics[f"train/{prefix}reward_scale"] = factor
        for name, summary in summaries.items():
            if name in factors:
                for suffix, value in (("mean", summary.mean), ("min", summary.low), ("max", summary.high)):
                    metrics[f"train/{name}_{suffix}"] = value / factors[name]
            else:
                metrics[f"train/{name}"] = summary.mean
        return metrics

    def pending(self) -> Pending:
        """What has been gathered since the last row, for a checkpoint. All ranks must call this."""
        self._count()
        return self._summaries.pending()

    def resume(self, pending: Pending | None, rank: int) -> None:
        self._summaries = RunningSummaries.resumed(pending, rank)

    def _count(self) -> None:
        """Read all that waits, and raise if a loss has diverged on any rank. All ranks must call this."""
        if not self._unchecked:
            return
        self._read()
        on_any_rank = [update for found in gather(self._diverged[:1]) for update in found]
        self._diverged = []
        self._unchecked = 0
        if on_any_rank:
            raise DivergenceError(
                f"The loss became NaN or infinite at update {min(on_any_rank)}. "
                "The last checkpoint is from before that. Try a lower lr, or max_grad_norm."
            )

    def _pack(self) -> None:
        part = _by_name(self._waiting)
        self._packed.append(part)
        self._waiting = []
        if len(self._packed) * sum(map(Tensor.numel, part.values())) > MAX_PACKED_NUMBERS:
            self._read()

    def _read(self) -> None:
        rows = self._packed + self._waiting
        self._packed = []
        self._waiting = []
        if not rows:
            return
        values = {name: tensor.cpu().double() for name, tensor in _by_name(rows).items()}
        first = self._clock.updates - len(values["loss"]) + 1
        not_finite = (~values["loss"].isfinite()).nonzero()
        if len(not_finite):
            self._diverged.append(first + int(not_finite[0]))
        else:
            self._summaries.update({name: tensor.numpy() for name, tensor in values.items()})


def check_finite(weights: Iterable[Tensor], update: int) -> None:
    if not torch.stack([weight.detach().sum() for weight in weights]).isfinite().all():
        raise DivergenceError(
            f"The weights are NaN or infinite after update {update}, so they are not saved. "
            "The last checkpoint is from before that. Try a lower lr, or max_grad_norm."
        )


@torch.no_grad()
def _by_name(rows: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: _joined([row[name] for row in rows if name in row]) for name in names}


def _joined(tensors: list[Tensor]) -> Tensor:
    if len({tensor.shape for tensor in tensors}) == 1:
        return torch.stack(tensors).flatten()
    return torch.cat([tensor.flatten() for tensor in tensors])
