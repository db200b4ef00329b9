"""Steps environments with a policy in this process, and tells a recorder what happened."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_warn

from lit_rl.backend.arrays import HOST, Array, Arrays, moved
from lit_rl.backend.transfers import download
from lit_rl.data.collection.collector import Behaviour, Collector, Recorder
from lit_rl.data.collection.stagger import Share, Stagger
from lit_rl.envs.base import Envs, Episode, Step, forgetting, state_rows
from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.games.opponents import OpponentSource
from lit_rl.errors import ConfigError, EnvError
from lit_rl.metrics.summaries import RunningSummaries
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Exploring, Observed, PolicyState, check_actions

T = TypeVar("T")

STORED_ALIVE = "/alive"  # checkpoints keep who is present among the leaves


@dataclasses.dataclass(frozen=True)
class TrainingEnvs:
    """How to open the training environments of one process. Most fields are those of `EnvFactory.open`."""

    make_env: EnvFactory
    count: int
    vectorization: str
    opponent: OpponentSource | None
    device: torch.device
    seed: int
    with_state: bool
    bootstrap_success: bool | None
    is_in_actor: bool

    def open_collector(self, needs: Needs, behaviour: Behaviour, seeds: np.random.Generator) -> "LocalCollector":
        envs = self.make_env.open(
            self.count,
            self.vectorization,
            self.opponent,
            device=self.device,
            seed=self.seed,
            with_state=self.with_state,
        )
        try:
            if envs.count != self.count:
                raise self._wrong_count(envs)
            envs.bootstrap_success(self.bootstrap_success)
            envs.use_for_training()
            return LocalCollector(envs, needs, behaviour, seeds)
        except BaseException:
            envs.close()
            raise

    def _wrong_count(self, envs: Envs) -> ConfigError:
        found = f"{envs.name} has {envs.count:,} copies"
        fix = "a function that takes num_envs and uses it."
        if self.is_in_actor:
            return ConfigError(f"{found}, but an actor's share of num_envs is {self.count:,}. Pass {fix}")
        return ConfigError(f"{found}, but num_envs is {self.count:,}. Set num_envs={envs.count}, or pass {fix}")


class LocalCollector(Collector):
    """Keeps the training episodes going. Each gets a seed of its own, so that its actions can bring it back.

    A real machine is reset only when it is about to move, so that no action answers an old observation.
    """

    def __init__(self, envs: Envs, needs: Needs, behaviour: Behaviour, seeds: np.random.Generator) -> None:
        """Start an episode in every copy. `seeds` draws the seeds of episodes."""
        super().__init__(envs, behaviour)
        self.seeds = seeds
        self._stagger: Stagger | None = None
        self._autoresets = envs.autoresets and not (needs.on_policy and needs.whole_episodes)
        self._whole_teams = not needs.on_policy and (needs.whole_teams or bool(envs.spaces.groups))
        self._all = list(range(envs.count))
        self._seats = list(self._all)  # the agent's, in each copy's next game
        self._just_ended: Sequence[Episode | None] = ()
        self._closed_state: object = None
        self._state: PolicyState | None = None
        self._awaits_reset = envs.is_hardware
        spaces = envs.spaces
        if envs.is_hardware and not (spaces.actions.discrete or spaces.players):
            self.observed = Observed(
                {name: np.zeros((1, *leaf.shape), leaf.dtype) for name, leaf in spaces.leaves.items()}
            )
        else:  # only a reset shows whether there are masks
            self.observed = self._reset(self._all)
        self._ladder = behaviour.ladder.repeat(spaces.team_size)

    def attach(self, recorder: Recorder, arrays: Arrays) -> None:
        super().attach(recorder, arrays)
        self._ladder = moved(self._ladder, arrays)
        if not self._awaits_reset:
            recorder.begin(self.observed)

    def stagger_beyond(self, steps: int, share: Share | None = None) -> None:
        share = share or Share(0, self.envs.count)
        if share.all_copies > 1 and not self.envs.autoresets:
            self._stagger = Stagger(self.envs.count, steps, self.envs.time_limit(), share)

    def step(self) -> None:
        if self._awaits_reset:
            self._begin_all()
        policy = self.behaviour.source.acting
        observed = self.observed
        state = self._state
        if state is None:
            state = moved(policy.initial_state(observed.rows), self.arrays)
        decision = policy.decide(observed, state, self._exploring())
        if self.arrays is self.envs.arrays:
            step = self._step_and_restart(decision.actions)
        else:  # one copy each way
            actions = moved(decision.actions, self.envs.arrays)
            if self.envs.arrays is HOST:
                check_actions(actions)
            step = moved(self._step_and_restart(actions), self.arrays)
        if self.penalty_weight is not None:
            step = self._with_weighted_penalties(step)
        self._record(observed, state, decision, step)
        self._state = step.carry(decision.state)

    def renew_cache(self, names: Iterable[str], steps: Iterable[tuple[Observed, PolicyState]]) -> None:
        if self._state is None:
            return
        policy = self.behaviour.source.acting
        state = self._state
        for observed, stored in steps:
            state = policy.decide(observed, {**state, **stored}).state
        self._state = {**self._state, **{name: state[name] for name in names}}

    def play_whole_episodes(self, max_steps: int) -> list[list[int]]:
        """Step each copy until its episode ends. Returns the copies that took each step, then those that go on."""
        if self._awaits_reset:
            self._begin_all()
        policy = self.behaviour.source.acting
        exploring = self._exploring()
        observed = self.observed
        state = policy.initial_state(observed.rows)
        copies = self._all
        active = [copies]
        while copies and len(active) <= max_steps:
            decision = policy.decide(observed, state, exploring)
            step = self._with_weighted_penalties(self.envs.step(decision.actions, copies))
            self.recorder.record(observed, state, decision, step)
            observed = step.reached
            state = step.carry(decision.state)
            if any(step.episodes):
                self._finished += filter(None, step.episodes)
                running = [position for position, episode in enumerate(step.episodes) if episode is None]
                rows = np.array(self.envs.rows(running), np.intp)
                observed = observed.take(rows)
                state = state_rows(state, rows)
                copies = [copies[position] for position in running]
            active.append(copies)
        return active

    def restart_all(self) -> None:
        if self.envs.is_hardware:
            self._awaits_reset = True
        else:
            self._begin_all()

    def start_anew(self, seeds: np.random.Generator) -> None:
        self.seeds = seeds
        self.restart_all()

    def ask_envs(self, question: Callable[[Envs], T]) -> T:
        return question(self.envs)

    def change_envs(self, topic: str, change: Callable[[Envs], object]) -> None:
        change(self.envs)

    def just_ended(self) -> dict[int, Episode]:
        if self._autoresets:
            return self.envs.just_ended()
        return {copy: episode for copy, episode in enumerate(self._just_ended) if episode}

    def report(self, summaries: RunningSummaries, *, keep: bool = False) -> int:
        if self._autoresets:
            return self.envs.report(summaries, keep=keep)
        return super().report(summaries, keep=keep)

    def finish(self) -> None:
        self._closed_state = self.envs.state_dict()

    def state_dict(self) -> dict[str, Any]:
        (obs, mask, alive, _), state = download((self.observed, self._state))
        return {
            **super().state_dict(),
            "envs": self._closed_state or self.envs.state_dict(),
            "seeds": self.seeds.bit_generator.state,
            "seats": list(self._seats),
            "obs": obs if alive is None else {**obs, STORED_ALIVE: alive},
            "mask": mask,
            "policy": state,
            "stagger": None if self._stagger is None else self._stagger.state_dict(),
        }

    def load_state_dict(self, saved: dict[str, Any], *, with_recorder: bool) -> None:
        super().load_state_dict(saved, with_recorder=with_recorder)
        self.seeds.bit_generator.state = saved["seeds"]
        if self._stagger is not None and saved["stagger"] is not None:
            self._stagger.load_state_dict(saved["stagger"])
        if self.envs.seats > 1:
            self._seats = saved["seats"]
        if self.envs.is_hardware:
            self.envs.restore(saved["envs"])
            return

        alive = saved["obs"].pop(STORED_ALIVE, None)
        mask = saved["mask"]
        if mask is None and self.observed.mask is not None:  # the run has learned without masks so far
            mask = np.ones((Observed(saved["obs"]).rows, self.observed.mask.shape[1]), bool)
        restored = self._restore(saved["envs"], Observed(saved["obs"], mask, alive))
        self.observed, begins = moved(restored, self.arrays)
        self._state = None if saved["policy"] is None else forgetting(moved(saved["policy"], self.arrays), begins)
        if not with_recorder:
            self.recorder.begin(self.observed)
        elif begins is not None:
            self.recorder.begin(self.observed, begins)

    def _exploring(self) -> Exploring:
        behaviour = self.behaviour
        is_warming_up = behaviour.clock.env_steps < behaviour.warmup_steps
        return Exploring(self.arrays.generator(behaviour.rng), is_warming_up, self._ladder)

    def _begin_all(self) -> None:
        self._awaits_reset = False
        self.observed = moved(self._reset(self._all), self.arrays)
        self._state = None
        self.recorder.begin(self.observed)
        if self._stagger is not None:
            self._stagger.restart()

    def _with_weighted_penalties(self, step: Step) -> Step:
        if self.penalty_weight is None:
            return step
        relief = 1 - self.penalty_weight()

        def weighted(rewards: Array) -> Array:
            penalties = rewards * (rewards < 0)
            relieved: Array = rewards - relief * penalties
            return relieved

        turns = step.turns and step.turns._replace(rewards=weighted(step.turns.rewards))
        return step._replace(reward=weighted(step.reward), turns=turns)

    def _step_and_restart(self, actions: Array) -> Step:
        step = self.envs.step(actions)
        if self._whole_teams and step.replaced is not None and (step.replaced & step.reached.alive).any():
            raise EnvError(
                f"Players of {self.envs.name} join within an episode. From a replay they can only learn as independent "
                "learners without groups. Use that, or an agent that learns from rollouts."
            )
        self._just_ended = step.episodes
        cut = [] if self._stagger is None else self._stagger.due_after(step.episodes)
        if not cut and not any(step.episodes):
            return step
        ended = self.just_ended()
        self._finished += ended.values()
        following, begins = self._restart(step.reached, sorted([*ended, *cut]))
        if cut:  # as at a time limit
            step = step._replace(ended=begins if step.ended is None else step.ended | begins)
        return step._replace(following=following, begins=begins)

    def _reset(self, copies: list[int]) -> Observed:
        if self._autoresets:
            return self.envs.reset(copies, [int(self.seeds.integers(2**30))]).reached
        seeds = self.seeds.integers(2**31, size=len(copies)).tolist()
        if self.envs.seats > 1:
            for position, copy in enumerate(copies):
                seeds[position] = self.envs.seated(seeds[position], self._seats[copy])
                self._seats[copy] += 1
        return self.envs.reset(copies, seeds).reached

    def _restart(self, observed: Observed, copies: list[int]) -> tuple[Observed, np.ndarray]:
        """Begin new episodes in these copies. Returns what all copies show, and the rows `[R]` that began."""
        first = self._reset(copies)
        rows = self.envs.rows(copies)
        begins = np.zeros(observed.rows, bool)
        begins[rows] = True
        if copies == self._all:
            return first, begins
        return observed.with_rows(rows, first), begins

    def _restore(self, saved: object, observed: Observed) -> tuple[Observed, np.ndarray | None]:
        """Put the copies back where they showed `observed`, and restart those that cannot get there.

        Returns what they show now, and the rows that began a new episode, if any.
        """
        envs = self.envs
        if saved is None or envs.autoresets:
            rank_zero_warn(
                f"The copies of the vector environment {envs.name} cannot be put back where they were. The run keeps "
                "all that it has learned and stored, and goes on with new episodes, so the resume is not exact."
            )
            return self._restart(observed, self._all)
        shown = envs.restore(saved)

        # A large team's state is taken from its environment, whatever the form in which it was saved.
        for name, leaf in envs.spaces.shared_leaves.items():
            blank = np.zeros((envs.spaces.team_size, *envs.spaces.shape_in_row(name)), leaf.dtype)
            observed.obs[name] = np.concatenate([blank if one is None else one.obs[name] for one in shown])
        lost = [copy for copy in self._all if not _is_same(observed.take(np.array(envs.rows([copy]))), shown[copy])]
        if not lost:
            return observed, None
        warnings.warn(
            f"{len(lost)} of {envs.count} copies of {envs.name} did not return to the saved "
            "observation, so their episodes end as truncated and the resume is not exact. State that "
            "outlives a reset needs `state_dict` and `load_state_dict` on the environment or wrapper.",
            stacklevel=1,
        )
        return self._restart(observed, lost)


def _is_same(saved: Observed, shown: Observed | None) -> bool:
    if shown is None:
        return False
    if saved.mask is not None and shown.mask is not None and not np.array_equal(saved.mask, shown.mask):
        return False
    return all(np.array_equal(shown.obs[name], leaf) for name, leaf in saved.obs.items())
