"""Target networks."""

import lightning as L
from lit_rl.callbacks.base import RunCallback
from torch import Tensor, nn

from lit_rl.backend.lightning_internals import callbacks_of
from lit_rl.backend.torch_internals import copy_each_, lerp_each_
from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.types.protocols import Learns, as_agent


class _Following(RunCallback):
    """Moves target networks after each update of an agent, or after each batch of any other module."""

    tau: float | None = None
    every_updates: int | None = None

    def pairs(self, trainer: L.Trainer, pl_module: L.LightningModule) -> list[tuple[nn.Module, nn.Module]]:
        """The agent's own networks, except those that a callback names."""
        named = [callback for callback in callbacks_of(trainer, TargetUpdate) if callback.target is not None]
        taken = [target for callback in named for _, target in callback.pairs(trainer, pl_module)]
        return [
            (online, target)
            for online, target in as_agent(pl_module, self).all_networks().target_pairs()
            if target not in taken
        ]

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._tau = self.tau or 1.0
        self._period = self.every_updates or 1
        if isinstance(pl_module, Learns):
            schedule = pl_module.target_schedule()
            if schedule is not None and self.tau is None and self.every_updates is None:
                self._tau, self._period = schedule
            pl_module.after_each_update(lambda update: self._follow(update.number), changes_agent=False)
        self._has_learner = isinstance(pl_module, Learns)
        self._target_weights: list[Tensor] = []
        self._online_weights: list[Tensor] = []
        self._buffers: list[tuple[Tensor, Tensor]] = []  # each target's with the online network's
        for online, target in self.pairs(trainer, pl_module):
            self._add_pair(online, target)

    def on_train_batch_end(self, trainer: L.Trainer, *_: object) -> None:
        if not self._has_learner:  # any other LightningModule
            self._follow(trainer.global_step)

    def _add_pair(self, online: nn.Module, target: nn.Module) -> None:
        sources = online.state_dict(keep_vars=True).values()
        followers = target.state_dict(keep_vars=True).values()
        if [tensor.shape for tensor in sources] != [tensor.shape for tensor in followers]:
            raise ConfigError("TargetUpdate: the online and the target network differ in their layers.")
        # A tied weight is listed once for each use, and must move only once.
        for follower, source in dict(zip(followers, sources, strict=True)).items():
            if isinstance(source, nn.Parameter):
                self._target_weights.append(follower.detach())
                self._online_weights.append(source.detach())
            else:
                self._buffers.append((follower, source))

    def _follow(self, update: int) -> None:
        if update % self._period:
            return
        if self._target_weights and self._tau == 1:
            copy_each_(self._target_weights, self._online_weights)
        elif self._target_weights:
            lerp_each_(self._target_weights, self._online_weights, self._tau)
        for follower, source in self._buffers:
            follower.copy_(source)


class DefaultTargetUpdate(_Following):
    """The one that an agent supplies. As a `TargetUpdate` it would make Lightning drop the user's own."""


class TargetUpdate(_Following):
    """Moves target networks towards their online networks: `target ← (1 − tau) · target + tau · online`.

    Parameters are blended in place. Buffers that are part of the `state_dict`, such as batch-norm statistics,
    are copied at each target update.
    """

    has_known_effects = True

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
        self.online = online
        self.target = target

    def pairs(self, trainer: L.Trainer, pl_module: L.LightningModule) -> list[tuple[nn.Module, nn.Module]]:
        if self.online is None or self.target is None:
            return super().pairs(trainer, pl_module)
        try:
            return [(pl_module.get_submodule(self.online), pl_module.get_submodule(self.target))]
        except AttributeError as error:
            raise ConfigError(f"TargetUpdate: {error}.") from error
