"""The one Q learner behind DQN, QR-DQN, C51, IQN, FQF, Rainbow, CQN, R2D2, QMIX, CQL and BCQ.

Shapes: B rows, D action dimensions, K bins of a dimension, N atoms of a return distribution. Coarse-to-fine
critics add axes for levels and plans after B, and an ensemble adds one for its members in front.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lit_rl import functional as maths
from lit_rl.agents.q.head import QFunction
from lit_rl.agents.q.mixers import MixingNetworks, TeamMixer
from lit_rl.agents.q.terms import BatchConstraint, Conservative, Imitation, Munchausen
from lit_rl.data.base import run_data
from lit_rl.errors import ConfigError, check_number, check_sizes
from lit_rl.networks.actors import CategoricalActor
from lit_rl.networks.critics import Critic, make_critic
from lit_rl.networks.ensembles import SINGLE, Ensemble
from lit_rl.networks.heads import CategoricalHead, MeanHead, QuantileHead, ReturnHead, Returns
from lit_rl.networks.layers import Layers
from lit_rl.networks.memory.recurrence import Recurrence
from lit_rl.networks.mixing import Mixing, MixingNetwork
from lit_rl.networks.readouts import Prediction
from lit_rl.networks.units import ValueScale
from lit_rl.policies.chunks import ActionSequence
from lit_rl.policies.exploration import EpsilonGreedy, Exploration
from lit_rl.runs.options.recipes import optional_part, to_part
from lit_rl.spaces.codecs import ActionCodec, CoarseToFine, make_codec
from lit_rl.training.bellman import SupportWatch, backed_up, note_fit
from lit_rl.training.encoding import Features, features_of
from lit_rl.training.off_policy import OffPolicyAgent
from lit_rl.types.batches import Observation, Transition, demonstration_weights
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Loss, PolicyState


class QAgent(OffPolicyAgent):
    """Q-learning from parts: any return head, action codec, exploration and ensemble combine.

        target   y = r + γ · Q̄(s′, argmax Q(s′))
        loss     (Q(s, a) − y)²

    Q̄ is the target critic, and r and γ are those of `n_step` steps. Values are distributions, and `head` gives the
    loss between two of them, of which the squared error is the simplest. Actions are bins, as `codec` cuts them.
    """

    pure = True
    takes_signs = True
    usual_updates_per_step = 0.125
    critic: Critic
    target_critic: Critic
    target_mixer: MixingNetwork
    return_size: Tensor  # of the demonstrations, in the environment's units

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
        bellman_weight: float = 1.0,
        act_with_target: bool = False,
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
            bellman_weight: Of the Bellman loss, beside the losses of `imitation`, `conservative` and `constraint`.
            act_with_target: Act by the target critic, which moves more smoothly. It then reads the online encoder.
        """
        super().__init__(n_step=n_step, recurrence=recurrence, **kwargs)
        self.head = to_part(head, ReturnHead, "head")
        self.exploration = to_part(exploration, Exploration, "exploration")
        self.ensemble = SINGLE if ensemble is None else to_part(ensemble, Ensemble, "ensemble")
        self.munchausen = optional_part(munchausen, Munchausen, "munchausen")
        self.action_sequence = optional_part(action_sequence, ActionSequence, "action_sequence")
        self.imitation = optional_part(imitation, Imitation, "imitation")
        self.conservative = optional_part(conservative, Conservative, "conservative")
        self.constraint = optional_part(constraint, BatchConstraint, "constraint")
        self.mixing = optional_part(mixing, Mixing, "mixing")
        self.codec_options = optional_part(codec, ActionCodec, "codec")
        members = int(self.ensemble.members)
        self.layers = Layers(check_sizes(hidden_sizes), layer_norm, self.activation, members, noisy, self.residual)
        self.dueling = dueling
        self.double_q = double
        self.vdn = vdn
        self.value_rescaling = value_rescaling
        self.bellman_weight = check_number("bellman_weight", bellman_weight, "[0, inf)")
        self.act_with_target = act_with_target
        if act_with_target:
            self._copies_encoder = False
        self.head.adapt(self.reward_scaler)
        self.cvar = None if cvar is None else check_number("cvar", cvar, "(0, 1]")
        if self.mixing is not None:
            self.reads_critic_obs = True
            self.followed = (*self.followed, "mixer")
        self._support_watch = SupportWatch()
        self._check_combination()

    def make_networks(self, features: int) -> None:
        self.codec = make_codec(self.codec_options, self.spaces.actions, type(self).__name__)
        self._check_team()
        self.scale = ValueScale(self.reward_scaler, self.value_rescaling)
        self.critic = make_critic(
            features,
            self.layers,
            self.codec,
            self.head,
            self.scale,
            dueling=self.dueling,
            plan_length=self.data_needs().action_sequence,
        )
        if self.constraint is not None:
            plain_layers = dataclasses.replace(self.layers, members=1, noisy=False)
            self.behaviour = CategoricalActor(features, plain_layers, self.codec.dims, self.codec.bins)
        if self.imitation is not None:  # a buffer, so that one compiled graph serves all data sets
            self.register_buffer("return_size", torch.zeros(()), persistent=False)
        if self.mixing is not None:
            self.mixer = MixingNetwork(self.mixing, self.spaces.team_size, self.critic_reader.size)

    def make_head(self) -> QFunction:
        q_function = QFunction(
            self.target_critic if self.act_with_target else self.critic,
            self.codec,
            self.head,
            self.scale,
            ensemble=self.ensemble,
            cvar=self.cvar,
            constraint=self.constraint,
            behaviour=None if self.constraint is None else self.behaviour,
        )
        if self.action_sequence is not None:
            q_function.snaps = False  # an average of plans lies between the codec's points
        return q_function

    @property
    def q_function(self) -> QFunction:
        """The head of its policy, which the targets also choose by."""
        return cast(QFunction, self._live_policy().head)

    def make_exploration(self) -> Exploration:
        return self.exploration

    def data_needs(self) -> Needs:
        return dataclasses.replace(
            super().data_needs(),
            whole_teams=self.vdn or self.mixing is not None,
            team_state=self.mixing is not None,
            demonstrations=self.imitation is not None,
        )

    # Learning.

    def loss(self, batch: Transition) -> Loss:
        head = self.head
        codec = self.codec
        encoders = self._encoders()
        features = features_of(batch.obs, encoders, learning=True)
        with torch.no_grad():
            next_features = features_of(batch.next_obs, encoders, learning=False)
        online_features = features.online()  # [B, F]
        actions, counted = self._actions_of(batch)
        taken = codec.encode(actions)  # [B, D]
        legal = codec.legal(batch.mask)  # [B, D, K]
        with self.layers.noise(on=True):
            all_bins = self.critic(online_features, legal, taken, learning=True)  # [B, D, K, N]
            predicted = all_bins.pick(taken)  # [B, D, N]
            with torch.no_grad():
                target = self.target(batch, features, next_features)

        weight = batch.weight
        mixer = self._team_mixer()
        if mixer is not None:  # rows are teams from here on
            predicted = predicted._replace(values=mixer.values(predicted.values, batch))
            weight = mixer.weights(weight)
        losses = head.loss(predicted, target, self.reward_unit)  # [B, D]
        bellman_loss = self.ensemble.batch_loss(_weighted(losses, counted), weight)
        if self.bellman_weight != 1:
            bellman_loss = self.bellman_weight * bellman_loss
        terms = self._further_terms(batch, online_features, all_bins, taken, legal, counted)
        total = sum(terms.values(), bellman_loss)

        note_fit(head, self.ensemble, predicted, target, weight)
        with torch.no_grad():
            errors = None
            if weight is not None:
                errors = self.ensemble.per_row(_weighted(head.error(predicted, target, losses), counted))
            stats = {"q": self.q_function.returns(predicted).mean().detach(), **head.stats(predicted, target)}
            if "target" in stats:
                stats["target"] = self.scale.from_network(stats["target"])
        return Loss(total, errors, stats | {name: term.detach() for name, term in terms.items()})

    def target(self, batch: Transition, features: Features, next_features: Features) -> Returns:
        """The returns y `[B, D, N]` that the bins taken should predict, in the network's units."""
        if self.munchausen is None:
            target = self._greedy_target(batch, next_features)
        else:
            target = self._munchausen_target(batch, features.target(), next_features.target(), self.munchausen)
        if not self.scale.rescales:
            return target
        if isinstance(self.head, MeanHead):  # it learns the rescaled mean, not the mean of rescaled atoms
            target = Returns(target.mean().unsqueeze(-1))
        return Returns(self.scale.to_network(target.atoms), target.weights)

    def _greedy_target(self, batch: Transition, next_features: Features) -> Returns:
        """`r + γ · Q̄(s′, a′)`, with the best a′ by Q (van Hasselt et al., 2016), or without `double` by Q̄."""
        legal = self.codec.legal(batch.next_mask)
        target_features = next_features.target()
        if self.double_q:
            features = next_features.online()
            best, _ = self.critic.search(features, legal, self.q_function.chooser(features, legal))
            # Random fractions only where nothing is chosen by them: a minimum over noise would bias the target.
            prediction = self.target_critic(target_features, legal, best, learning=self.ensemble.members == 1)
        else:
            # A constraint's network reads the online encoder.
            features = target_features if self.constraint is None else next_features.online()
            choose = self.q_function.chooser(features, legal)
            best, prediction = self.target_critic.search(target_features, legal, choose)

        atoms, weights = self.ensemble.reduce(self.head.returns(prediction.pick(best)))
        reward = batch.reward
        discount = batch.discount
        mixer = self._team_mixer()
        if mixer is not None:
            atoms, discount = mixer.next_values(atoms, batch)
            reward = mixer.rewards(reward)
        return backed_up(Returns(self.scale.from_network(atoms), weights), reward, discount, self.reward_scale)

    def _munchausen_target(
        self, batch: Transition, features: Tensor, next_features: Tensor, options: Munchausen
    ) -> Returns:
        """`r + α · τ log π(a|s) + γ · E_π[Q̄(s′) − τ log π(s′)]`, where π is the softmax of Q̄ / τ."""
        tau = options.scaled_temperature(self.reward_scaler)
        legal = self.codec.legal(batch.mask)
        next_legal = self.codec.legal(batch.next_mask)
        prediction = self.target_critic(features, legal)
        next_prediction = self.target_critic(next_features, next_legal)
        log_policy = maths.masked_log_softmax(self.q_function.utility(prediction) / tau, legal)
        next_log_policy = maths.masked_log_softmax(self.q_function.utility(next_prediction) / tau, next_legal)

        atoms, weights = self.ensemble.reduce(self.q_function.returns(next_prediction))
        future = Returns(*maths.soft_mixture(atoms, weights, next_log_policy, tau))
        target = backed_up(future, batch.reward, batch.discount, self.reward_scale)
        bonus = options.bonus(log_policy, self.codec.encode(batch.action), self.reward_scaler)
        return Returns(target.atoms + bonus.unsqueeze(-1), target.weights)

    def _actions_of(self, batch: Transition) -> tuple[Tensor, Tensor | None]:
        """The actions to learn from, and for plans the weight `[B, 1, S, 1]` of each in a loss."""
        if self.action_sequence is None:
            return batch.action, None
        plans, counted = self.action_sequence.targets(batch)
        return plans, counted[:, None, :, None]

    def _further_terms(
        self,
        batch: Transition,
        features: Tensor,
        all_bins: Prediction,
        taken: Tensor,
        legal: Tensor | None,
        counted: Tensor | None,
    ) -> dict[str, Tensor]:
        """The scalars that BCQ, CQL and imitation add to the loss, under the names by which they are logged."""
        ensemble = self.ensemble
        unit = self.reward_unit
        terms = {}
        if self.constraint is not None:
            losses = self.constraint.loss(self.behaviour(features, legal), taken, legal)
            terms["behaviour_loss"] = SINGLE.batch_loss(losses, batch.weight)
        if self.conservative is not None:
            losses = self.conservative.loss(self.head.returns(all_bins), ensemble.spread(taken), legal, self.head, unit)
            terms["conservative_loss"] = ensemble.batch_loss(_weighted(losses, counted), batch.weight)
        if self.imitation is not None:
            returns = self.head.returns(all_bins)
            losses = self.imitation.loss(
                returns, ensemble.spread(taken), legal, self.head, self._scaled_return_size(), unit
            )
            weight = demonstration_weights(batch.weight, batch.demonstrated)
            terms["imitation_loss"] = ensemble.batch_loss(_weighted(losses, counted), weight)
        return terms

    def _scaled_return_size(self) -> Tensor:
        """The size of the demonstrations' returns in the network's units, or 1 if they earn nothing."""
        return torch.where(self.return_size > 0, self.scale.to_network(self.return_size * self.reward_scale), 1.0)

    def _team_mixer(self) -> TeamMixer | None:
        """What joins a team's values, or None where each player learns from its own reward."""
        if self.mixing is not None:
            return TeamMixer(self.spaces.team_size, MixingNetworks(self.mixer, self.target_mixer, self.critic_reader))
        if self.vdn:
            return TeamMixer(self.spaces.team_size)
        return None

    # Looking at values.

    def q_values(
        self, obs: Any, action_masks: Any = None, state: PolicyState | None = None, reward: ArrayLike | None = None
    ) -> np.ndarray:
        """Expected returns in the environment's reward units, with −inf for illegal actions.

        The shape is `[K]` for a Discrete space and `[D, K]` for others. Coarse-to-fine agents give `[L, D, K]`
        along the greedy path, or `[L, S, D, K]` for sequences. A batch of observations adds a leading axis.
        For a recurrent agent, `state` is what `predict` returned a step before; None starts an episode.
        `reward` is what the last action earned, as in `predict`.
        """
        return self.q_function.action_returns(self.acting, obs, action_masks, state, reward).values

    def return_distribution(
        self, obs: Any, action_masks: Any = None, state: PolicyState | None = None, reward: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Atoms in the environment's reward units, and their weights: `q_values`' shape plus an atom axis."""
        _, atoms, weights = self.q_function.action_returns(self.acting, obs, action_masks, state, reward)
        return atoms, weights

    def greedy_values(self, obs: Observation, mask: Tensor | None, critic_obs: Observation | None) -> Tensor:
        return self.q_function.greedy_values(self.features(obs), mask)

    # Hooks and checks.

    def _prepare_fit(self) -> None:
        super()._prepare_fit()
        if self.imitation is not None:
            self.return_size.fill_(run_data(self.trainer).typical_return())

    def take_metrics(self) -> dict[str, float]:
        metrics = super().take_metrics()
        self._support_watch.check(self.head, metrics, self.global_rank)
        return metrics

    def _check_combination(self) -> None:
        """Refuse parts that have no meaning together."""
        zooms = isinstance(self.codec_options, CoarseToFine)
        has_one_greedy_value = self.munchausen is None and self.ensemble.members == 1
        if self.cvar is not None and isinstance(self.head, MeanHead):
            raise ConfigError("cvar needs a return distribution. Use QRDQN, C51, IQN, FQF or one of their heads.")
        if self.munchausen and zooms:
            raise ConfigError("munchausen needs a softmax over whole actions, which coarse-to-fine never scores.")
        if self.action_sequence and not zooms:
            raise ConfigError("Action sequences need codec=CoarseToFine. Use CQNAS.")
        if self.act_with_target and self.recurrence is not None:
            raise ConfigError("act_with_target takes no recurrence, as the target critic reads another memory.")
        if self.vdn and type(self.head) not in (MeanHead, QuantileHead):
            raise ConfigError(
                "vdn adds the players' values, which needs a MeanHead or a QuantileHead with its fixed fractions."
            )
        if self.vdn and not has_one_greedy_value:
            raise ConfigError("vdn adds one greedy value for each player, so it takes no ensemble and no munchausen.")
        if self.vdn and self.mixing:
            raise ConfigError("A team's values are either added (vdn) or mixed (QMIX). Drop one.")
        if self.mixing and not (type(self.head) is MeanHead and has_one_greedy_value):
            raise ConfigError(
                "QMIX mixes one expected value for each player, so it needs a MeanHead, no ensemble and no munchausen."
            )
        if self.imitation and self.imitation.dominance_weight and not isinstance(self.head, CategoricalHead):
            raise ConfigError(
                "imitation.dominance_weight compares distributions on one support, so it needs a CategoricalHead."
            )
        if self.constraint and zooms:
            raise ConfigError(
                "constraint picks among the bins of one level, so it takes no coarse-to-fine codec. Use conservative."
            )
        if self.constraint and self.munchausen:
            raise ConfigError("constraint limits the greedy choice, which munchausen never makes. Use conservative.")

    def _check_team(self) -> None:
        if (self.vdn or self.mixing) and not self.spaces.players:
            name = "vdn" if self.vdn else "QMIX"
            raise ConfigError(
                f"{name} needs a team: a PettingZoo Parallel environment, or a game with data.cooperative."
            )
        if self.mixing and self.spaces.critic is None:
            raise ConfigError("QMIX mixes by the team's state, so data.critic_state cannot be false. Use vdn.")


def _weighted(losses: Tensor, weights: Tensor | None) -> Tensor:
    return losses if weights is None else losses * weights
