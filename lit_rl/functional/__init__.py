"""The maths of lit_rl as pure tensor functions.

Shapes use B for the batch, D for action dimensions, K for the choices of a dimension, L for levels, N for the
atoms of a return distribution, T for time and P for players.
"""

from lit_rl.functional.choices import (
    dueling,
    mask_values,
    masked_argmax,
    masked_log_softmax,
    near_tie_argmax,
    pick,
)
from lit_rl.functional.coarse_to_fine import decode_bins, encode_bins, zoom_in
from lit_rl.functional.distributions import (
    categorical_loss,
    cvar,
    fraction_loss,
    project,
    quantile_fractions,
    quantile_loss,
)
from lit_rl.functional.imitation import conservative_loss, dominance_loss, margin_loss
from lit_rl.functional.policy_gradients import (
    clipped_policy_loss,
    discounted_returns,
    game_returns,
    generalized_advantages,
    hearing_weights,
    lambda_returns,
)
from lit_rl.functional.targets import (
    bellman_target,
    expectile_loss,
    munchausen_bonus,
    rescale,
    soft_mixture,
    unrescale,
    weighted_mean,
)

__all__ = [
    "bellman_target",
    "categorical_loss",
    "clipped_policy_loss",
    "conservative_loss",
    "cvar",
    "decode_bins",
    "discounted_returns",
    "dominance_loss",
    "dueling",
    "encode_bins",
    "expectile_loss",
    "fraction_loss",
    "game_returns",
    "generalized_advantages",
    "hearing_weights",
    "lambda_returns",
    "margin_loss",
    "mask_values",
    "masked_argmax",
    "masked_log_softmax",
    "munchausen_bonus",
    "near_tie_argmax",
    "pick",
    "project",
    "quantile_fractions",
    "quantile_loss",
    "rescale",
    "soft_mixture",
    "unrescale",
    "weighted_mean",
    "zoom_in",
]
