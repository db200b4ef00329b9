"""Named settings of `QAgent`. Each also takes its other options, except the part that the preset fixes."""

from collections.abc import Sequence
from typing import Any

from lit_rl.agents.q.agent import QAgent
from lit_rl.agents.q.terms import BatchConstraint, Conservative
from lit_rl.networks.heads import (
    CategoricalHead,
    ImplicitQuantileHead,
    LearnedFractionHead,
    MeanHead,
    QuantileHead,
    ReturnHead,
)
from lit_rl.networks.memory.recurrence import Recurrence
from lit_rl.networks.mixing import Mixing
from lit_rl.policies.chunks import ActionSequence
from lit_rl.policies.exploration import EpsilonGreedy, EpsilonLadder, Exploration, GaussianNoise
from lit_rl.spaces.codecs import CoarseToFine


class DQN(QAgent):
    """Deep Q-learning (Mnih et al., 2015)."""

    def __init__(self, kappa: float | None = None, **kwargs: Any) -> None:
        """Further options are those of `QAgent`.

        Args:
            kappa: The error at which the loss turns from quadratic to linear. None gives the squared error.
        """
        super().__init__(head=MeanHead(kappa), **kwargs)


class QRDQN(QAgent):
    """Q-learning by quantile regression (Dabney et al., 2018)."""

    def __init__(self, quantiles: int = 16, kappa: float | None = None, **kwargs: Any) -> None:
        """Further options are those of `QAgent`.

        Args:
            quantiles: Quantiles for each action.
            kappa: The error at which the loss turns from quadratic to linear. Only 0 gives unbiased quantiles.
                By default it follows the reward scale.
        """
        super().__init__(head=QuantileHead(quantiles, kappa), **kwargs)


class C51(QAgent):
    """Categorical Q-learning (Bellemare et al., 2017)."""

    def __init__(self, atoms: int = 51, v_min: float | None = None, v_max: float | None = None, **kwargs: Any) -> None:
        """Further options are those of `QAgent`.

        Args:
            atoms: Points in the support.
            v_min: The lowest discounted return, in the environment's reward units. By default the support follows
                the reward scale.
            v_max: The highest discounted return.
        """
        super().__init__(head=CategoricalHead(atoms, v_min, v_max), **kwargs)


class IQN(QAgent):
    """Implicit quantile networks (Dabney et al., 2018)."""

    def __init__(self, quantiles: int = 16, kappa: float | None = None, samples: int = 8, **kwargs: Any) -> None:
        """Further options are those of `QAgent`.

        Args:
            quantiles: Evenly spaced fractions used for acting.
            kappa: The error at which the loss turns from quadratic to linear. Only 0 gives unbiased quantiles.
                By default it follows the reward scale.
            samples: Random fractions for each row of a training batch.
        """
        super().__init__(head=ImplicitQuantileHead(quantiles, kappa, samples), **kwargs)


