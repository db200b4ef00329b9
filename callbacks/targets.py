"""Target networks."""

import lightning as L
from torch import Tensor, nn

from lit_rl.backend.lightning_internals import callbacks_of
from lit_rl.backend.torch_internals import copy_each_, lerp_each_
from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.types.protocols import Learns, as_agent


class _Following(L.Callback):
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
        agent = pl_module if isinstance(pl_module, Learns) else None
        schedule = agent.target_schedule() if agent and self.tau is None and self.every_updates is None else None
        self._tau, self._period = schedule or (self.tau or 1.0, self.every_updates or 1)
        self._has_learner = agent is not None
        if agent is not None:
            agent.after_each_update(lambda update: self._follow(update.number))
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

    def on_train_batch_end(self, trainer: L.Trainer, *_: object) -> None:
        if not self._has_learner:  # any other LightningModule
            self._follow(trainer.global_step)

    def _follow(self, update: int) -> None:
        if update % self._period:
            return
        if self._tau == 1 and self._blended[0]:
            copy_each_(*self._blended)
        elif self._blended[0]:
            lerp_each_(*self._blended, self._tau)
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

    def pairs(self, trainer: L.Trainer, pl_module: L.LightningModule) -> list[tuple[nn.Module, nn.Module]]:
        if self.online is None or self.target is None:
            return super().pairs(trainer, pl_module)
        try:
            return [(pl_module.get_submodule(self.online), pl_module.get_submodule(self.target))]
        except AttributeError as error:
            raise ConfigError(f"TargetUpdate: {error}.") from error
