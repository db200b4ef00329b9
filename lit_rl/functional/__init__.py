"""The maths of lit_rl as pure tensor functions.

Shapes use B for the batch, D for action dimensions, K for the choices of a dimension, L for levels and N for
the atoms of a return distribution.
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
from lit_rl.functional.targets import bellman_target, munchausen_bonus, soft_mixture

__all__ = [
    "bellman_target",
    "categorical_loss",
    "cvar",
    "decode_bins",
    "dueling",
    "encode_bins",
    "fraction_loss",
    "mask_values",
    "masked_argmax",
    "masked_log_softmax",
    "munchausen_bonus",
    "near_tie_argmax",
    "pick",
    "project",
    "quantile_fractions",
    "quantile_loss",
    "soft_mixture",
    "zoom_in",
]
