"""Target networks."""

from typing import Any

import lightning as L
import torch
from torch import Tensor, nn

from lit_rl.core.errors import ConfigError, check_count, check_number


class _Following(L.Callback):
    tau: float | None = None
    every_updates: int | None = None

    def pairs(self, trainer: Any, pl_module: Any) -> list[tuple[nn.Module, nn.Module]]:
        """The agent's own networks, except those that a callback names."""
        named = [c for c in trainer.callbacks if isinstance(c, TargetUpdate) and c.target is not None]
        taken = [target for callback in named for _, target in callback.pairs(trainer, pl_module)]
        return [(online, target) for online, target in pl_module.target_pairs() if target not in taken]

    def on_train_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        if self.tau is None and self.every_updates is None and hasattr(pl_module, "target_tau"):
            self._tau, self._period = pl_module.target_tau, pl_module.target_every_updates
        else:
            self._tau, self._period = self.tau or 1.0, self.every_updates or 1
        self._blended: tuple[list[Tensor], list[Tensor]] = ([], [])
        self._copied: list[tuple[Tensor, Tensor]] = []
        for online, target in self.pairs(trainer, pl_module):
            sources, targets = (module.state_dict(keep_vars=True) for module in (online, target))
            if [t.shape for t in sources.values()] != [t.shape for t in targets.values()]:
                raise ConfigError("TargetUpdate: the online and the target network differ in their layers.")
            # A tied weight is listed once for each use, and must move only once.
            for follower, source in dict(zip(targets.values(), sources.values(), strict=True)).items():
                if isinstance(source, nn.Parameter):
                    self._blended[0].append(follower.detach())
                    self._blended[1].append(source.detach())
                else:
                    self._copied.append((follower, source))

    def on_train_batch_end(self, trainer: L.Trainer, *_: Any) -> None:
        if self._period > 1 and trainer.global_step % self._period:
            return
        if self._tau == 1 and self._blended[0]:
            torch._foreach_copy_(*self._blended)
        elif self._blended[0]:
            torch._foreach_lerp_(*self._blended, self._tau)
        for follower, source in self._copied:
            follower.copy_(source)


class DefaultTargetUpdate(_Following):
    """What an agent supplies. As a `TargetUpdate` it would make Lightning drop the user's for other modules."""


class TargetUpdate(_Following):
    """Moves target networks towards their online networks: `target ← (1 − tau) · target + tau · online`.

    Parameters are blended in place. Buffers that are part of the `state_dict`, such as batch-norm statistics,
    are copied at each target update.
    """

    def __init__(
        self,
        tau: float | None = None,
        every_updates: int | None = None,
        online: str | None = None,
        target: str | None = None,
    ) -> None:
        """Without arguments it follows the agent's options. If only one is given, the other is 1.

        Args:
            tau: The share of the online weights, in (0, 1]. 1 is a hard copy.
            every_updates: Updates between target updates.
            online: The name of any submodule of the LightningModule. By default the agent's own networks.
            target: The name of the submodule that follows it.
        """
        self.tau = None if tau is None else check_number("tau", tau, "(0, 1]")
        self.every_updates = None if every_updates is None else check_count("every_updates", every_updates)
        if (online is None) != (target is None):
            raise ConfigError("TargetUpdate needs both `online` and `target`, or neither.")
        self.online, self.target = online, target

    def pairs(self, trainer: Any, pl_module: Any) -> list[tuple[nn.Module, nn.Module]]:
        if self.online is None:
            return super().pairs(trainer, pl_module)
        try:
            return [(pl_module.get_submodule(self.online), pl_module.get_submodule(self.target))]
        except AttributeError as error:
            raise ConfigError(f"TargetUpdate: {error}.") from error
