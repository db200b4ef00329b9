"""Steps a source with a policy, and tells a recorder what happened."""

from typing import Any, Protocol

import numpy as np

from lit_rl.backend.arrays import Array, Arrays, moved
from lit_rl.backend.transfers import download
from lit_rl.envs.base import forgetting, state_rows
from lit_rl.envs.reseeding import ReseedingSource
from lit_rl.envs.sources import Source, Step, seen_from
from lit_rl.types.protocols import Decision, Exploring, Observed, Policy, PolicyState

STORED_ALIVE = "/alive"  # checkpoints keep who is present among the leaves


class Recorder(Protocol):
    """It may keep all that it is given."""

    def begin(self, observed: Observed, rows: Array | None = None) -> None:
        """New episodes start in the rows that are True, by default in all."""

    def record(self, observed: Observed, state: PolicyState, decision: Decision, step: Step) -> None:
        """The policy met `observed` in `state`, and its `decision` led to `step`."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, saved: dict[str, Any]) -> None: ...


class Collector:
    """All that it holds is where the source's arrays are."""

    recorder: Recorder

    def __init__(self, source: Source) -> None:
        self.source, self.observed = source, source.start()
        self._state: PolicyState | None = None

    def attach(self, recorder: Recorder, arrays: Arrays) -> None:
        """Record from here on, starting with the present observations. The recorder's data is among `arrays`."""
        if arrays is not self.source.arrays:
            self.source, self.observed = seen_from(arrays, self.source), moved(self.observed, arrays)
        self.recorder = recorder
        recorder.begin(self.observed)

    def step(self, policy: Policy, exploring: Exploring) -> None:
        """Take one step in every copy."""
        observed, state = self.observed, self._state
        if state is None:
            state = moved(policy.initial_state(observed.rows), self.source.arrays)
        decision = policy.decide(observed, state, exploring)
        step = self.source.step(decision.actions)
        self.recorder.record(observed, state, decision, step)
        if step.begins is not None:
            self.recorder.begin(step.following, step.begins)
        self.observed, self._state = step.following, step.carry(decision.state)

    def play_whole_episodes(self, policy: Policy, exploring: Exploring, max_steps: int) -> list[list[int]]:
        """Step each copy until its episode ends. Returns the copies that took each step, then those that go on."""
        source = self.source
        assert isinstance(source, ReseedingSource)
        observed, state = self.observed, policy.initial_state(self.observed.rows)
        active = [list(range(source.count))]
        while active[-1] and len(active) <= max_steps:
            decision = policy.decide(observed, state, exploring)
            step = source.step_some(active[-1], decision.actions)
            self.recorder.record(observed, state, decision, step)
            observed, state, copies = step.reached, step.carry(decision.state), active[-1]
            if ended := source.just_ended():
                running = [position for position in range(len(copies)) if position not in ended]
                rows = np.array(source.envs.rows(running), np.intp)
                observed, state, copies = observed.take(rows), state_rows(state, rows), [copies[at] for at in running]
            active.append(copies)
        return active

    def restart_all(self) -> None:
        self.observed, self._state = self.source.start(), None
        self.recorder.begin(self.observed)

    def state_dict(self) -> dict[str, Any]:
        (obs, mask, alive), state = download((self.observed, self._state))
        obs = obs if alive is None else {**obs, STORED_ALIVE: alive}
        shown = {"obs": obs, "mask": mask, "policy": state, "recorder": self.recorder.state_dict()}
        return {**self.source.state_dict(), **shown}

    def load_state_dict(self, saved: dict[str, Any], *, with_recorder: bool) -> None:
        alive = saved["obs"].pop(STORED_ALIVE, None)
        mask = saved["mask"]
        if mask is None and self.observed.mask is not None:  # the run has learned without masks so far
            mask = np.ones((Observed(saved["obs"]).rows, self.observed.mask.shape[1]), bool)
        before, arrays = Observed(saved["obs"], mask, alive), self.source.arrays
        self.observed, begins = self.source.restore(saved, before)
        self._state = None if saved["policy"] is None else forgetting(moved(saved["policy"], arrays), begins)
        if with_recorder:
            self.recorder.load_state_dict(saved["recorder"])
        if begins is not None or not with_recorder:
            self.recorder.begin(self.observed, begins if with_recorder else None)
