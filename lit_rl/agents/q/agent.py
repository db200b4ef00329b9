"""The one Q learner behind DQN, QR-DQN, C51, IQN, FQF, Rainbow, CQN, R2D2, QMIX, CQL and BCQ."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lit_rl.agents.q.checks import check_combination
from lit_rl.agents.q.function import Inspected, QFunction, make_critic
from lit_rl.agents.q.loss import QLoss
from lit_rl.agents.q.mixers import Mixer, MonotonicMixer, SumMixer
from lit_rl.agents.q.targets import DoubleTarget, Munchausen, MunchausenTarget, PlainTarget, TargetRule
from lit_rl.agents.q.terms import BatchConstraint, BehaviourModel, Conservative, Imitation
from lit_rl.agents.q.values import Critic, Values
from lit_rl.data.base import run_data
from lit_rl.errors import ConfigError, check_number, check_sizes
from lit_rl.networks.actors import CategoricalActor
from lit_rl.networks.critics import FlatCritic, ZoomCritic
from lit_rl.networks.ensembles import SINGLE, Ensemble
from lit_rl.networks.heads import MeanHead, ReturnHead, ValueScale
from lit_rl.networks.layers import Layers
from lit_rl.networks.memory.recurrence import Recurrence, RecurrentCore, after_action
from lit_rl.networks.mixing import Mixing, MixingNetwork
from lit_rl.policies.actor import Behaviour, TensorState
from lit_rl.policies.chunks import ActionSequence
from lit_rl.policies.exploration import EpsilonGreedy, Exploration
from lit_rl.policies.queries import read_query
from lit_rl.runs.options.recipes import optional_part, to_part
from lit_rl.spaces.codecs import ActionCodec, CoarseToFine, make_codec
from lit_rl.training.bellman import SupportWatch
from lit_rl.training.encoding import EncodedSteps, encode_sequences, encode_transitions
from lit_rl.training.off_policy import OffPolicyAgent
from lit_rl.types.batches import Observation, Sequences, Transition
from lit_rl.types.needs import DataNeeds
from lit_rl.types.protocols import Loss, PolicyState


class QAgent(OffPolicyAgent):
    """Q-learning from parts: any return head, action codec, exploration and ensemble combine."""

    critic: FlatCritic | ZoomCritic
    target_core: RecurrentCore
    target_mixer: MixingNetwork
    q_loss: QLoss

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
        mixing: Mixing | None = None,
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
            mixing: In place of that sum, QMIX's learned mixture, which also reads the team's state.
        """
        super().__init__(n_step=n_step, **kwargs)
        self.head = to_part(head, ReturnHead, "head")
        self.exploration = to_part(exploration, Exploration, "exploration")
        self.ensemble = SINGLE if ensemble is None else to_part(ensemble, Ensemble, "ensemble")
        self.munchausen = optional_part(munchausen, Munchausen, "munchausen")
        self.action_sequence = optional_part(action_sequence, ActionSequence, "action_sequence")
        self.recurrence = optional_part(recurrence, Recurrence, "recurrence")
        self.imitation = self._imitation_term = optional_part(imitation, Imitation, "imitation")
        self.conservative = optional_part(conservative, Conservative, "conservative")
        self.constraint = optional_part(constraint, BatchConstraint, "constraint")
        self.mixing = optional_part(mixing, Mixing, "mixing")
        self.reads_critic_obs = self.mixing is not None
        self._codec_options = optional_part(codec, ActionCodec, "codec")
        self.layers = Layers(
            check_sizes(hidden_sizes), layer_norm, self.activation, int(self.ensemble.members), noisy, self.residual
        )
        self.dueling, self.double_q, self.vdn = dueling, double, vdn
        self.scale = ValueScale(self.reward_scale, value_rescaling)
        self.cvar = None if cvar is None else check_number("cvar", cvar, "(0, 1]")
        self._support = SupportWatch()
        check_combination(
            self.head,
            self.ensemble,
            self.imitation,
            zooms=isinstance(self._codec_options, CoarseToFine),
            plans=self.action_sequence is not None,
            cvar=self.cvar is not None,
            munchausen=self.munchausen is not None,
            constraint=self.constraint is not None,
            vdn=vdn,
            mixer=self.mixing is not None,
        )

    def make_networks(self, features: int) -> None:
        self.codec = codec = make_codec(self._codec_options, self.spaces.actions, type(self).__name__)
        if (self.vdn or self.mixing) and not self.spaces.players:
            name = "vdn" if self.vdn else "QMIX"
            raise ConfigError(
                f"{name} needs a team: a PettingZoo Parallel environment, or a game with data.cooperative."
            )
        if self.recurrence is not None:
            self.core = RecurrentCore(
                self.recurrence, features, self.spaces.actions, self.activation, self.reward_scale
            )
            self.followed, features = ("critic", "core"), self.core.size
        length = self.data_needs().action_sequence
        self.critic = make_critic(
            features, self.layers, codec, self.head, self.scale, dueling=self.dueling, plan_length=length
        )
        if self.constraint is not None:
            plain = dataclasses.replace(self.layers, members=1, noisy=False)
            self.behaviour = CategoricalActor(features, plain, codec.dims, codec.bins)
        if self.mixing is not None:
            if self.spaces.critic is None:
                raise ConfigError("QMIX mixes by the team's state, so data.critic_state cannot be false. Use vdn.")
            self.mixer = MixingNetwork(self.mixing, self.spaces.team_size, self.critic_reader.size)
            self.followed = (*dict.fromkeys((*self.followed, "mixer")),)  # once, if the networks are made again

    def data_needs(self) -> DataNeeds:
        return dataclasses.replace(
            super().data_needs(),
            action_sequence=None if self.action_sequence is None else int(self.action_sequence.length),
            sequences=None if self.recurrence is None else self.recurrence.needs(),
            whole_teams=self.vdn or self.mixing is not None,
            team_state=self.mixing is not None,
            demonstrations=self.imitation is not None,
        )

    def loss(self, batch: Transition | Sequences) -> Loss:
        with self.layers.noise(on=True):
            return self.q_loss(self.encode(batch))

    def encode(self, batch: Transition | Sequences) -> EncodedSteps:
        encoders = self._encoders()
        if isinstance(batch, Sequences):
            return encode_sequences(batch, encoders, self.core, self.target_core)
        return encode_transitions(batch, encoders)

    def initial_state(self, batch_size: int) -> PolicyState:
        plans = {} if self.action_sequence is None else self.action_sequence.initial_state(batch_size, self.codec.dims)
        return {**plans, **self.q_function.initial_state(batch_size)}

    def advance(
        self, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool
    ) -> tuple[Tensor, TensorState]:
        with self.layers.noise(on=exploring):
            path, _, state = self.q_function.search(obs, mask, state, exploring=exploring)
        actions = self.codec.decode(path)
        if self.action_sequence is not None:
            actions, plans = self.action_sequence.follow(actions, state, self.codec.is_choice)
            state = {**state, **plans}
        return actions, after_action(state, actions)

    def forecast_returns(self, obs: Observation, mask: Tensor | None, state: TensorState) -> Tensor:
        return self.q_function.forecast_returns(obs, mask, state)

    def q_values(
        self, obs: Any, action_masks: Any = None, state: PolicyState | None = None, reward: ArrayLike | None = None
    ) -> np.ndarray:
        """Expected returns in the environment's reward units, with −inf for illegal actions.

        The shape is `[K]` for a Discrete space and `[D, K]` for others. Coarse-to-fine agents give `[L, D, K]`
        along the greedy path, or `[L, S, D, K]` for sequences. A batch of observations adds a leading axis.
        For a recurrent agent, `state` is what `predict` returned a step before; None starts an episode.
        `reward` is what the last action earned, as in `predict`.
        """
        return self._inspect(obs, action_masks, state, reward).values

    def return_distribution(
        self, obs: Any, action_masks: Any = None, state: PolicyState | None = None, reward: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Atoms in the environment's reward units, and their weights: `q_values`' shape plus an atom axis."""
        _, atoms, weights = self._inspect(obs, action_masks, state, reward)
        return atoms, weights

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.imitation is not None and self.imitation.relative_margin is not None:
            size = torch.tensor(run_data(self.trainer).size_of_returns() * self.reward_scale)
            imitation = self.imitation.for_returns_of(float(self.scale.to_network(size)), self.head)
            self._imitation_term = imitation  # for networks that a resume makes anew
            terms = [imitation if isinstance(term, Imitation) else term for term in self.q_loss.terms]
            self.q_loss = dataclasses.replace(self.q_loss, terms=terms)

    def take_metrics(self) -> dict[str, float]:
        metrics = super().take_metrics()
        self._support.check(self.head, metrics, self.global_rank)
        return metrics

    def _add_targets(self) -> None:
        """With the target networks made, the options become the parts of the loss."""
        super()._add_targets()
        behaviour = None if self.constraint is None else BehaviourModel(self.constraint, self.behaviour)
        self.values = values = Values(
            self.head, self.ensemble, self.scale, self.cvar, behaviour.allowed if behaviour else None
        )
        core = None if self.recurrence is None else self.core
        self.q_function = QFunction(self.features, core, self.critic, self.codec, values)
        mixer, target_critic = (
            SumMixer(self.spaces.team_size) if self.vdn else Mixer(),
            cast(Critic, self.target_critic),
        )
        if self.mixing is not None:
            mixer = MonotonicMixer(self.spaces.team_size, self.mixer, self.target_mixer, self.critic_reader)
        rule: TargetRule
        if self.munchausen is not None:
            rule = MunchausenTarget(self.munchausen, target_critic, values)
        elif self.double_q:
            rule = DoubleTarget(self.critic, target_critic, values, mixer)
        else:
            rule = PlainTarget(target_critic, values, mixer)
        terms = [term for term in (behaviour, self.conservative, self._imitation_term) if term is not None]
        max_error_share = 0.0 if self.recurrence is None else self.recurrence.max_error_share
        self.q_loss = QLoss(self.critic, self.codec, values, rule, mixer, terms, max_error_share)

    def _behaviour(self) -> Behaviour:
        # An average of plans lies between the codec's points.
        snaps = not self.spaces.actions.discrete and self.action_sequence is None
        return Behaviour(self.codec, self.exploration, snaps=snaps, has_memory=self.recurrence is not None)

    def _inspect(
        self, obs: object, action_masks: object, state: PolicyState | None, reward: ArrayLike | None
    ) -> Inspected:
        actor = self.acting.of_one_group()
        return self.q_function.inspect(actor, read_query(self.spaces, obs, action_masks), state, reward)
