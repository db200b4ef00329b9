"""The base of agents that learn a game from its rules, like AlphaZero and AfterstateTD."""

from collections.abc import Sequence
from typing import Any, cast

from torch import Tensor

from lit_rl.errors import check_number, check_sizes
from lit_rl.functional import game_returns
from lit_rl.networks.boards import BoardNetwork, Mirror
from lit_rl.networks.layers import Layers
from lit_rl.policies.search.players import GamePolicy
from lit_rl.training.agent import Agent
from lit_rl.training.encoder_options import EncoderSource
from lit_rl.types.batches import Batch, Rollout
from lit_rl.types.games import Symmetry
from lit_rl.types.needs import Needs


class GameAgent(Agent):
    """Learns from a `SelfPlayDataModule`. Its values are results from −1 to 1, with no discount.

    A subclass defines `make_policy`, `prepare_rollout` and `loss`.
    """

    usual_data = "SelfPlayDataModule"
    has_move_logits = False

    def __init__(
        self,
        hidden_sizes: Sequence[int] = (128, 64),
        layer_norm: bool = True,
        trace_lambda: float = 0.5,
        encoder: EncoderSource = "flatten",
        **kwargs: Any,
    ) -> None:
        """Further options are those of `Agent`, without `gamma` and `reward_scale`.

        Args:
            hidden_sizes: The widths of the hidden layers.
            layer_norm: Normalise each hidden layer.
            trace_lambda: From 0, which trusts the next estimate of a position, to 1, which waits for the game's end.
            encoder: What turns observations into features. `grid` gives a board convolutions, which cost far more.
        """
        super().__init__(gamma=1.0, reward_scale=1.0, encoder=encoder, **kwargs)
        self.layers = Layers(check_sizes(hidden_sizes), layer_norm, self.activation, residual=self.residual)
        self.trace_lambda = check_number("trace_lambda", trace_lambda, "[0, 1]")

    def make_policy(self) -> GamePolicy:
        """Join the networks into the policy that plays."""
        raise NotImplementedError

    def prepare_rollout(self, rollout: Rollout) -> Rollout:
        """From the moves `[G, T]` of G games to the rows `[G × T]` that batches are drawn from."""
        raise NotImplementedError

    def make_networks(self, features: int) -> None:
        (board,) = self.spaces.observations.leaves.values()
        moves = self.spaces.actions.mask_size
        self.mirror = Mirror(board.shape, moves)
        self.network = BoardNetwork(features, self.layers, moves if self.has_move_logits else None)

    def adopt_mirror(self, mirror: Symmetry) -> None:
        """Take a game's mirror, if the run has only just begun."""
        if not self.clock.updates:
            self.mirror.adopt(mirror)

    def data_needs(self) -> Needs:
        return Needs(rules=True)

    @property
    def game_policy(self) -> GamePolicy:
        return cast(GamePolicy, self._live_policy())

    def observe(self, batch: Batch) -> None:
        obs, extras = board_and_extras(batch)
        self.inputs.observe(self.game_policy.packed(self.mirror(obs, extras["side"])), None)

    def position_returns(self, rollout: Rollout, is_followed: Tensor | None = None) -> Tensor:
        """The λ-returns `[G, T]` of the positions before the moves. Only moves that are `is_followed` pass any back."""
        assert rollout.extras is not None
        assert rollout.next_sign is not None
        trace = self.trace_lambda if is_followed is None else self.trace_lambda * is_followed
        return game_returns(rollout.extras["value"], rollout.reward, rollout.terminated, rollout.next_sign, trace)

    def _join_policy(self) -> None:
        self._actor = self.make_policy().acting


def board_and_extras(batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
    """The observations of a batch from self-play, and what the policy emitted beside them."""
    assert isinstance(batch, Rollout)
    assert isinstance(batch.obs, Tensor)
    assert batch.extras is not None
    return batch.obs, dict(batch.extras.items())