class FQF(QAgent):
    """Fully parameterised quantile functions (Yang et al., 2019)."""

    def __init__(
        self,
        quantiles: int = 16,
        kappa: float | None = None,
        fraction_lr_scale: float = 0.01,
        fraction_entropy_weight: float = 0.0,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `QAgent`.

        Args:
            quantiles: Fractions for each state.
            kappa: The error at which the loss turns from quadratic to linear. Only 0 gives unbiased quantiles.
                By default it follows the reward scale.
            fraction_lr_scale: The learning rate of the fractions, as a share of `lr`.
            fraction_entropy_weight: How strongly the fractions are drawn towards even spacing.
        """
        super().__init__(
            head=LearnedFractionHead(quantiles, kappa, fraction_lr_scale, fraction_entropy_weight), **kwargs
        )


class Rainbow(QAgent):
    """Distributional, double, dueling and n-step, with noisy layers and priorities (Hessel et al., 2018)."""

    def __init__(
        self,
        head: ReturnHead = CategoricalHead(),
        exploration: Exploration = EpsilonGreedy(start=0.0, end=0.0),
        noisy: bool = True,
        prioritized: bool = True,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `QAgent`.

        Args:
            head: How returns are represented.
            exploration: On top of the noisy layers; none by default.
            noisy: Explore with learned noise in the layers after the encoder.
            prioritized: Ask the DataModule for prioritized replay.
        """
        super().__init__(head=head, exploration=exploration, noisy=noisy, prioritized=prioritized, **kwargs)


class CQN(QAgent):
    """Coarse-to-fine Q-networks, for continuous actions (Seo et al., 2024)."""

    usual_updates_per_step = 0.25

    def __init__(
        self,
        levels: int = 3,
        bins: int = 5,
        tie_tolerance: float = 1e-4,
        head: ReturnHead = MeanHead(),
        exploration: Exploration = GaussianNoise(),
        activation: str = "silu",
        **kwargs: Any,
    ) -> None:
        """Further options are those of `QAgent`.

        Args:
            levels: How often each dimension's interval is cut.
            bins: The number of bins at each level.
            tie_tolerance: While exploring, bins whose values are this close to the best are equally likely.
            head: How returns are represented.
            exploration: GaussianNoise or EpsilonGreedy.
            activation: `relu`, `silu`, `gelu`, `elu` or `tanh`.
        """
        super().__init__(
            codec=CoarseToFine(levels, bins, tie_tolerance),
            head=head,
            exploration=exploration,
            activation=activation,
            **kwargs,
        )


class CQNAS(QAgent):
    """Coarse-to-fine Q-networks over action sequences (Seo and Abbeel, 2024)."""

    usual_updates_per_step = 0.25

    def __init__(
        self,
        plan_length: int = 4,
        temporal_ensemble: bool = True,
        plan_decay: float = 0.01,
        levels: int = 3,
        bins: int = 5,
        tie_tolerance: float = 1e-4,
        head: ReturnHead = MeanHead(),
        exploration: Exploration = GaussianNoise(),
        activation: str = "silu",
        plan_padding: str = "masked",
        **kwargs: Any,
    ) -> None:
        """Further options are those of `QAgent`.

        Args:
            plan_length: Actions in a plan.
            temporal_ensemble: Plan at every step, and average all that was planned for now. Otherwise each
                plan is followed to its end.
            plan_decay: The i-th plan for a step, counted from the oldest, has the weight exp(−decay·i).
            levels: How often each dimension's interval is cut.
            bins: The number of bins at each level.
            tie_tolerance: While exploring, bins whose values are this close to the best are equally likely.
            head: How returns are represented.
            exploration: GaussianNoise or EpsilonGreedy.
            activation: `relu`, `silu`, `gelu`, `elu` or `tanh`.
            plan_padding: What is learned of a plan's actions past the end of an episode: nothing (`masked`), `zeros`,
                or the last action again (`repeat`).
        """
        super().__init__(
            action_sequence=ActionSequence(plan_length, temporal_ensemble, plan_decay, padding=plan_padding),
            codec=CoarseToFine(levels, bins, tie_tolerance),
            head=head,
            exploration=exploration,
            activation=activation,
            **kwargs,
        )


class R2D2(QAgent):
    """Recurrent Q-learning from prioritized sequences (Kapturowski et al., 2019)."""

    def __init__(
        self,
        recurrence: Recurrence = Recurrence(),
        exploration: Exploration = EpsilonLadder(),
        hidden_sizes: Sequence[int] = (64,),
        n_step: int = 5,
        prioritized: bool = True,
        value_rescaling: bool = True,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `QAgent`.

        Args:
            recurrence: The memory, and the sequences that it is learned from.
            exploration: By default each environment has its own ε.
            hidden_sizes: The widths of the layers between the memory and the head.
            n_step: Environment steps in a return.
            prioritized: Ask the DataModule for prioritized replay.
            value_rescaling: Learn roughly the square root of returns, which suits rewards of very mixed sizes.
        """
        super().__init__(
            recurrence=recurrence,
            exploration=exploration,
            hidden_sizes=hidden_sizes,
            n_step=n_step,
            prioritized=prioritized,
            value_rescaling=value_rescaling,
            **kwargs,
        )


class QMIX(QAgent):
    """Q-learning for a cooperative team, whose value rises with each player's (Rashid et al., 2018)."""

    def __init__(self, mixing: Mixing = Mixing(), n_step: int = 1, **kwargs: Any) -> None:
        """Further options are those of `QAgent`.

        Args:
            mixing: The network from the players' values and the team's state to the team's value.
            n_step: Environment steps in a return. Longer ones also count the exploration of all players.
        """
        super().__init__(mixing=mixing, n_step=n_step, **kwargs)


class CQL(QAgent):
    """Conservative Q-learning from a data set, for discrete actions (Kumar et al., 2020)."""

    usual_data = "OfflineDataModule"

    def __init__(self, conservative: Conservative = Conservative(), n_step: int = 1, **kwargs: Any) -> None:
        """Further options are those of `QAgent`.

        Args:
            conservative: The penalty on actions that the data lacks.
            n_step: Environment steps in a return. Longer ones follow the data's policy, not the learned one.
        """
        super().__init__(conservative=conservative, n_step=n_step, **kwargs)


class BCQ(QAgent):
    """Batch-constrained Q-learning from a data set, for discrete actions (Fujimoto et al., 2019)."""

    usual_data = "OfflineDataModule"

    def __init__(self, constraint: BatchConstraint = BatchConstraint(), n_step: int = 1, **kwargs: Any) -> None:
        """Further options are those of `QAgent`.

        Args:
            constraint: The limit to actions that the data makes likely.
            n_step: Environment steps in a return. Longer ones follow the data's policy, not the learned one.
        """
        super().__init__(constraint=constraint, n_step=n_step, **kwargs)
