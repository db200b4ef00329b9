"""A library's vector environment in any autoreset mode, with steps that never cross a reset."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from lit_rl.backend.arrays import HOST, Array, moved
from lit_rl.envs.base import Envs, Episode, Step, Talk, first_step
from lit_rl.envs.goals import GoalRules, Judge
from lit_rl.envs.gym.adapter import layers_of, title_of
from lit_rl.envs.interventions import Intervention
from lit_rl.envs.simulators.checks import Checks
from lit_rl.envs.simulators.infos import Info
from lit_rl.envs.simulators.interventions import InterventionReader
from lit_rl.envs.simulators.scores import Scoreboard
from lit_rl.envs.simulators.simulator import RawStep, Simulator
from lit_rl.errors import ConfigError
from lit_rl.metrics.summaries import RunningSummaries
from lit_rl.runs.generators import keeping_global_generators
from lit_rl.spaces.values import MisfitError
from lit_rl.types.protocols import Observed


class VectorEnvs(Envs):
    """The E copies of a simulator. Every step has the same shapes, so a device needs no word from the host."""

    autoresets = True

    def __init__(self, simulator: Simulator, frame_stack: int) -> None:
        super().__init__(simulator.count, simulator.name, simulator.spaces, simulator.metadata)
        if frame_stack > 1 and simulator.frame_stack not in (1, frame_stack):
            raise ConfigError(f"{self.name} stacks {simulator.frame_stack} frames itself, so drop frame_stack.")
        self.simulator = simulator
        self.frame_stack = max(frame_stack, simulator.frame_stack)
        self.title = title_of(simulator.instances()[-1])
        self._has_started = False
        self._last_ended: Array | None = None
        self._interventions: InterventionReader | None = None
        self._idle_rng = np.random.default_rng(0)
        self._opened = contextlib.ExitStack()

    def reset(self, copies: Sequence[int], seeds: Sequence[int]) -> Step:
        try:
            first = self.simulator.reset(seeds[0] % 2**30)  # copy i gets that plus i, which must fit in 31 bits
        except MisfitError as error:
            raise self.simulator.error(f"{error.found}. {error.fix}") from error
        is_first = not self._has_started
        if is_first:
            self._settle()
        self._scoreboard.restart()
        self._checks.restarted()
        self._checks.values(first)
        self._resetting: Array | None = None  # [E], in the next-step mode: the copies that have just ended
        self._check_masks(first, None)
        if is_first:
            self._checks.read()
        self._shown = first
        if self.frame_stack > 1:
            self._frames = {name: self._repeated(leaf) for name, leaf in first.obs.items()}
            first = first._replace(obs=self._frames)
        return first_step(moved(first, HOST).take(np.array(self.rows(copies))), len(copies))

    def step(self, actions: Array, copies: Sequence[int] | None = None) -> Step:
        try:
            return self._step_all(actions) if copies is None else self._step_some(actions, copies)
        except MisfitError as error:
            raise self.simulator.error(f"{error.found}. {error.fix}") from error

    def unfinished_episode(self, copy: int) -> Episode:
        return self._scoreboard.unfinished(copy)

    def close(self) -> None:
        self._opened.close()
        self.simulator.close()

    def use_for_training(self) -> None:
        self.simulator.must_show_mode = True

    def bootstrap_success(self, wanted: bool | None) -> None:
        if self.spaces.players:
            super().bootstrap_success(wanted)
        else:
            self.simulator.bootstraps_success = self.simulator.pays_for_staying_solved if wanted is None else wanted

    def goal_judge(self, goal_space: gym.Space) -> Judge:
        inner = self.simulator.layers[-1]
        copies = getattr(inner, "envs", ())[:1]  # Gymnasium's vector environments leave the rules to their copies
        if isinstance(inner, gym.vector.AsyncVectorEnv):
            # Its `call` asks every worker, and ends those in which a rule fails. So one more copy is kept here.
            with keeping_global_generators():
                copies = [self._opened.enter_context(inner.env_fns[0]())]
                copies[0].reset(seed=0)
        layers = [*self.simulator.layers, *(layer for env in copies for layer in layers_of(env, gym.Wrapper))]
        return GoalRules(layers, goal_space, self.simulator.arrays.device).judge

    def render(self, talk: Talk | None = None) -> Any:
        return self.simulator.render()

    def report(self, summaries: RunningSummaries, *, keep: bool = False) -> int:
        self._checks.read()
        self._checks.tell_of_left_out_steps()
        return self._scoreboard.report(summaries, keep=keep)

    def just_ended(self) -> dict[int, Episode]:
        return self._scoreboard.just_ended()

    def _step_some(self, actions: np.ndarray, copies: Sequence[int]) -> Step:
        """Step these copies as if they were alone, on the host. The others take an idle action, unseen."""
        rows = np.array(self.rows(copies))
        all_actions = self._idle_actions()
        all_actions[rows] = actions
        if self.arrays is HOST:
            step = self._step_all(all_actions)
        else:
            step = moved(self._step_all(moved(all_actions, self.arrays)), HOST)
        ended = self.just_ended()
        if ended:
            self._checks.read()
        reached = step.reached.take(rows)
        return Step(
            reached=reached,
            reward=step.reward[rows],
            terminated=step.terminated[rows],
            following=reached,
            ended=np.repeat([copy in ended for copy in copies], self.spaces.team_size),
            intervention=None if step.intervention is None else step.intervention.take(rows),
            episodes=[ended.get(copy) for copy in copies],
        )

    def _idle_actions(self) -> np.ndarray:
        layout = self.spaces.actions
        rows = self.simulator.rows
        if layout.discrete:
            return layout.sample(self._idle_rng, rows, moved(self._shown.mask, HOST))
        return np.zeros((rows, layout.dims), layout.dtype).clip(layout.low, layout.high)

    def _step_all(self, actions: Array) -> Step:
        mode = self.simulator.mode
        checks = self._checks
        try:
            raw = self.simulator.step(actions)
        except AssertionError as error:
            if self._last_ended is None or mode is AutoresetMode.DISABLED or (error.args and "[" not in str(error)):
                raise
            raise checks.wrong_mode("refused to step a copy that had ended, as DISABLED does") from error
        checks.step(raw)
        ended = raw.terminated | raw.truncated
        some_ended = ended if self.arrays.may_have_any(ended) else None
        self._last_ended = some_ended
        intervention = None
        if raw.with_intervention is not None:
            intervention = self._intervention(raw.with_intervention, actions, ended)
        self._scoreboard.add(raw, some_ended, self._resetting)
        terminated = raw.terminated if raw.lost_life is None else raw.terminated | raw.lost_life
        ended_rows = None if some_ended is None else self._by_row(ended)
        shown = raw.observed
        checks.values(shown)
        step = Step(shown, raw.reward, self._by_row(terminated), shown, ended_rows, intervention=intervention)
        if mode is AutoresetMode.NEXT_STEP:
            step = self._reset_on_next_step(step, raw, some_ended)
        elif mode is AutoresetMode.SAME_STEP:
            step = self._reset_on_same_step(step, raw, ended)
        else:
            step = self._reset_on_request(step, ended)
        if shown.mask is not None:
            step = self._with_usable_masks(step)
        self._shown = step.following
        return step if self.frame_stack == 1 else self._stacked(step)

    def _settle(self) -> None:
        """Take over what the simulator's first reset has shown."""
        simulator = self.simulator
        self._has_started = True
        self.arrays = simulator.arrays
        self.spaces = simulator.spaces
        if self.frame_stack > simulator.frame_stack:
            stacked = batch_space(simulator.spaces.observation_space, self.frame_stack)
            critic = self.spaces.critic_space and batch_space(self.spaces.critic_space, self.frame_stack)
            self.spaces = dataclasses.replace(self.spaces, observation_space=stacked, critic_space=critic)
        self._scoreboard = Scoreboard(self.arrays, self.count, simulator.keys.info)
        self._checks = Checks(simulator)

    def _intervention(self, info: Info, actions: Array, ended: Array) -> Intervention | None:
        if self._interventions is None:
            self._interventions = InterventionReader(self.simulator, self._checks)
        intervention = self._interventions.read(info, actions, self._shown.mask, ended, self._resetting)
        if intervention is not None:
            self._scoreboard.count_interventions(intervention.rows)
        return intervention

    def _reset_on_next_step(self, step: Step, raw: RawStep, ended: Array | None) -> Step:
        """Mark the steps after an end as void, as they ignore their actions and show the new episodes."""
        resetting = self._resetting
        self._resetting = ended
        if resetting is None:
            return step
        self._checks.only_reset(raw, resetting)
        rows = self._by_row(resetting)
        return step._replace(begins=rows, void=rows)

    def _reset_on_same_step(self, step: Step, raw: RawStep, ended: Array) -> Step:
        """Put the last observations in `reached`, where the simulator shows the new episodes' first."""
        final = raw.final
        if final is None:
            self._checks.without_final(raw, ended)
            # Nothing is bootstrapped after a termination, so the observation before it can stand in for the last.
            final = self._shown
        if raw.final is None or (final.mask is None and self.spaces.masked):
            unknown = raw.truncated & ~raw.terminated
            self._checks.leave_out(self._by_row(unknown), raw.reward)
            final = final._replace(mask=self._shown.mask)
            if step.ended is not None:
                step = step._replace(void=self._by_row(unknown))
        if step.ended is None:
            return step
        reached = self._merged(step.ended, final, step.reached)
        self._checks.values(reached)
        return step._replace(reached=reached, begins=step.ended)

    def _reset_on_request(self, step: Step, ended: Array) -> Step:
        """Restart the copies that have ended, for a simulator that does not."""
        if step.ended is None:
            return step
        first = self.simulator.reset_ended(ended)
        if first is None:
            return step
        self._checks.values(first)
        if self.simulator.shows_same_state_again:
            self._checks.others_untouched(step.reached, first, step.ended)
        return step._replace(following=self._merged(step.ended, first, step.reached), begins=step.ended)

    def _with_usable_masks(self, step: Step) -> Step:
        """Allow all in a last observation without a legal action, if it is bootstrapped from or acted on."""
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
        """The step with stacks of frames. An episode's first frame repeats, as where the storage rebuilds a stack."""
        xp = self.arrays
        newest = step.reached.obs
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
        if chosen.mask is None or others.mask is None:
            return Observed(obs)
        return Observed(obs, merged(rows, chosen.mask, others.mask))

    def _by_row(self, flags: Array) -> Array:
        players = self.spaces.team_size
        return flags if players == 1 else self.arrays.repeat(flags, players)
