"""The one Q learner behind DQN, QR-DQN, C51, IQN, FQF, Rainbow, CQN, R2D2, CQL and BCQ."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl import functional as maths
from lit_rl.acting.codecs import ActionCodec, CoarseToFine, make_codec
from lit_rl.acting.exploration import EpsilonGreedy, Exploration
from lit_rl.acting.plans import ActionSequence
from lit_rl.agents.bellman import Munchausen, SupportWatch
from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.agents.q.checks import check_combination
from lit_rl.agents.q.encoding import of_sequences, of_transitions
from lit_rl.agents.q.loss import q_loss
from lit_rl.agents.q.terms import BatchConstraint, Conservative, Imitation
from lit_rl.core.contracts import LAST_ACTION, STARTED, DataNeeds, Exploring, Leaves, PolicyState, having_taken, rows_in
from lit_rl.core.errors import ConfigError, check_number, check_sizes
from lit_rl.core.recipes import optional_part, to_part
from lit_rl.learning.learner import Loss
from lit_rl.networks.actors import CategoricalActor
from lit_rl.networks.critics import Choose, FlatCritic, ZoomCritic
from lit_rl.networks.ensembles import Ensemble
from lit_rl.networks.heads import MeanHead, ReturnHead, Returns, ValueScale
from lit_rl.networks.layers import Layers
from lit_rl.networks.readouts import Outputs, Prediction
from lit_rl.networks.recurrence import Recurrence, RecurrentCore


class QAgent(OffPolicyAgent):
    """Q-learning from parts: any return head, action codec, exploration and ensemble combine."""

    def __init__(
        self,
        head: ReturnHead = MeanHead(),
        codec: ActionCodec | None = None,
        exploration: Exploration = EpsilonGreedy(),
        ensemble: Ensemble | None = None,
        munchausen: Munchausen | None = None,
        action_sequence: ActionSequence | None = None,
        recurrence: Recurrence | None = None,
        imitation: Imitation | None = None,
        conservative: Conservative | None = None,
        constraint: BatchConstraint | None = None,
        hidden_sizes: Sequence[int] = (128, 128),
        layer_norm: bool = True,
        dueling: bool = True,
        noisy: bool = False,
        double: bool = True,
        n_step: int = 3,
        cvar: float | None = None,
        value_rescaling: bool = False,
        vdn: bool = False,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `OffPolicyAgent`.

        Args:
            head: How returns are represented.
            codec: How a Box action space is cut into bins: GriddedBox or CoarseToFine.
            exploration: EpsilonGreedy, EpsilonZGreedy, EpsilonLadder, or GaussianNoise for Box actions.
            ensemble: Several Q functions.
            munchausen: Munchausen targets, which take the place of double Q-learning.
            action_sequence: Plan several actions at a time. It needs the CoarseToFine codec.
            recurrence: A memory, learned from sequences.
            imitation: Losses that favour demonstrated actions.
            conservative: CQL's penalty on actions that the data lacks.
            constraint: BCQ's limit to actions that the data makes likely.
            hidden_sizes: The widths of the layers between the encoder and the head.
            layer_norm: Normalise each hidden layer.
            dueling: Split the last layer into a state value and advantages.
            noisy: Explore with learned noise in the layers after the encoder.
            double: The online network picks the next action, and the target network scores it.
            n_step: Environment steps in a return.
            cvar: Act on the mean of this worst share of returns, not on the mean of all.
            value_rescaling: Learn roughly the square root of returns, which suits rewards of very mixed sizes.
            vdn: In a team, learn the sum of the players' values against their mean reward. Otherwise each player
                learns from its own.
        """
        super().__init__(n_step=n_step, **kwargs)
        self.head = to_part(head, ReturnHead, "head")
        self.exploration = to_part(exploration, Exploration, "exploration")
        self.ensemble = Ensemble(1) if ensemble is None else to_part(ensemble, Ensemble, "ensemble")
        self.munchausen = optional_part(munchausen, Munchausen, "munchausen")
        self.action_sequence = optional_part(action_sequence, ActionSequence, "action_sequence")
        self.recurrence = optional_part(recurrence, Recurrence, "recurrence")
        self.imitation = optional_part(imitation, Imitation, "imitation")
        self.conservative = optional_part(conservative, Conservative, "conservative")
        self.constraint = optional_part(constraint, BatchConstraint, "constraint")
        self._codec_options = optional_part(codec, ActionCodec, "codec")
        self.layers = Layers(check_sizes(hidden_sizes), layer_norm, self.activation, int(self.ensemble.members), noisy)
        self.dueling, self.double_q, self.vdn = dueling, double, vdn
        self.scale = ValueScale(self.reward_scale, value_rescaling)
        self.cvar = None if cvar is None else check_number("cvar", cvar, "(0, 1]")
        self._support = SupportWatch()
        check_combination(self, zooms=isinstance(self._codec_options, CoarseToFine))

    def make_networks(self, features: int) -> None:
        self.codec = codec = make_codec(self._codec_options, self.spaces.actions, type(self).__name__)
        self.exploration.check(codec)
        if self.vdn and not self.spaces.players:
            raise ConfigError("vdn needs a team: a PettingZoo Parallel environment, or a game with data.cooperative.")
        if self.recurrence is not None:
            self.core = RecurrentCore(
                self.recurrence, features, self.spaces.actions, self.activation, self.reward_scale
            )
            self.followed, features = ("critic", "core"), self.core.size

        def make_readout(width: int) -> nn.Module:
            return self.head.readout(Outputs(self.layers, width, codec.dims, codec.bins, self.dueling), self.scale)

        self.critic: FlatCritic | ZoomCritic
        if codec.levels is None:
            self.critic = FlatCritic(features, self.layers, make_readout)
        else:
            shape, length = (codec.levels, codec.dims, codec.bins), self.data_needs().action_sequence
            self.critic = ZoomCritic(features, self.layers, make_readout, shape, length)
        if self.constraint is not None:
            plain = dataclasses.replace(self.layers, members=1, noisy=False)
            self.behaviour = CategoricalActor(features, plain, codec.dims, codec.bins)

    def data_needs(self) -> DataNeeds:
        return dataclasses.replace(
            super().data_needs(),
            action_sequence=None if self.action_sequence is None else int(self.action_sequence.length),
            sequences=None if self.recurrence is None else self.recurrence.needs(),
            whole_teams=self.vdn,
            demonstrations=self.imitation is not None,
        )

    def observe(self, batch: Any) -> None:
        counted = None
        if self.recurrence is not None:
            steps = torch.arange(batch.started.shape[1], device=batch.length.device).flip(0)
            steps = batch.reward.shape[1] - steps  # 0 at the first step after the burn-in
            counted = (steps >= 0) & (steps < batch.length.unsqueeze(1))
        self.inputs.observe(batch.obs, counted)

    def loss(self, batch: Any) -> Loss:
        self.layers.switch.on = True
        return q_loss(self, (of_transitions if self.recurrence is None else of_sequences)(batch, self))

    def returns(self, prediction: Prediction) -> Returns:
        """A prediction as returns of scaled rewards."""
        returns = self.head.returns(prediction)
        return Returns(self.scale.from_network(returns.atoms), returns.weights) if self.scale.rescales else returns

    def utility(self, prediction: Prediction) -> Tensor:
        """What acting maximises, `[..., D, K]`: the mean or the CVaR, averaged over an ensemble."""
        returns = self.returns(prediction)
        return self.ensemble.average(returns.mean() if self.cvar is None else maths.cvar(*returns, self.cvar))

    def chooser(self, features: Tensor, legal: Tensor | None, tie_tolerance: float = 0.0) -> Choose:
        """How to pick bins for these features. With a tolerance, near ties are broken at random."""
        if self.constraint is not None:
            legal = self.constraint.allowed(self.behaviour(features, legal))
        if tie_tolerance:
            return lambda prediction: maths.near_tie_argmax(self.utility(prediction), legal, tie_tolerance)
        return lambda prediction: maths.masked_argmax(self.utility(prediction), legal)

    def initial_state(self, batch_size: int) -> PolicyState:
        plans = {} if self.action_sequence is None else self.action_sequence.initial_state(batch_size, self.codec.dims)
        memory = {} if self.recurrence is None else self.core.initial_state(batch_size)
        return {**plans, **memory, **self.exploration.initial_state(batch_size, self.codec)}

    def advance(
        self, obs: Any, mask: Tensor | None, state: dict[str, Tensor], exploring: bool
    ) -> tuple[Tensor, dict[str, Tensor]]:
        path, _, state = self._search(obs, mask, state, exploring)
        actions = self.codec.decode(path)
        if self.action_sequence is not None:
            actions, plans = self.action_sequence.follow(actions, state)
            state = {**state, **plans}
        if LAST_ACTION in state:
            state = {**state, LAST_ACTION: actions.clone(), STARTED: torch.ones_like(state[STARTED])}
        return actions, state

    def select_actions(
        self, obs: Leaves, mask: np.ndarray | None, state: PolicyState, exploring: Exploring | None = None
    ) -> tuple[np.ndarray, PolicyState]:
        codec = self.codec
        if exploring is None:
            return self.updater.act(obs, mask, state, False)
        if not exploring.warming_up or self.recurrence is not None:  # a memory is stored from the first step
            actions, state = self.updater.act(obs, mask, state, True)
        if exploring.warming_up:
            actions = codec.sample(exploring.rng, rows_in(obs), mask)
        else:
            actions = self.exploration.perturb(actions, mask, codec, exploring, state)
            actions = actions if self.action_sequence is not None else codec.snap(actions)
        return actions, having_taken(actions, state)

    def q_values(self, obs: Any, action_masks: Any = None, state: PolicyState | None = None) -> np.ndarray:
        """Expected returns in the environment's reward units, with −inf for illegal actions.

        The shape is `[K]` for a Discrete space and `[D, K]` for others. Coarse-to-fine agents give `[L, D, K]`
        along the greedy path, or `[L, S, D, K]` for sequences. A batch of observations adds a leading axis.
        For a recurrent agent, `state` is what `predict` returned a step before; None starts an episode.
        """
        return self._inspect(obs, action_masks, state)[0]

    def return_distribution(
        self, obs: Any, action_masks: Any = None, state: PolicyState | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Atoms in the environment's reward units, and their weights: `q_values`' shape plus an atom axis."""
        _, atoms, weights = self._inspect(obs, action_masks, state)
        return atoms, weights

    def take_metrics(self) -> dict[str, float]:
        metrics = super().take_metrics()
        self._support.check(self.head, metrics, self.global_rank)
        return {**metrics, **(self.exploration.metrics(self.env_steps) if self.env_steps else {})}

    def _search(
        self, obs: Any, mask: Tensor | None, state: dict[str, Tensor], exploring: bool
    ) -> tuple[Tensor, Prediction, dict[str, Tensor]]:
        self.layers.switch.on = exploring
        features, legal = self.features(obs), self.codec.legal(mask)
        if self.recurrence is not None:
            features, memory = self.core.step(self.core.inputs(features, state), state)
            state = {**state, **memory}
        choose = self.chooser(features, legal, self.codec.tie_tolerance if exploring else 0.0)
        return (*self.critic.search(features, legal, choose), state)

    def _inspect(self, raw_obs: Any, action_masks: Any, state: PolicyState | None) -> list[np.ndarray]:
        query = self.query(raw_obs, action_masks)
        obs, mask, memory = self.updater.tensors(query.obs, query.mask, state or self.initial_state(rows_in(query.obs)))
        with torch.inference_mode(), self.updater.evaluation_mode():
            prediction = self._search(obs, mask, memory, False)[1]
            atoms, weights = self.ensemble.reduce(self.returns(prediction), "mean").in_full()
            atoms = atoms / self.reward_scale
            values = maths.mask_values((atoms * weights).sum(-1), self.codec.legal(mask))
        arrays = [tensor.cpu().numpy().copy() for tensor in (values, atoms, weights)]
        if self.spaces.action_space.shape == () and self.codec.levels is None:
            arrays = [array[:, 0] for array in arrays]
        return arrays if query.batched else [array[0] for array in arrays]
