"""What a subclass of `Agent` defines, and what it calls to do so."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Never, cast

import torch
from torch import Tensor, nn

from lit_rl.errors import ConfigError
from lit_rl.metrics import probe
from lit_rl.networks.encoders import CriticReader, make_encoder
from lit_rl.networks.inputs import Inputs, RandomShift
from lit_rl.networks.memory.recurrence import Recurrence, RecurrentCore, after_action
from lit_rl.networks.team_input import CriticInput
from lit_rl.policies.actor import Advanced, Behaviour, TensorState
from lit_rl.policies.exploration import Exploration
from lit_rl.runs.options.recipes import optional_part
from lit_rl.spaces import Spaces
from lit_rl.spaces.codecs import identity_codec
from lit_rl.training.encoding import EncodedSteps, loss_of_sequences
from lit_rl.training.module import CheckedModule
from lit_rl.training.phases import Phase
from lit_rl.types.batches import Batch, Observation, Remembered, Sequences, Transition
from lit_rl.types.needs import DataNeeds, RolloutNeeds
from lit_rl.types.protocols import Loss, PolicyState


class Algorithm(CheckedModule):
    """Networks, losses and a choice of actions, with their defaults. `Agent` adds all that runs them."""

    activation: str
    reward_scale: float
    spaces: Spaces
    inputs: Inputs
    encoder: nn.Module
    memory: RecurrentCore  # with a `_recurrence`
    critic_reader: CriticReader  # with a `spaces.critic`

    augmentation: RandomShift | None = None
    reads_critic_obs = False  # whether its loss uses a batch's `critic_obs`
    # With it, `features` gives the output of `memory`. Q agents leave it None and run their own `core`.
    _recurrence: Recurrence | None = None
    return_stats = ("q", "target")  # these of a loss's statistics are logged in reward units, with their range
    rows_interact = False  # whether an action depends on the other rows of its team
    normalizes_convolutions = False  # whether a built-in encoder has a LayerNorm before each ReLU
    usual_data = "ReplayDataModule"  # the DataModule that `lit-rl fit` trains it with

    if TYPE_CHECKING:
        __getattr__: None  # type: ignore[assignment, misc]  # torch's would let any misspelled name pass

    def features(self, obs: Observation) -> Tensor:
        """The encoder's output `[B, F]` for raw observations as tensors. Within a loss, images are augmented.

        With a `recurrence`, the observations that `act` and a loss are given yield the memory's output.
        """
        features: Tensor = obs["online"] if type(obs) is Remembered else self.encoder(self.inputs(obs))
        return features

    def with_critic_obs(self, features: Tensor, critic_obs: Observation | None) -> Tensor:
        """`features [B, F]`, and beside them those of what only the critic reads, if there is any."""
        return features if critic_obs is None else torch.cat([features, self.critic_reader(critic_obs)], -1)

    def width_for_critic(self, features: int) -> int:
        """How many numbers `with_critic_obs` gives a row."""
        return features if self.spaces.critic is None else features + self.critic_reader.size

    def fit_errors(self, values: Tensor, targets: Tensor, weight: Tensor | None) -> Tensor:
        """`values − targets`, with the rows on the last axis. They also give the logged explained variance."""
        probe.note_fit(lambda: (values, targets), weight)
        return values - targets

    def make_networks(self, features: int) -> None:
        """Make all that follows the encoder, which gives `features` numbers a row."""
        raise NotImplementedError

    def loss(self, batch: Never) -> Loss:
        """The loss of a batch, of the kind that the agent's DataModule yields."""
        raise ConfigError(f"{type(self).__name__} must define `loss` or `phases`.")

    def phases(self) -> Sequence[Phase[Never]]:
        """The losses of an update, in order. By default `loss` trains all networks in one step."""
        return [Phase(self.loss)]

    def act(self, obs: Observation, mask: Tensor | None, exploring: bool) -> Tensor:
        """Flat actions `[B, D]` from raw observations as tensors."""
        raise ConfigError(f"{type(self).__name__} must define `act` or `advance`.")

    def advance(self, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool) -> Advanced:
        """Actions and the next state. An agent with memory defines this and `initial_state` in place of `act`."""
        if self._recurrence is None:
            return self.act(obs, mask, exploring), state
        features, state = self.memory.remember(self.features(obs), state)
        actions = self.act(Remembered(online=features), mask, exploring)
        return actions, after_action(state, actions)

    def initial_state(self, batch_size: int) -> PolicyState:
        return {} if self._recurrence is None else self.memory.initial_state(batch_size)

    def greedy_values(self, obs: Observation, mask: Tensor | None, critic_obs: Observation | None) -> Tensor | None:
        """The returns `[B]` of scaled rewards that the greedy policy is expected to earn, for `eval/value_gap`."""
        return None

    def forecast_returns(self, obs: Observation, mask: Tensor | None, state: TensorState) -> Tensor | None:
        """The same in the environment's units, for a policy in this `state`."""
        if self._recurrence is not None:
            obs = Remembered(online=self.memory.remember(self.features(obs), state)[0])
        values = self.greedy_values(obs, mask, None)
        return None if values is None else values / self.reward_scale

    def make_exploration(self) -> Exploration | None:
        """What disturbs the actions of `act` during training, if anything does."""
        return None

    def lr_scales(self) -> Mapping[str, float]:
        """The submodules that learn at another rate, by name, each with its multiple of `lr`."""
        return {}

    def data_needs(self) -> DataNeeds | RolloutNeeds:
        raise NotImplementedError

    def observe(self, batch: Batch) -> None:
        """Move the statistics of `normalize_obs` towards a batch."""

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        """Each online network with the target network that follows it."""
        return []

    def target_schedule(self) -> tuple[float, int] | None:
        """The share of the online weights in a target update, and the updates between two."""
        return None

    def _critic_input(self, features: Tensor, critic_obs: Observation | None) -> CriticInput:
        """`with_critic_obs` for our own critics, which need not repeat a large team's state for each player."""
        return features if critic_obs is None else self.critic_reader.beside(features, critic_obs)

    def _make_all_networks(self, encoder: object, *, normalize: bool) -> None:
        spaces, memory = self.spaces, self._recurrence
        self.encoder, features = make_encoder(encoder, spaces, self.inputs, normalize=self.normalizes_convolutions)
        if spaces.critic is not None:
            if not self.reads_critic_obs:
                raise ConfigError(
                    f"{type(self).__name__} has no critic that could read more than its policy. Drop data.critic_keys "
                    "and data.critic_state, or use PPO, MAPPO, SAC, TD3 or QMIX."
                )
            self.critic_reader = CriticReader(spaces.critic, normalize=normalize)
            self.inputs.normalizes |= self.critic_reader.inputs.normalizes
        if memory is not None:
            self.memory = RecurrentCore(memory, features, spaces.actions, self.activation, self.reward_scale)
        self.make_networks(features if memory is None else self.memory.size)
        self._add_targets()

    def _prepare_fit(self) -> None:
        """Called before each `fit`, once any saved weights are loaded. Unlike `setup`, also for a group's agent."""

    def _add_targets(self) -> None:
        pass

    def _behaviour(self) -> Behaviour:
        # After loading, the agent's option is a recipe.
        exploration = optional_part(self.make_exploration(), Exploration, "exploration")
        return Behaviour(identity_codec(self.spaces.actions), exploration, has_memory=self._recurrence is not None)

    def _complete_phases(self) -> Sequence[Phase[Never]]:
        """Each loss also takes sequences, and whatever trains the encoder trains the memory and the critic's reader."""
        added = [self.memory] if self._recurrence else []
        readers: list[nn.Module] = [*added, self.critic_reader] if self.spaces.critic else [*added]

        def completed(phase: Phase[Never]) -> Phase[Never]:
            trains = [*phase.parts(), *readers] if any(part is self.encoder for part in phase.parts()) else phase.trains
            return dataclasses.replace(phase, loss=functools.partial(self._loss_of, phase.loss), trains=trains)

        return list(map(completed, self.phases())) if readers else self.phases()

    def _loss_of(self, loss: Callable[[Never], Loss], batch: Batch) -> Loss:
        if self._recurrence is None or not isinstance(batch, Sequences):
            return loss(cast(Never, batch))
        of_steps = cast(Callable[[Transition], Loss], loss)
        return loss_of_sequences(of_steps, batch, self._encode_sequences(batch), self._recurrence.max_error_share)

    def _encode_sequences(self, batch: Sequences) -> EncodedSteps:
        raise NotImplementedError

    def _observe_replayed(self, batch: Batch) -> None:
        assert isinstance(batch, Transition | Sequences)
        counted = batch.acted_on() if isinstance(batch, Sequences) else None
        self.inputs.observe(batch.obs, counted)
        if batch.critic_obs is not None:
            self.critic_reader.observe(
                batch.critic_obs, None if counted is None else counted[:, -batch.reward.shape[1] - 1 :]
            )
