"""A vector environment in any autoreset mode, as a source whose steps never cross a reset."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from lit_rl.backend.arrays import Array
from lit_rl.envs.base import Episode
from lit_rl.envs.interventions import Intervention
from lit_rl.envs.reseeding import warn_of_new_episodes
from lit_rl.envs.simulators.checks import Checks
from lit_rl.envs.simulators.infos import Info
from lit_rl.envs.simulators.interventions import InterventionReader
from lit_rl.envs.simulators.scores import Scoreboard
from lit_rl.envs.simulators.simulator import Outcome, Simulator
from lit_rl.envs.sources import Source, Step
from lit_rl.errors import ConfigError
from lit_rl.metrics.summaries import RunningSummaries
from lit_rl.spaces.values import MisfitError
from lit_rl.types.protocols import Observed


class VectorSource(Source):
    """Every step has the same shapes, whichever copies end, so a device needs no word from the host."""

    def __init__(self, simulator: Simulator, frame_stack: int, seeds: np.random.Generator) -> None:
        self.simulator, self.seeds, self.count, self.name = simulator, seeds, simulator.count, simulator.name
        if 1 < frame_stack != simulator.frame_stack > 1:
            raise ConfigError(f"{self.name} stacks {simulator.frame_stack} frames itself, so drop frame_stack.")
        self.frame_stack, self._has_started = max(frame_stack, simulator.frame_stack), False
        self._last_ended: Array | None = None
        self._interventions: InterventionReader | None = None

    def start(self, seed: int | None = None) -> Observed:
        # Copy i gets the seed plus i, which must stay within 31 bits.
        try:
            first = self.simulator.reset(int(self.seeds.integers(2**30)) if seed is None else seed % 2**30)
        except MisfitError as error:
            raise self.simulator.error(f"{error.found}. {error.fix}") from error
        if is_first := not self._has_started:
            self._settle()
        self.scoreboard.restart()
        self._checks.restarted()
        self._checks.values(first)
        self._resetting: Array | None = None  # [E], in the next-step mode: the copies that have just ended
        self._check_masks(first, None)
        if is_first:
            self.check()
        self._shown = first
        self._frames = {name: self._repeated(leaf) for name, leaf in first.obs.items() if self.frame_stack > 1}
        return first._replace(obs=self._frames or first.obs)

    def step(self, actions: Array) -> Step:
        try:
            return self._step(actions)
        except MisfitError as error:
            raise self.simulator.error(f"{error.found}. {error.fix}") from error

    def _step(self, actions: Array) -> Step:
        xp, mode, checks = self.arrays, self.simulator.mode, self._checks
        try:
            outcome = self.simulator.step(actions)
        except AssertionError as error:
            if self._last_ended is None or mode is AutoresetMode.DISABLED or (error.args and "[" not in str(error)):
                raise
            raise checks.wrong_mode("refused to step a copy that had ended, as DISABLED does") from error
        checks.outcome(outcome)
        ended = outcome.terminated | outcome.truncated
        self._last_ended = some_ended = ended if xp.may_have_any(ended) else None
        intervention = None
        if outcome.with_intervention is not None:
            intervention = self._intervention(outcome.with_intervention, actions, ended)
        self.scoreboard.add(outcome, some_ended, self._resetting)
        terminated = outcome.terminated if outcome.lost_life is None else outcome.terminated | outcome.lost_life
        shown = outcome.observed
        step = Step(shown, outcome.reward, self._by_row(terminated), shown, intervention=intervention)
        if some_ended is not None:
            step = step._replace(ended=self._by_row(ended))
        checks.values(shown)
        if mode is AutoresetMode.NEXT_STEP:
            step = self._reset_on_next_step(step, outcome, some_ended)
        elif mode is AutoresetMode.SAME_STEP:
            step = self._reset_on_same_step(step, outcome, ended)
        elif step.ended is not None and (first := self.simulator.reset_ended(ended)) is not None:
            checks.values(first)
            if self.simulator.shows_same_state_again:
                checks.others_untouched(shown, first, step.ended)
            step = step._replace(following=self._merged(step.ended, first, shown), begins=step.ended)
        step = self._with_usable_masks(step) if shown.mask is not None else step
        self._shown = step.following
        return step if self.frame_stack == 1 else self._stacked(step)

    def just_ended(self) -> dict[int, Episode]:
        return self.scoreboard.just_ended()

    def report(self, summaries: RunningSummaries, *, keep: bool = False) -> int:
        self._checks.read()
        self._checks.tell_of_left_out_steps()
        return self.scoreboard.report(summaries, keep=keep)

    def check(self) -> None:
        """Raise what a device has found wrong."""
        self._checks.read()

    def state_dict(self) -> dict[str, Any]:
        return {"envs": None, "seeds": self.seeds.bit_generator.state}

    def restore(self, saved: dict[str, Any], observed: Observed) -> tuple[Observed, Array]:
        warn_of_new_episodes(self.name)
        self.seeds.bit_generator.state = saved["seeds"]
        return self.start(), ~self.arrays.zeros(self.simulator.rows, bool)

    def _settle(self) -> None:
        simulator = self.simulator
        self._has_started, self.arrays, self.spaces = True, simulator.arrays, simulator.spaces
        if self.frame_stack > simulator.frame_stack:
            stacked = batch_space(simulator.spaces.observation_space, self.frame_stack)
            critic = self.spaces.critic_space and batch_space(self.spaces.critic_space, self.frame_stack)
            self.spaces = dataclasses.replace(self.spaces, observation_space=stacked, critic_space=critic)
        self.scoreboard, self._checks = Scoreboard(self.arrays, self.count, simulator.info_keys), Checks(simulator)

    def _intervention(self, info: Info, actions: Array, ended: Array) -> Intervention | None:
        if self._interventions is None:
            self._interventions = InterventionReader(self.simulator, self._checks)
        intervention = self._interventions.read(info, actions, self._shown.mask, ended, self._resetting)
        if intervention is not None:
            self.scoreboard.count_interventions(intervention.rows)
        return intervention

    def _reset_on_next_step(self, step: Step, outcome: Outcome, ended: Array | None) -> Step:
        """The step after an end ignores its action and shows the new episode."""
        resetting, self._resetting = self._resetting, ended
        if resetting is None:
            return step
        self._checks.only_reset(outcome, resetting)
        rows = self._by_row(resetting)
        return step._replace(begins=rows, void=rows)

    def _reset_on_same_step(self, step: Step, outcome: Outcome, ended: Array) -> Step:
        if (final := outcome.final) is None:
            self._checks.without_final(outcome, ended)
            # Nothing is bootstrapped after a termination, so the observation before it can stand in for the last.
            final = self._shown
        if outcome.final is None or (final.mask is None and self.spaces.masked):
            unknown = outcome.truncated & ~outcome.terminated
            self._checks.leave_out(self._by_row(unknown), outcome.reward)
            final = final._replace(mask=self._shown.mask)
            step = step if step.ended is None else step._replace(void=self._by_row(unknown))
        if step.ended is None:
            return step
        self._checks.values(reached := self._merged(step.ended, final, step.reached))
        return step._replace(reached=reached, begins=step.ended)

    def _with_usable_masks(self, step: Step) -> Step:
        """A last observation may have no legal action. One that is bootstrapped from, or acted on, gets all."""
        resetting = None if self._resetting is None else self._by_row(self._resetting)
        self._check_masks(step.following, resetting)
        if step.ended is None:
            return step
        reached = self._allowing_all(step.reached, step.ended & ~step.terminated)
        following = step.following if resetting is None else self._allowing_all(step.following, resetting)
        return step._replace(reached=reached, following=following)

    def _check_masks(self, observed: Observed, exempt: Array | None) -> None:
        if observed.mask is not None:
            stuck = ~self.spaces.actions.has_legal_action(observed.mask)
            what = "no mask, or one with no legal action, though the episode goes on"
            self._checks.forbid(stuck if exempt is None else stuck & ~exempt, what)

    def _allowing_all(self, observed: Observed, rows: Array) -> Observed:
        assert observed.mask is not None
        stuck = rows & ~self.spaces.actions.has_legal_action(observed.mask)
        return observed._replace(mask=observed.mask | stuck[:, None])

    def _stacked(self, step: Step) -> Step:
        """An episode's first frame repeats, as it does where the storage rebuilds a stack."""
        xp, newest = self.arrays, step.reached.obs
        reached = {name: xp.concatenate([old[:, 1:], newest[name][:, None]], 1) for name, old in self._frames.items()}
        self._frames = reached
        if step.begins is not None:
            firsts = {name: self._repeated(leaf) for name, leaf in step.following.obs.items()}
            self._frames = {name: xp.merged(step.begins, firsts[name], reached[name]) for name in reached}
        following = step.following._replace(obs=self._frames)
        return step._replace(reached=step.reached._replace(obs=reached), following=following)

    def _repeated(self, frames: Array) -> Array:
        return self.arrays.stack([frames] * self.frame_stack, 1)

    def _merged(self, rows: Array, chosen: Observed, others: Observed) -> Observed:
        merged = self.arrays.merged
        obs = {name: merged(rows, chosen.obs[name], leaf) for name, leaf in others.obs.items()}
        return Observed(
            obs, None if chosen.mask is None or others.mask is None else merged(rows, chosen.mask, others.mask)
        )

    def _by_row(self, flags: Array) -> Array:
        players = self.spaces.team_size
        return flags if players == 1 else self.arrays.repeat(flags, players)
