"""The action head of Q agents, whether they learn from a replay or from rollouts."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from lit_rl import functional as maths
from lit_rl.agents.q.terms import BatchConstraint
from lit_rl.networks.actors import CategoricalActor
from lit_rl.networks.critics import Choose, Critic
from lit_rl.networks.ensembles import SINGLE, Ensemble
from lit_rl.networks.heads import ReturnHead, Returns
from lit_rl.networks.readouts import Prediction
from lit_rl.networks.units import ValueScale
from lit_rl.policies.actor import Actor, Sampled, TensorState
from lit_rl.policies.policy import ActionHead
from lit_rl.policies.queries import read_query
from lit_rl.spaces.codecs import Codec
from lit_rl.types.protocols import PolicyState


class ActionReturns(NamedTuple):
    """The returns of every action, in the environment's reward units."""

    values: np.ndarray
    atoms: np.ndarray
    weights: np.ndarray


class QFunction(ActionHead):
    """Takes the legal action that a critic values most.

    Args:
        critic: Scores the bins of the codec.
        codec: Turns bins into actions.
        head: What the critic's outputs mean.
        scale: Their units.
        ensemble: The critic's members, whose mean counts.
        cvar: Maximise the mean of this worst share of returns, not the mean of all.
        constraint: Consider only the actions that `behaviour` finds likely.
        behaviour: A model of the data's policy.
    """

    pure = True
    ignores_mode = True
    codec: Codec

    def __init__(
        self,
        critic: Critic,
        codec: Codec,
        head: ReturnHead,
        scale: ValueScale,
        *,
        ensemble: Ensemble = SINGLE,
        cvar: float | None = None,
        constraint: BatchConstraint | None = None,
        behaviour: CategoricalActor | None = None,
    ) -> None:
        super().__init__()
        self.critic = critic
        self.codec = codec
        self.head = head
        self.scale = scale
        self.ensemble = ensemble
        self.cvar = cvar
        self.constraint = constraint
        self.behaviour = behaviour
        self.snaps = not codec.layout.discrete

    def forward(self, features: Tensor, mask: Tensor | None, state: TensorState, exploring: bool) -> Sampled:
        critic = self.critic
        codec = self.codec
        legal = codec.legal(mask)
        with critic.layers.noise(on=exploring):
            choose = self.chooser(features, legal, codec.tie_tolerance if exploring else 0.0)
            bins, _ = critic.search(features, legal, choose)
        return Sampled(codec.decode(bins), state)

    def probabilities(self, features: Tensor, mask: Tensor | None, state: TensorState) -> Tensor:
        bins, _ = self.search(features, mask)
        return F.one_hot(bins, self.codec.bins).float()

    def search(self, features: Tensor, mask: Tensor | None) -> tuple[Tensor, Prediction]:
        """The greedy bins `[B, ..., D]`, and the prediction for all bins along their path."""
        legal = self.codec.legal(mask)
        return self.critic.search(features, legal, self.chooser(features, legal))

    def chooser(self, features: Tensor, legal: Tensor | None, tie_tolerance: float = 0.0) -> Choose:
        """The function that picks bins from a prediction. With a tolerance, it breaks near ties at random."""
        if self.constraint is not None and self.behaviour is not None:
            legal = self.constraint.allowed(self.behaviour(features, legal))
        if tie_tolerance:
            return lambda prediction: maths.near_tie_argmax(self.utility(prediction), legal, tie_tolerance)
        return lambda prediction: maths.masked_argmax(self.utility(prediction), legal)

    def utility(self, prediction: Prediction) -> Tensor:
        """What acting maximises, `[..., D, K]`: the mean or the CVaR, averaged over an ensemble."""
        returns = self.returns(prediction)
        if self.cvar is None:
            return self.ensemble.average(returns.mean())
        return self.ensemble.average(maths.cvar(returns.atoms, returns.weights, self.cvar))

    def returns(self, prediction: Prediction) -> Returns:
        """A prediction as returns of scaled rewards."""
        returns = self.head.returns(prediction)
        if not self.scale.rescales:
            return returns
        return Returns(self.scale.from_network(returns.atoms), returns.weights)

    def greedy_values(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """The expected returns `[B]` of scaled rewards for the greedy bins, averaged over levels and dimensions."""
        bins, prediction = self.search(features, mask)
        return self.ensemble.per_row(self.returns(prediction.pick(bins)).mean())

    def action_returns(
        self, actor: Actor, obs: object, action_masks: object, state: PolicyState | None, reward: ArrayLike | None
    ) -> ActionReturns:
        """The returns of every action as arrays, for arguments like those of `predict`."""
        query = read_query(actor.spaces, obs, action_masks)
        if state is not None:
            state = query.resume(state, episode_start=None, reward=reward)
        tensors, mask, memory = actor.tensors(query.observed, state or actor.initial_state(query.observed.rows))
        with torch.inference_mode(), actor.evaluation_mode:
            features, _ = actor.policy.features(tensors, memory)
            _, prediction = self.search(features, mask)
            atoms, weights = self.ensemble.reduce(self.returns(prediction), "mean").in_full()
            atoms = atoms / self.scale.rewards.factor
            values = maths.mask_values((atoms * weights).sum(-1), self.codec.legal(mask))
        arrays = [tensor.cpu().numpy().copy() for tensor in (values, atoms, weights)]
        if actor.spaces.action_space.shape == () and self.codec.levels is None:
            arrays = [array[:, 0] for array in arrays]
        if not query.batched:
            arrays = [array[0] for array in arrays]
        return ActionReturns(*arrays)
