"""Learning a game from what a search finds in it."""

from collections.abc import Sequence
from typing import Any, cast

from lit_rl.errors import check_count, check_number
from lit_rl.networks.boards import result_loss, value_of
from lit_rl.policies.search.gumbel import GumbelSearch
from lit_rl.policies.search.players import SearchPolicy
from lit_rl.training.game_agent import GameAgent, board_and_extras
from lit_rl.training.rollout_steps import flat
from lit_rl.types.batches import Rollout, fields_of, from_fields, map_fields
from lit_rl.types.protocols import Loss


class AlphaZero(GameAgent):
    """AlphaZero (Silver et al., 2018), with the Gumbel search of Danihelka et al. (2022).

        loss     −Σ π′(a) log π(a)  +  the cross-entropy between the chance of winning and G

    π′ is the search's improved policy, and G the λ-return of its values along the game.
    """

    pure = True
    has_move_logits = True

    def __init__(
        self,
        simulations: int = 16,
        considered_moves: int = 16,
        value_scale: float = 0.15,
        rescale_values: bool = False,
        value_weight: float = 1.0,
        hidden_sizes: Sequence[int] = (80, 80),
        residual: bool = True,
        trace_lambda: float = 0.6,
        lr: float = 2e-3,
        **kwargs: Any,
    ) -> None:
        """Further options are those of `GameAgent`.

        Args:
            simulations: Positions that the search looks at for each move.
            considered_moves: The most moves that it tries in the position itself.
            value_scale: How far the values that it finds outweigh the network's prior.
            rescale_values: Stretch the values of a position's moves to the range 0 to 1 first, as the paper does.
            value_weight: The weight of the value's loss.
            hidden_sizes: The widths of the hidden layers, or of the residual blocks.
            residual: Each of the equal `hidden_sizes` is a residual block, with its own LayerNorm.
            trace_lambda: From 0, which learns the search's value, to 1, which waits for the game's end.
            lr: The learning rate at the start.
        """
        super().__init__(hidden_sizes=hidden_sizes, residual=residual, trace_lambda=trace_lambda, lr=lr, **kwargs)
        self.search = GumbelSearch(
            check_count("simulations", simulations), considered_moves, value_scale, rescale_values
        )
        self.value_weight = check_number("value_weight", value_weight, "(0, inf)")

    def make_policy(self) -> SearchPolicy:
        return SearchPolicy(self.spaces, self.inputs, self.encoder, self.mirror, self.network, self.search)

    def prepare_rollout(self, rollout: Rollout) -> Rollout:
        fields = {**fields_of(rollout), "returns": self.position_returns(rollout)}
        return from_fields(Rollout, map_fields(flat, fields))

    def loss(self, batch: Rollout) -> Loss:
        assert batch.returns is not None
        obs, extras = board_and_extras(batch)
        win_logit, log_policy = cast(SearchPolicy, self.game_policy).log_policy(obs, extras["side"], batch.mask)
        policy_loss = -(extras["policy"] * log_policy).sum(1).mean()
        value_loss = result_loss(win_logit, batch.returns).mean()
        stats = {
            "policy_loss": policy_loss.detach(),
            "value_loss": value_loss.detach(),
            "value_error": self.fit_errors(value_of(win_logit.detach()), batch.returns, None).abs(),
        }
        return Loss(policy_loss + self.value_weight * value_loss, stats=stats)
