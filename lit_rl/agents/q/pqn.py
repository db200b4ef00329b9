"""Q(λ) on rollouts, with no replay and no target network."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lit_rl import functional as maths
from lit_rl.agents.q.head import QFunction
from lit_rl.errors import check_count, check_number, check_sizes
from lit_rl.networks.critics import make_critic
from lit_rl.networks.heads import MeanHead
from lit_rl.networks.layers import Layers
from lit_rl.networks.memory.base import Memory, by_player
from lit_rl.networks.memory.recurrence import Recurrence
from lit_rl.networks.units import ValueScale
from lit_rl.policies.exploration import EpsilonGreedy, Exploration
from lit_rl.runs.options.recipes import optional_part, to_part
from lit_rl.spaces.codecs import ActionCodec, make_codec
from lit_rl.training.agent import Agent
from lit_rl.training.rollout_steps import RememberedRollout, cut_into_sequences, flat, unrolled
from lit_rl.types.batches import Fields, Observation, Rollout, fields_of, from_fields, map_fields
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Loss, PolicyState


class PQN(Agent):
    """Parallelised Q-network (Gallici et al., 2025). The players of a team share it, and each learns on its own."""

    pure = True
    takes_signs = True
    takes_lag = True
    usual_data = "RolloutDataModule"
    loss_takes_sequences = True

    def __init__(
        self,
        codec: ActionCodec | None = None,
        exploration: Exploration = EpsilonGreedy(end=0.1, decay_share=0.2),
        recurrence: Recurrence | None = None,
        hidden_sizes: Sequence[int] = (64, 64),
        layer_norm: bool = True,
        dueling: bool = True,
        q_lambda: float = 0.8,
        passes: int = 4,
        lr: float = 3e-3,
        max_grad_norm: float | None = 10.0,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `Agent`.

        Args:
            codec: How a Box action space is cut into bins: GriddedBox or CoarseToFine.
            exploration: EpsilonGreedy, EpsilonZGreedy, EpsilonLadder, or GaussianNoise for Box actions.
            recurrence: A memory, learned from sequences that are cut from each rollout.
            hidden_sizes: The widths of the layers between the encoder and the values.
            layer_norm: Normalise each hidden layer, also over the channels of a built-in encoder's convolutions.
                This is what keeps learning stable without a target network.
            dueling: Split the last layer into a state value and advantages.
            q_lambda: From 0, which trusts the best value after one step, to 1, which waits for the episode's end.
            passes: Shuffled passes over each rollout.
            lr: The learning rate.
            max_grad_norm: Clip the gradient to this norm.
        """
        super().__init__(lr=lr, max_grad_norm=max_grad_norm, **kwargs)
        self._codec_options = optional_part(codec, ActionCodec, "codec")
        self.exploration = to_part(exploration, Exploration, "exploration")
        self.recurrence = optional_part(recurrence, Recurrence, "recurrence")
        self.layers = Layers(check_sizes(hidden_sizes), layer_norm, self.activation, residual=self.residual)
        self.normalizes_convolutions = layer_norm
        self.dueling = dueling
        self.q_lambda = check_number("q_lambda", q_lambda, "[0, 1]")
        self.passes = check_count("passes", passes)
        if self.recurrence is not None:
            self.recurrence.check_for_rollouts()

    def make_memory(self, features: int) -> Memory:
        assert self.recurrence is not None
        return self.recurrence.make(
            features, self.spaces.actions, self.activation, self.reward_scaler, normalize=self.layers.layer_norm
        )

    def make_networks(self, features: int) -> None:
        self.codec = make_codec(self._codec_options, self.spaces.actions, type(self).__name__)
        scale = ValueScale(self.reward_scaler)
        self.critic = make_critic(features, self.layers, self.codec, MeanHead(), scale, dueling=self.dueling)

    def make_head(self) -> QFunction:
        return QFunction(self.critic, self.codec, MeanHead(), ValueScale(self.reward_scaler))

    @property
    def q_function(self) -> QFunction:
        """The head of its policy."""
        return cast(QFunction, self._live_policy().head)

    def make_exploration(self) -> Exploration:
        return self.exploration

    def data_needs(self) -> Needs:
        needs = Needs(on_policy=True) if self.recurrence is None else self.recurrence.rollout_needs()
        return dataclasses.replace(needs, passes=self.passes, action_values=True)

    @torch.no_grad()
    def prepare_rollout(self, rollout: Rollout) -> Rollout:
        """Add the λ-returns of each bin that was taken. Rows are single steps, or with a memory sequences."""
        with self.acting.evaluation_mode:
            remembered = RememberedRollout(rollout, self.memory, self.features)
            players = map_fields(by_player, remembered.steps)
            best_next = remembered.apply(self._best_values, map_fields(flat, players), to_next=True)
        returns = maths.lambda_returns(
            players["reward"] * self.reward_scale,
            best_next.unflatten(0, players["reward"].shape),
            players["terminated"],
            players["ended"],
            self.gamma * players.get("next_sign", 1),
            self.q_lambda,
            players["weight"] > 0,
        )

        fields = {name: field for name, field in fields_of(rollout).items() if not name.startswith("next_")}
        rows = map_fields(by_player, fields)
        if self.recurrence is None:
            return from_fields(Rollout, map_fields(flat, {**rows, "returns": returns}))
        size = self.data_needs().steps_per_row(returns.shape[1])
        rows = cut_into_sequences(rows, {"returns": returns}, self.memory, size)
        if not self.recurrence.stored_state:
            for name in self.memory.stored:
                rows["state"][name].zero_()
        return from_fields(Rollout, rows)

    def loss(self, batch: Rollout) -> Loss:
        """The squared error between the values of the bins that were taken and their λ-returns."""
        steps, features = unrolled(batch, self.memory, self.features)
        taken = self.codec.encode(steps["choice"])
        legal = self.codec.legal(steps.get("mask"))
        q = self.critic(features, legal, taken, learning=True).pick(taken).values.flatten(1)
        returns = steps["returns"].flatten(1)
        weight = steps["weight"] / steps["weight"].sum().clamp(min=1e-8)
        total = (self.fit_errors(q.T, returns.T, weight).T.square().mean(1) * weight).sum()
        return Loss(total, stats={"q": _of_real_steps(q.detach(), weight), "target": _of_real_steps(returns, weight)})

    def _best_values(self, steps: Fields, next_features: Tensor) -> Tensor:
        bins, prediction = self.q_function.search(next_features, steps.get("next_mask"))
        return prediction.pick(bins).values.squeeze(-1)

    def finish_rollout(self, prepared: Rollout) -> None:
        """`normalize_obs` moves only now, so that a rollout's returns and its updates see the same inputs."""
        self.inputs.observe(prepared.obs, prepared.weight)

    def greedy_values(self, obs: Observation, mask: Tensor | None, critic_obs: Observation | None) -> Tensor:
        return self.q_function.greedy_values(self.features(obs), mask)

    def q_values(
        self, obs: Any, action_masks: Any = None, state: PolicyState | None = None, reward: ArrayLike | None = None
    ) -> np.ndarray:
        """Expected returns in the environment's reward units, with −inf for illegal actions.

        The shape is `[K]` for a Discrete space, `[D, K]` for others, and with CoarseToFine `[L, D, K]` along the
        greedy path. A batch of observations adds a leading axis. With a memory, `state` is what `predict` returned
        a step before; None starts an episode. `reward` is what the last action earned, as in `predict`.
        """
        return self.q_function.action_returns(self.acting, obs, action_masks, state, reward).values


def _of_real_steps(values: Tensor, weight: Tensor) -> Tensor:
    """`values [R, N]` in which steps of no weight hold the others' mean, so they move no logged mean or range."""
    weight = weight.unsqueeze(1)
    return torch.where(weight > 0, values, (values * weight).sum(0))
