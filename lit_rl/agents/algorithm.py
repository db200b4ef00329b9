"""What a subclass of `Agent` defines."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Never

from torch import Tensor, nn

from lit_rl.acting.actor import Advanced, TensorState
from lit_rl.acting.exploration import Exploration
from lit_rl.agents.module import CheckedModule
from lit_rl.core.batches import Batch, Observation
from lit_rl.core.contracts import Loss, PolicyState
from lit_rl.core.errors import ConfigError
from lit_rl.core.needs import DataNeeds, RolloutNeeds
from lit_rl.learning.phases import Phase
from lit_rl.networks.inputs import RandomShift


class Algorithm(CheckedModule):
    """Networks, losses and a choice of actions, with their defaults. `Agent` adds all that runs them."""

    augmentation: RandomShift | None = None
    return_stats = ("q", "target")  # these of a loss's statistics are logged in reward units, with their range
    rows_interact = False  # whether an action depends on the other rows of its team
    normalizes_convolutions = False  # whether a built-in encoder has a LayerNorm before each ReLU
    usual_data = "ReplayDataModule"  # the DataModule that `lit-rl fit` trains it with

    if TYPE_CHECKING:
        __getattr__: None  # type: ignore[assignment, misc]  # torch's would let any misspelled name pass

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
        return self.act(obs, mask, exploring), state

    def initial_state(self, batch_size: int) -> PolicyState:
        return {}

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
