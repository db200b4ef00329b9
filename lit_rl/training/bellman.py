"""The Bellman step that every return head shares."""

import warnings

from torch import Tensor

from lit_rl.functional import bellman_target
from lit_rl.metrics import probe
from lit_rl.networks.ensembles import SINGLE, Ensemble
from lit_rl.networks.heads import CategoricalHead, ReturnHead, Returns
from lit_rl.networks.readouts import Prediction

MAX_MASS_OUTSIDE_SUPPORT = 0.25


def backed_up(future: Returns, reward: Tensor, discount: Tensor, reward_scale: Tensor) -> Returns:
    """The returns `reward [B] + discount [B] · future [B, ..., N]`: the atoms move, and the weights stay."""
    atoms, weights = future
    if weights is not None and atoms.ndim == 1:  # a support that all rows share
        atoms = atoms.view(*[1] * (weights.ndim - 1), -1)
    return Returns(bellman_target(reward * reward_scale, discount, atoms), weights)


def note_fit(
    head: ReturnHead, ensemble: Ensemble, predicted: Prediction, target: Returns, weight: Tensor | None
) -> None:
    """Report a fit for the explained variance: each row's mean over its members, levels and dimensions."""
    probe.note_fit(lambda: (ensemble.per_row(head.returns(predicted).mean()), SINGLE.per_row(target.mean())), weight)


class SupportWatch:
    """Warns once if a categorical head's targets do not fit its support."""

    warned = False

    def check(self, head: ReturnHead, metrics: dict[str, float], rank: int) -> None:
        if self.warned or rank > 0 or not isinstance(head, CategoricalHead):
            return
        names = [name for name in metrics if name.endswith("/outside_support")]  # one for each group
        if not names:
            return
        worst = max(names, key=lambda name: metrics[name])
        outside = metrics[worst]
        if outside > MAX_MASS_OUTSIDE_SUPPORT:
            self.warned = True
            prefix = worst.removesuffix("outside_support")
            lowest = metrics[f"{prefix}target_min"]
            highest = metrics[f"{prefix}target_max"]
            warnings.warn(
                f"{outside:.0%} of the targets' mass falls outside the categorical head's support. "
                f"Targets ranged from {lowest:.4g} to {highest:.4g} even so. "
                "Set a wider v_min and v_max, or use a quantile head.",
                stacklevel=1,
            )
