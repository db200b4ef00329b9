"""Q(λ) on rollouts, with no replay and no target network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lit_rl import functional as maths
from lit_rl.agents.q.function import QFunction, make_critic
from lit_rl.agents.q.values import Values
from lit_rl.errors import check_count, check_number, check_sizes
from lit_rl.networks.ensembles import SINGLE
from lit_rl.networks.heads import MeanHead, ValueScale
from lit_rl.networks.layers import Layers
from lit_rl.networks.memory.recurrence import Recurrence, RecurrentCore, after_action
from lit_rl.policies.actor import Advanced, Behaviour, TensorState
from lit_rl.policies.exploration import EpsilonGreedy, Exploration
from lit_rl.policies.queries import read_query
from lit_rl.runs.options.recipes import optional_part, to_part
from lit_rl.spaces.codecs import ActionCodec, make_codec
from lit_rl.training.agent import Agent
from lit_rl.training.rollout_steps import by_player, cut_into_sequences, flat, following_state, in_parts, unrolled
from lit_rl.types.batches import Observation, Rollout, fields_of, from_fields, map_fields
from lit_rl.types.needs import RolloutNeeds
from lit_rl.types.protocols import Loss, PolicyState

ROWS_AT_A_TIME = 1024


class PQN(Agent):
    """Parallelised Q-network (Gallici et al., 2025). The players of a team share it, and each learns on its own."""

    usual_data = "RolloutDataModule"
    core: RecurrentCore | None

    def __init__(
        self,
        codec: ActionCodec | None = None,
        exploration: Exploration = EpsilonGreedy(end=0.1, decay_steps=20_000),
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
        self.normalizes_convolutions, self.dueling = layer_norm, dueling
        self.q_lambda, self.passes = check_number("q_lambda", q_lambda, "[0, 1]"), check_count("passes", passes)
        if self.recurrence is not None:
            self.recurrence.check_for_rollouts()

    def make_networks(self, features: int) -> None:
        actions, values = self.spaces.actions, Values(MeanHead(), SINGLE, ValueScale(self.reward_scale))
        self.codec, self.core = make_codec(self._codec_options, actions, type(self).__name__), None
        if self.recurrence is not None:
            self.core = RecurrentCore(
                self.recurrence, features, actions, self.activation, self.reward_scale, normalize=self.layers.layer_norm
            )
            features = self.core.size
        self.critic = make_critic(features, self.layers, self.codec, values.head, values.scale, dueling=self.dueling)
        self.q_function = QFunction(self.features, self.core, self.critic, self.codec, values)

    def data_needs(self) -> RolloutNeeds:
        length = 1 if self.recurrence is None else self.recurrence.needs().length
        stored = () if self.recurrence is None else self.recurrence.state_names()
        return RolloutNeeds(passes=self.passes, action_values=True, stored_state=stored, sequence_length=length)

    def initial_state(self, batch_size: int) -> PolicyState:
        return self.q_function.initial_state(batch_size)

    def advance(self, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool) -> Advanced:
        path, _, state = self.q_function.search(obs, mask, state, exploring=exploring)
        actions = self.codec.decode(path)
        return actions, after_action(state, actions)

    @torch.no_grad()
    def prepare_rollout(self, rollout: Rollout) -> Rollout:
        """Rows of single steps, or with a memory of sequences `[R, S, ...]`. Each bin taken gets its `returns`."""
        fields = by_player(fields_of(rollout))
        with self.acting.evaluation_mode:
            parts = [self._best_next(part) for part in in_parts(map_fields(flat, fields), ROWS_AT_A_TIME)]
        reward, next_values = (
            fields["reward"] * self.reward_scale,
            torch.cat(parts).unflatten(0, fields["reward"].shape),
        )
        fields["returns"] = maths.lambda_returns(
            reward, next_values, fields["terminated"], fields["ended"], self.gamma, self.q_lambda, fields["weight"] > 0
        )
        fields = {name: field for name, field in fields.items() if name not in ("next_obs", "next_mask")}
        if self.core is None:
            return from_fields(Rollout, map_fields(flat, fields))
        size = self.data_needs().steps_per_row(rollout.reward.shape[1])
        return from_fields(Rollout, cut_into_sequences(fields, self.core, size))

    def loss(self, batch: Rollout) -> Loss:
        if self.core is None:
            steps, features = fields_of(batch), self.features(batch.obs)
        else:
            steps, features = unrolled(batch, self.core, self.features)
        taken, legal = self.codec.encode(steps["choice"]), self.codec.legal(steps.get("mask"))
        q = self.critic(features, legal, taken, learning=True).pick(taken).values.flatten(1)
        returns, weight = steps["returns"].flatten(1), steps["weight"] / steps["weight"].sum().clamp(min=1e-8)
        total = (self.fit_errors(q.T, returns.T, weight).T.square().mean(1) * weight).sum()
        return Loss(total, stats={"q": _of_real_steps(q.detach(), weight), "target": _of_real_steps(returns, weight)})

    def finish_rollout(self, prepared: Rollout) -> None:
        """`normalize_obs` moves only now, so that a rollout's returns and its updates see the same inputs."""
        self.inputs.observe(prepared.obs, prepared.weight)

    def forecast_returns(self, obs: Observation, mask: Tensor | None, state: TensorState) -> Tensor:
        return self.q_function.forecast_returns(obs, mask, state)

    def q_values(
        self, obs: Any, action_masks: Any = None, state: PolicyState | None = None, reward: ArrayLike | None = None
    ) -> np.ndarray:
        """Expected returns in the environment's reward units, with −inf for illegal actions.

        The shape is `[K]` for a Discrete space, `[D, K]` for others, and with CoarseToFine `[L, D, K]` along the
        greedy path. A batch of observations adds a leading axis. With a memory, `state` is what `predict` returned
        a step before; None starts an episode. `reward` is what the last action earned, as in `predict`.
        """
        actor = self.acting.of_one_group()
        return self.q_function.inspect(actor, read_query(self.spaces, obs, action_masks), state, reward).values

    def _behaviour(self) -> Behaviour:
        snaps = not self.spaces.actions.discrete
        return Behaviour(self.codec, self.exploration, snaps=snaps, has_memory=self.core is not None)

    def _best_next(self, steps: dict[str, Any]) -> Tensor:
        """The best legal values `[R, ..., D]` at `next_obs`, with the memory as it was before any reset."""
        state: TensorState = steps.get("state", {})
        if state:
            state = following_state(self.q_function.remember(steps["obs"], state)[1], steps["choice"], steps["reward"])
        path, prediction, _ = self.q_function.search(steps["next_obs"], steps.get("next_mask"), state)
        return prediction.pick(path).values.squeeze(-1)


def _of_real_steps(values: Tensor, weight: Tensor) -> Tensor:
    """`values [R, N]` in which steps of no weight hold the others' mean, so they move no logged mean or range."""
    weight = weight.unsqueeze(1)
    return torch.where(weight > 0, values, (values * weight).sum(0))
