"""The one Q learner behind DQN, QR-DQN, C51, IQN, FQF, Rainbow and CQN."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl import functional as maths
from lit_rl.actions.codecs import ActionCodec, CoarseToFine, make_codec
from lit_rl.actions.exploration import EpsilonGreedy, Exploration
from lit_rl.actions.sequences import ActionSequence
from lit_rl.agents.base import Agent
from lit_rl.agents.bellman import SupportWatch, backed_up
from lit_rl.agents.updater import Loss, per_row, weighted_mean
from lit_rl.data.transition import Transition
from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.networks.critics import FlatCritic, ZoomCritic
from lit_rl.networks.encoders import frozen_copy
from lit_rl.networks.ensembles import Ensemble
from lit_rl.networks.heads import MeanHead, ReturnHead, Returns
from lit_rl.networks.layers import Layers
from lit_rl.networks.readouts import Outputs, Prediction
from lit_rl.protocols import DataNeeds, Exploring, Leaves, PolicyState
from lit_rl.recipes import Part, to_part


@dataclass(frozen=True)
class Munchausen(Part):
    """Bootstraps from a softmax policy, and adds its log-probability to the reward (Vieillard et al., 2020).

    Args:
        temperature: Of the softmax over Q-values, in scaled reward units.
        scale: The weight of the added log-probability.
        floor: The lowest value of temperature × log-probability.
    """

    temperature: float = 0.03
    scale: float = 0.9
    floor: float = -1.0

    def __post_init__(self) -> None:
        check_number("munchausen.temperature", self.temperature, "(0, inf)")
        check_number("munchausen.scale", self.scale, "[0, 1]")
        check_number("munchausen.floor", self.floor, "(-inf, 0]")


class QAgent(Agent):
    """Q-learning from parts: any return head, action codec, exploration and ensemble combine."""

    def __init__(
        self,
        head: ReturnHead = MeanHead(),
        codec: ActionCodec | None = None,
        exploration: Exploration = EpsilonGreedy(),
        ensemble: Ensemble | None = None,
        munchausen: Munchausen | None = None,
        sequence: ActionSequence | None = None,
        hidden_sizes: Sequence[int] = (128, 128),
        layer_norm: bool = True,
        dueling: bool = True,
        noisy: bool = False,
        double: bool = True,
        n_step: int = 3,
        prioritized: bool = False,
        cvar: float | None = None,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `Agent`.

        Args:
            head: How returns are represented.
            codec: How a Box action space is cut into bins: GriddedBox or CoarseToFine.
            exploration: EpsilonGreedy, EpsilonZGreedy, or GaussianNoise for Box actions.
            ensemble: Several Q functions.
            munchausen: Munchausen targets, which take the place of double Q-learning.
            sequence: Plan several actions at a time. It needs the CoarseToFine codec.
            hidden_sizes: The widths of the layers between the encoder and the head.
            layer_norm: Normalise each hidden layer.
            dueling: Split the last layer into a state value and advantages.
            noisy: Explore with learned noise in the layers after the encoder.
            double: The online network picks the next action, and the target network scores it.
            n_step: Environment steps in a return.
            prioritized: Ask the DataModule for prioritized replay.
            cvar: Act on the mean of this worst share of returns, not on the mean of all.
        """
        super().__init__(**kwargs)
        self.head = to_part(head, ReturnHead, "head")
        self.exploration = to_part(exploration, Exploration, "exploration")
        self.ensemble = Ensemble(1) if ensemble is None else to_part(ensemble, Ensemble, "ensemble")
        self.munchausen = None if munchausen is None else to_part(munchausen, Munchausen, "munchausen")
        self.sequence = None if sequence is None else to_part(sequence, ActionSequence, "sequence")
        self._codec_options = None if codec is None else to_part(codec, ActionCodec, "codec")
        sizes = [check_count("Each of hidden_sizes", size) for size in hidden_sizes]
        self.layers = Layers(sizes, layer_norm, self.activation, int(self.ensemble.members), noisy)
        self.dueling, self.double_q, self.prioritized = dueling, double, prioritized
        self.n_step = check_count("n_step", n_step)
        self.cvar = None if cvar is None else check_number("cvar", cvar, "(0, 1]")
        self._support = SupportWatch()
        zooms = isinstance(self._codec_options, CoarseToFine)
        if self.cvar is not None and isinstance(self.head, MeanHead):
            raise ConfigError("cvar needs a return distribution. Use QRDQN, C51, IQN, FQF or one of their heads.")
        if self.munchausen is not None and zooms:
            raise ConfigError("munchausen needs a softmax over whole actions, which coarse-to-fine never scores.")
        if self.sequence is not None and not zooms:
            raise ConfigError("Action sequences need codec=CoarseToFine. Use CQNAS.")

    def make_networks(self, features: int) -> None:
        self.codec = codec = make_codec(self._codec_options, self.spaces.actions, type(self).__name__)
        self.exploration.check(codec)

        def make_readout(width: int) -> nn.Module:
            outputs = Outputs(self.layers, width, codec.dims, codec.bins, self.dueling)
            return self.head.readout(outputs, self.reward_scale)

        self.critic: FlatCritic | ZoomCritic
        if codec.levels is None:
            self.critic = FlatCritic(features, self.layers, make_readout)
        else:
            length = self.data_needs().action_sequence
            self.critic = ZoomCritic(
                features, self.layers, make_readout, (codec.levels, codec.dims, codec.bins), length
            )
        self.target_critic: FlatCritic | ZoomCritic = frozen_copy(self.critic)

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [*super().target_pairs(), (self.critic, self.target_critic)]

    def data_needs(self) -> DataNeeds:
        length = None if self.sequence is None else int(self.sequence.length)
        return DataNeeds(self.gamma, self.n_step, self.prioritized, length, on_device=self.fast)

    def loss(self, batch: Transition) -> Loss:
        self.layers.switch.on = True
        head, members, weight = self.head, self.layers.members, batch.weight
        obs, legal = self.inputs.forward(batch.obs, self.augmentation), self.codec.legal(batch.mask)
        bins = self.codec.encode(batch.action)
        predicted = self.critic.forward(self.encoder(obs), legal, bins, True).pick(bins)
        with torch.no_grad():
            target = self.target(batch, obs, legal, bins)
        losses = head.loss(predicted, target)
        total = weighted_mean(losses, weight, members)
        with torch.no_grad():
            errors = None if weight is None else per_row(head.error(predicted, target, losses), members)
            return Loss(total, errors, {"q": head.returns(predicted).mean().detach(), **head.stats(predicted, target)})

    def target(self, batch: Transition, obs: Any, legal: Tensor | None, bins: Tensor) -> Returns:
        """The returns that each level and dimension should predict for its own bin: `[B, ..., D, N]`."""
        next_obs, next_legal = (
            self.inputs.forward(batch.next_obs, self.augmentation),
            self.codec.legal(batch.next_mask),
        )
        encode = self.encoder if self.target_encoder is None else self.target_encoder
        features = encode(next_obs)
        if self.munchausen is not None:
            temperature, scale, floor = (
                self.munchausen.temperature,
                self.munchausen.scale,
                self.munchausen.floor,
            )
            here = self.target_critic(encode(obs), legal, None, False)
            there = self.target_critic(features, next_legal, None, False)
            log_here = maths.masked_log_softmax(self.utility(here) / temperature, legal)
            log_there = maths.masked_log_softmax(self.utility(there) / temperature, next_legal)
            future = maths.soft_mixture(*self.ensemble.reduce(self.head.returns(there)), log_there, temperature)
            atoms, weights = backed_up(Returns(*future), batch, self.reward_scale)
            bonus = maths.munchausen_bonus(log_here, bins, temperature, scale, floor)
            return Returns(atoms + bonus.unsqueeze(-1), weights)
        if self.double_q:
            online = features if self.target_encoder is None else self.encoder(next_obs)
            path, _ = self.critic.search(online, next_legal, self.choose)
            # Random fractions only where nothing is chosen by them: a minimum over noise would bias the target.
            prediction = self.target_critic(features, next_legal, path, self.layers.members == 1)
        else:
            path, prediction = self.target_critic.search(features, next_legal, self.choose)
        return backed_up(self.ensemble.reduce(self.head.returns(prediction.pick(path))), batch, self.reward_scale)

    def utility(self, prediction: Prediction) -> Tensor:
        """What acting maximises, `[..., D, K]`: the mean or the CVaR, averaged over an ensemble."""
        returns = self.head.returns(prediction)
        return self.ensemble.average(returns.mean() if self.cvar is None else maths.cvar(*returns, self.cvar))

    def choose(self, prediction: Prediction, legal: Tensor | None) -> Tensor:
        return maths.masked_argmax(self.utility(prediction), legal)

    def act(self, obs: Any, mask: Tensor | None, exploring: bool) -> Tensor:
        self.layers.switch.on = exploring
        codec = self.codec
        choose = self._choose_among_ties if exploring and codec.tie_tolerance else self.choose
        return codec.decode(self.critic.search(self.features(obs), codec.legal(mask), choose)[0])

    def initial_state(self, batch_size: int) -> PolicyState:
        plans = {} if self.sequence is None else self.sequence.initial_state(batch_size, self.codec.dims)
        return {**plans, **self.exploration.initial_state(batch_size, self.codec)}

    def select_actions(
        self, obs: Leaves, mask: np.ndarray | None, state: PolicyState, exploring: Exploring | None = None
    ) -> tuple[np.ndarray, PolicyState]:
        codec = self.codec
        if exploring is not None and exploring.warming_up:
            return codec.sample(exploring.rng, len(next(iter(obs.values()))), mask), state
        actions = self.updater.act(obs, mask, exploring is not None)
        state = dict(state)
        if self.sequence is not None:
            actions, plans = self.sequence.follow(actions, state)
            state.update(plans)
        if exploring is None:
            return actions, state
        actions = self.exploration.perturb(actions, mask, codec, exploring, state)
        return actions if self.sequence is not None else codec.snap(actions), state

    def q_values(self, obs: Any, action_masks: Any = None) -> np.ndarray:
        """Expected returns in the environment's reward units, with −inf for illegal actions.

        The shape is `[K]` for a Discrete space and `[D, K]` for others. Coarse-to-fine agents give `[L, D, K]`
        along the greedy path, or `[L, S, D, K]` for sequences. A batch of observations adds a leading axis.
        """
        return self._inspect(obs, action_masks)[0]

    def return_distribution(self, obs: Any, action_masks: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Atoms in the environment's reward units, and their weights: `q_values`' shape plus an atom axis."""
        _, atoms, weights = self._inspect(obs, action_masks)
        return atoms, weights

    def take_metrics(self) -> dict[str, float]:
        metrics = {**super().take_metrics(), **self.exploration.metrics(self.env_steps)}
        self._support.check(self.head, metrics, self.global_rank)
        return metrics

    def _choose_among_ties(self, prediction: Prediction, legal: Tensor | None) -> Tensor:
        return maths.near_tie_argmax(self.utility(prediction), legal, self.codec.tie_tolerance)

    def _inspect(self, raw_obs: Any, action_masks: Any) -> list[np.ndarray]:
        def look(obs: Any, mask: Tensor | None) -> list[Tensor]:
            self.layers.switch.on = False
            legal = self.codec.legal(mask)
            _, prediction = self.critic.search(self.features(obs), legal, self.choose)
            atoms, weights = self.ensemble.reduce(self.head.returns(prediction), "mean").in_full()
            atoms = atoms / self.reward_scale
            return [maths.mask_values((atoms * weights).sum(-1), legal), atoms, weights]

        obs, mask, batched = self.query(raw_obs, action_masks)
        arrays = [tensor.cpu().numpy().copy() for tensor in self.updater.infer(look, obs, mask)]
        if self.spaces.action_space.shape == () and self.codec.levels is None:
            arrays = [array[:, 0] for array in arrays]
        return arrays if batched else [array[0] for array in arrays]
