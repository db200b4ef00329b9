"""Whether what a stored reward has beyond `compute_reward` can be carried over to another goal."""

import numpy as np

from lit_rl.errors import ConfigError

LEAST_UNUSUAL_STEPS = 5  # with another computed reward than the commonest, such as a sparse task's successes
LEAST_STEPS = 30
MOST_STEPS = 1000
LEAST_CORRELATION = 0.97
LEAST_SLOPE = 0.25


class RewardCheck:
    """Refuses differences that follow the computed reward, as those of a scale or of a bonus for success do.

    It judges once, as soon as the steps that it was given can tell.
    """

    def __init__(self) -> None:
        self.has_judged = False
        self._steps = np.empty((0, 2))  # the computed reward and the difference; those with the commonest come first

    def add(self, computed: np.ndarray, differences: np.ndarray) -> None:
        """Take in further steps `[N]`."""
        if len(self._steps) >= MOST_STEPS and (computed == self._steps[0, 0]).all():
            return
        steps = np.concatenate([self._steps, np.stack([computed, differences], 1)])
        values, counts = np.unique(steps[:, 0], return_counts=True)
        is_usual = steps[:, 0] == values[counts.argmax()]
        usual = steps[is_usual][:MOST_STEPS]
        unusual = steps[~is_usual][:MOST_STEPS]
        self._steps = np.concatenate([usual, unusual])
        if len(unusual) >= LEAST_UNUSUAL_STEPS and len(self._steps) >= LEAST_STEPS:
            self.has_judged = True
            weights = np.ones(len(self._steps))
            weights[: len(usual)] = min(len(unusual) / len(usual), 1)  # so that rare successes are not drowned
            self._judge(weights)

    def _judge(self, weights: np.ndarray) -> None:
        (computed_variance, covariance), (_, difference_variance) = np.cov(self._steps.T, aweights=weights)
        slope = covariance / computed_variance
        is_close = covariance**2 >= LEAST_CORRELATION**2 * computed_variance * difference_variance
        if abs(slope) >= LEAST_SLOPE and is_close:
            raise ConfigError(
                f"The stored rewards change {1 + slope:.3g} times as much as compute_reward does, as under a wrapper "
                "that scales them or a bonus for success, so hindsight cannot tell what another goal would have "
                "earned. Give the environment or the wrapper a compute_reward that includes this, or set "
                "hindsight.keep_reward_difference=false to pay new goals by compute_reward alone."
            )
