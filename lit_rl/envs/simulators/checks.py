"""What a vector environment must not do. The host sees it at once, and a device's findings are read at a logged row."""

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from lightning.pytorch.utilities import rank_zero_warn

from lit_rl.backend.arrays import HOST, Array
from lit_rl.backend.transfers import download
from lit_rl.envs.simulators.simulator import DECLARE_MODE, RawStep, Simulator
from lit_rl.errors import EnvError
from lit_rl.spaces.values import FLOAT32_MAX, choices_of
from lit_rl.types.protocols import Observed

SUSPECT_STEPS = 8  # steps after an end that must all look like resets before the mode is doubted
GIVE_FINAL = 'Put it in info["final_obs"], and a mask in info["final_info"]; in Isaac Lab, set compute_final_obs'
NEEDS_FINAL = 'data.bootstrap_success needs one in info["final_obs"]'


class Checks:
    """Watches a simulator's values, and whether it keeps to its autoreset mode."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._arrays = simulator.arrays
        self._left_out = self._arrays.zeros((), bool)
        self._lost_rewards = self._arrays.count(0)
        self._kept_a_reward = self._arrays.zeros((), bool)
        self._has_warned = False
        self._after_end: Array | None = None
        self._after_ends = self._arrays.count(0)  # steps after an end
        self._rewarded = self._arrays.count(0)  # those of them with a reward
        self._unrewarded = self._arrays.count(0)  # other steps without one

    def values(self, observed: Observed) -> None:
        """Observations must be finite, and within their spaces where those are discrete."""
        xp = self._arrays
        for name, space in self._simulator.spaces.leaves.items():
            leaf = observed.obs[name]
            what = f"observation {name}".strip()
            if space.dtype.kind == "f":
                finite = xp.isfinite(leaf) if space.dtype.itemsize <= 4 else abs(leaf) <= FLOAT32_MAX
                self.forbid(~finite, f"NaN or infinity in the {what}")
            elif not isinstance(space, spaces.Box):
                start, count = choices_of(space)
                outside = (leaf < xp.constant(start)) | (leaf >= xp.constant(start + count))
                self.forbid(outside, f"an {what} outside the space that it declares, {space}")

    def step(self, step: RawStep) -> None:
        """Rewards must be finite, and the step must suit the autoreset mode."""
        self.forbid(~self._arrays.isfinite(step.score), "a reward that is NaN or infinite")
        if step.reward is not step.score:
            self.forbid(~self._arrays.isfinite(step.reward), "a reward for the learner that is NaN or infinite")
        if step.final is not None and self._simulator.mode is not AutoresetMode.SAME_STEP:
            raise self.wrong_mode("gives final observations in its info, as SAME_STEP does")
        if self._simulator.must_show_mode:
            self._shows_mode(step)

    def only_reset(self, step: RawStep, copies: Array) -> None:
        """In the next-step mode, the step after an end is no transition."""
        acted = step.terminated | step.truncated
        is_bare = len(self._simulator.layers) == 1  # a wrapper may change a 0
        if self._simulator.resets_without_reward and (is_bare or self._simulator.declared_mode is None):
            acted = acted | (step.score != 0)
        self.forbid(copies & acted, self._mode_message("a reward or an end on the step after an end"))

    def others_untouched(self, before: Observed, after: Observed, restarted: Array) -> None:
        """Resetting some copies must leave the others as they were."""
        for name, leaf in before.obs.items():
            changed = self._arrays.zeroed(leaf != after.obs[name], restarted)
            self.forbid(changed, self._mode_message("new observations for copies outside the reset_mask"))

    def leave_out(self, copies: Array, reward: Array) -> None:
        """Steps at a time limit may be left out, unless they hold all that there is to learn."""
        paid = reward != 0
        self._left_out = self._left_out | copies.any()
        self._lost_rewards = self._lost_rewards + (paid & copies).sum()
        self._kept_a_reward = self._kept_a_reward | (paid & ~copies).any()
        what = "rewards only at time limits, for which it gives no final observation or no mask, so none is learned"
        self.forbid((self._lost_rewards >= SUSPECT_STEPS) & ~self._kept_a_reward, f"{what}. {GIVE_FINAL}")

    def without_final(self, step: RawStep, ended: Array) -> None:
        """Watch whether an environment that gives no final observation in truth resets on the next step."""
        after = self._arrays.zeros(len(ended), bool) if self._after_end is None else self._after_end
        self._after_end = ended
        idle = step.score == 0
        self._after_ends = self._after_ends + after.sum()
        self._rewarded = self._rewarded + (after & (~idle | ended)).sum()
        self._unrewarded = self._unrewarded + (~after & idle).sum()
        suspect = (self._after_ends >= SUSPECT_STEPS) & (self._rewarded == 0)
        message = "no final observation, and a reward of 0 after each end"
        if self._simulator.declared_mode:  # it is believed unless no other step is like those
            suspect = suspect & (self._unrewarded == 0)
            message += " and at no other step"
        self.forbid(suspect, self._mode_message(f"{message}, as NEXT_STEP does"))
        if self._simulator.bootstraps_success and step.success is not None:
            self.forbid(ended & (step.success > 0), f"a success with no final observation. {NEEDS_FINAL}")

    def restarted(self) -> None:
        self._after_end = None

    def forbid(self, flags: Array, what: str) -> None:
        """It is an error if any flag is set. On a device, `read` raises that."""
        if self._arrays is not HOST:
            self._simulator.note(flags, what)
        elif np.count_nonzero(flags):
            if np.ndim(flags):
                what += f" (first in copy {np.argwhere(flags)[0, 0] // self._simulator.spaces.team_size})"
            raise self._simulator.error(what)

    def read(self) -> None:
        """Raise what a device has found wrong."""
        for what, has_occurred in download(self._simulator.findings).items():
            if has_occurred:
                raise self._simulator.error(what)

    def tell_of_left_out_steps(self) -> None:
        if not self._has_warned and self._left_out:
            self._has_warned = True
            rank_zero_warn(
                f"{self._simulator.name} gives no final observation, or no mask for it, at a time limit, so each such "
                f"step is left out of the loss. {GIVE_FINAL}."
            )

    def wrong_mode(self, what: str) -> EnvError:
        return EnvError(f"{self._simulator.name} {self._mode_message(what)}.")

    def _shows_mode(self, first: RawStep) -> None:
        """Without a declared mode, first steps must be paid, so that `only_reset` can tell them from resets."""
        simulator = self._simulator
        simulator.must_show_mode = False
        if simulator.declared_mode is None and simulator.mode is AutoresetMode.NEXT_STEP and not first.score.any():
            raise self.wrong_mode("pays nothing in an episode's first step, which thus looks like a mere reset")

    def _mode_message(self, what: str) -> str:
        simulator = self._simulator
        if simulator.declared_mode is None:
            return f"{what}, and declares no autoreset mode. {DECLARE_MODE}"
        return f'{what}, but declares the autoreset mode {simulator.mode.name}. Correct its metadata["autoreset_mode"]'
