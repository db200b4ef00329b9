"""The Bellman step that every return head shares."""

import warnings

from torch import Tensor

from lit_rl.functional import bellman_target
from lit_rl.metrics import probe
from lit_rl.networks.ensembles import SINGLE, Ensemble
from lit_rl.networks.heads import CategoricalHead, ReturnHead, Returns
from lit_rl.networks.readouts import Prediction

MAX_MASS_OUTSIDE_SUPPORT = 0.25


def backed_up(future: Returns, reward: Tensor, discount: Tensor, reward_scale: float) -> Returns:
    """The returns `[B, ..., N]` of windows with `reward [B]` and `discount [B]`, given those that follow them."""
    atoms, weights = future
    if weights is not None and atoms.ndim == 1:  # a support that all rows share
        atoms = atoms.view(*[1] * (weights.ndim - 1), -1)
    reward = reward if reward_scale == 1 else reward * reward_scale
    return Returns(bellman_target(reward, discount, atoms), weights)


def note_fit(
    head: ReturnHead, ensemble: Ensemble, predicted: Prediction, target: Returns, weight: Tensor | None
) -> None:
    """For the explained variance, of each row's mean over its members, levels and dimensions."""
    probe.note_fit(lambda: (ensemble.per_row(head.returns(predicted).mean()), SINGLE.per_row(target.mean())), weight)


class SupportWatch:
    """Warns once if a categorical head's targets do not fit its support."""

    warned = False

    def check(self, head: ReturnHead, metrics: dict[str, float], rank: int) -> None:
        shares = {
            name.removesuffix("outside_support"): x for name, x in metrics.items() if name.endswith("/outside_support")
        }
        own, outside = max(shares.items(), key=lambda pair: pair[1], default=("", 0))  # of the worst group, if any
        if isinstance(head, CategoricalHead) and outside > MAX_MASS_OUTSIDE_SUPPORT and not (self.warned or rank):
            self.warned, lowest, highest = True, metrics[f"{own}target_min"], metrics[f"{own}target_max"]
            warnings.warn(
                f"{outside:.0%} of the targets' mass falls outside the support [{head.v_min:g}, {head.v_max:g}]. "
                f"Targets ranged from {lowest:.4g} to {highest:.4g} even so. "
                "Widen v_min and v_max, or use a quantile head.",
                stacklevel=1,
            )
