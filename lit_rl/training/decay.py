"""The learning rate's default schedule."""

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lit_rl.errors import check_number
from lit_rl.policies.exploration import linear


class LinearDecay(LRScheduler):
    """Lowers the learning rate in a straight line over the run, however long that is.

    Args:
        optimizer: Whose rates it lowers.
        end_share: The rate at the run's end, as a share of `lr`.
    """

    def __init__(self, optimizer: Optimizer, end_share: float = 0.02) -> None:
        self.end_share = check_number("lr_scheduler.end_share", end_share, "(0, 1]")
        self.share = 1.0
        super().__init__(optimizer)

    def follow(self, progress: float) -> None:
        """Set the rates for a run's `progress`. They are multiplied, so a change by a callback lasts."""
        share = linear(1.0, self.end_share, progress)
        for group in self.optimizer.param_groups:
            group["lr"] *= share / self.share
        self.share = share

    def step(self, epoch: int | None = None) -> None:
        """Do nothing, as it counts no updates."""

    def get_last_lr(self) -> list[float | Tensor]:
        return [group["lr"] for group in self.optimizer.param_groups]
