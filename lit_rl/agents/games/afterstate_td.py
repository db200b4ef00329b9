"""Learning the value of the position that a move leaves."""

from typing import Any

import torch

from lit_rl import functional as maths
from lit_rl.errors import check_number
from lit_rl.networks.boards import result_loss, value_of
from lit_rl.policies.search.gumbel import GumbelSearch
from lit_rl.policies.search.players import AfterstatePolicy
from lit_rl.training.game_agent import GameAgent, board_and_extras
from lit_rl.training.rollout_steps import flat
from lit_rl.types.batches import Rollout, fields_of, from_fields, map_fields
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Loss


class AfterstateTD(GameAgent):
    """TD-Gammon's method (Tesauro, 1995). It scores the position after each legal move, and takes the best.

        loss     the cross-entropy between the chance of winning after a move, and G

    G is the result if the game ends before another seat moves, and otherwise the λ-return of that seat's position.
    """

    pure = True

    def __init__(self, epsilon: float = 0.2, lr: float = 6e-3, **kwargs: Any) -> None:
        """Further options are those of `GameAgent`.

        Args:
            epsilon: The share of random moves in training. In backgammon the dice explore enough.
            lr: The learning rate at the start.
        """
        super().__init__(lr=lr, **kwargs)
        self.epsilon = check_number("epsilon", epsilon, "[0, 1]")

    def data_needs(self) -> Needs:
        return Needs(rules=True, afterstates=True)

    def make_policy(self) -> AfterstatePolicy:
        no_search = GumbelSearch(simulations=0)
        policy = AfterstatePolicy(self.spaces, self.inputs, self.encoder, self.mirror, self.network, no_search)
        policy.epsilon = self.epsilon
        return policy

    def prepare_rollout(self, rollout: Rollout) -> Rollout:
        """What follows a rollout's last move is not known yet, so that has no weight unless it ended the game."""
        assert rollout.next_sign is not None
        _, extras = board_and_extras(rollout)
        following = self.position_returns(rollout, is_followed=extras["is_greedy"]).roll(-1, 1)
        returns = torch.where(rollout.terminated, rollout.reward, rollout.next_sign * following)
        weight = torch.ones_like(returns)
        weight[:, -1] = rollout.terminated[:, -1]
        return from_fields(Rollout, map_fields(flat, {**fields_of(rollout), "returns": returns, "weight": weight}))

    def loss(self, batch: Rollout) -> Loss:
        assert batch.returns is not None
        obs, extras = board_and_extras(batch)
        win_logit, _ = self.game_policy.logits(obs, extras["side"], extras["next_sign"])
        errors = self.fit_errors(value_of(win_logit.detach()), batch.returns, batch.weight)
        total = maths.weighted_mean(result_loss(win_logit, batch.returns), batch.weight)
        return Loss(total, stats={"value_error": errors.abs() * batch.weight})
