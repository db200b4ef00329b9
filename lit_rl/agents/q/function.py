"""A Q function from features to actions: what Q agents share, whether they learn from a replay or from rollouts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lit_rl import functional as maths
from lit_rl.agents.q.values import Critic, Values
from lit_rl.networks.critics import make_critic as make_critic
from lit_rl.networks.memory.recurrence import RecurrentCore
from lit_rl.networks.readouts import Prediction
from lit_rl.policies.actor import Actor, TensorState
from lit_rl.policies.queries import Query
from lit_rl.spaces.codecs import Codec
from lit_rl.types.batches import Observation
from lit_rl.types.protocols import PolicyState


class Searched(NamedTuple):
    path: Tensor  # [B, ..., D], the best bins
    prediction: Prediction  # for all bins along that path
    state: TensorState  # with the memory after this step


class Inspected(NamedTuple):
    """In the environment's reward units."""

    values: np.ndarray
    atoms: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class QFunction:
    """It is no module: the agent owns the networks, under the names that checkpoints know."""

    features: Callable[[Observation], Tensor]
    core: RecurrentCore | None
    critic: Critic
    codec: Codec
    values: Values

    def initial_state(self, batch_size: int) -> PolicyState:
        return {} if self.core is None else self.core.initial_state(batch_size)

    def remember(self, obs: Observation, state: TensorState) -> tuple[Tensor, TensorState]:
        """What the critic takes, `[B, F]`, and the state with the memory after this step."""
        features = self.features(obs)
        return (features, state) if self.core is None else self.core.remember(features, state)

    def search(self, obs: Observation, mask: Tensor | None, state: TensorState, *, exploring: bool = False) -> Searched:
        (features, state), legal = self.remember(obs, state), self.codec.legal(mask)
        choose = self.values.chooser(features, legal, self.codec.tie_tolerance if exploring else 0.0)
        return Searched(*self.critic.search(features, legal, choose), state)

    def forecast_returns(self, obs: Observation, mask: Tensor | None, state: TensorState) -> Tensor:
        """`[B]`, in the environment's reward units: of the best bins, averaged over levels and dimensions."""
        path, prediction, _ = self.search(obs, mask, state)
        return (
            self.values.ensemble.per_row(self.values.returns(prediction.pick(path)).mean())
            / self.values.scale.reward_scale
        )

    def inspect(self, actor: Actor, query: Query, state: PolicyState | None, reward: ArrayLike | None) -> Inspected:
        if state is not None:
            state = query.resume(state, episode_start=None, reward=reward)
        obs, mask, memory = actor.tensors(query.observed, state or self.initial_state(query.observed.rows))
        with torch.inference_mode(), actor.evaluation_mode:
            returns = self.values.returns(self.search(obs, mask, memory).prediction)
            atoms, weights = self.values.ensemble.reduce(returns, "mean").in_full()
            atoms = atoms / self.values.scale.reward_scale
            values = maths.mask_values((atoms * weights).sum(-1), self.codec.legal(mask))
        arrays = [tensor.cpu().numpy().copy() for tensor in (values, atoms, weights)]
        if actor.spaces.action_space.shape == () and self.codec.levels is None:
            arrays = [array[:, 0] for array in arrays]
        return Inspected._make(arrays if query.batched else [array[0] for array in arrays])
