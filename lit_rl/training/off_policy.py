"""What agents that learn from a replay or a data set share: target networks and n-step returns."""

import dataclasses
from typing import Any

from torch import Tensor, nn

from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.networks.encoders import frozen_copy
from lit_rl.networks.images import RandomShift
from lit_rl.networks.memory.base import Memory
from lit_rl.networks.memory.recurrence import Recurrence
from lit_rl.runs.options.recipes import optional_part
from lit_rl.training.agent import Agent
from lit_rl.training.encoding import EncodedSteps, Encoders, encode_sequences
from lit_rl.types.batches import Batch, Observation, Remembered, Trajectory
from lit_rl.types.needs import Needs


class OffPolicyAgent(Agent):
    """An agent that learns from a replay or a data set.

    Each submodule `x` that is named in `followed` gets a frozen copy `target_x`, which a callback updates.
    """

    followed: tuple[str, ...] = ("critic",)
    usual_updates_per_step = 0.25  # of a replay that is not told how many to make
    target_actor: nn.Module
    target_critic: nn.Module
    target_memory: Memory

    def __init__(
        self,
        n_step: int = 1,
        prioritized: bool = False,
        augmentation: RandomShift | None = None,
        target_encoder: bool = True,
        target_tau: float | None = None,
        target_every_updates: int = 1,
        recurrence: Recurrence | None = None,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `Agent`.

        Args:
            n_step: Environment steps in a return.
            prioritized: Ask the DataModule for prioritized replay.
            augmentation: RandomShift, for the images of training batches.
            target_encoder: Whether the target network has its own copy of the encoder.
            target_tau: The share of the online weights in a target update. By default 0.02, or a hard copy
                (1) if `target_every_updates` is above 1.
            target_every_updates: Updates between target updates.
            recurrence: A memory after the encoder. Whatever trains the encoder trains it, on replayed sequences.
        """
        super().__init__(**kwargs)
        self.n_step = check_count("n_step", n_step)
        self.prioritized = prioritized
        self.augmentation = optional_part(augmentation, RandomShift, "augmentation")
        self.target_every_updates = check_count("target_every_updates", target_every_updates)
        if target_tau is None:
            target_tau = 0.02 if self.target_every_updates == 1 else 1.0
        self.target_tau = check_number("target_tau", target_tau, "(0, 1]")
        self.recurrence = optional_part(recurrence, Recurrence, "recurrence")
        self._copies_encoder = target_encoder

    def target_features(self, obs: Observation) -> Tensor:
        """Like `features`, from the target network's encoder, and in evaluation mode."""
        if type(obs) is Remembered:
            return obs["target"]
        encoder = self.encoder if self.target_encoder is None else self.target_encoder
        with self.acting.evaluation_mode:
            features: Tensor = encoder(self.inputs(obs))
        return features

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        names = self._followed()
        if self.target_encoder is not None:
            names.insert(0, "encoder")
        return [(self.get_submodule(name), self.get_submodule(f"target_{name}")) for name in names]

    def target_schedule(self) -> tuple[float, int]:
        return self.target_tau, self.target_every_updates

    def data_needs(self) -> Needs:
        needs = Needs() if self.recurrence is None else self.recurrence.needs()
        return dataclasses.replace(
            needs,
            gamma=self.gamma,
            n_step=self.n_step,
            prioritized=self.prioritized,
            action_sequence=None if self.action_sequence is None else int(self.action_sequence.length),
            updates_per_step=self.usual_updates_per_step,
        )

    def observe(self, batch: Batch) -> None:
        self._observe_replayed(batch)

    def _followed(self) -> list[str]:
        """The names of the modules after the encoder that have a target."""
        if self.recurrence is None:
            return list(self.followed)
        return ["memory", *self.followed]

    def _encoders(self) -> Encoders:
        return Encoders(self.inputs, self.encoder, self.target_encoder, self.acting.evaluation_mode)

    def _encode_sequences(self, batch: Trajectory) -> EncodedSteps:
        return encode_sequences(batch, self._encoders(), self.memory, self.target_memory)

    def _add_targets(self) -> None:
        self.inputs.check_augmentation(self.augmentation)
        copied = self._copies_encoder and self.encoder.state_dict()
        self.target_encoder = frozen_copy(self.encoder, self.reward_scaler) if copied else None
        for name in self._followed():
            online = getattr(self, name, None)
            if not isinstance(online, nn.Module):
                raise ConfigError(f"`followed` names {name}, but make_networks made no module self.{name}.")
            setattr(self, f"target_{name}", frozen_copy(online, self.reward_scaler))
