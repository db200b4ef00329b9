"""What a DataModule collects with: something that keeps episodes going, and tells a recorder of each step."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

import numpy as np

from lit_rl.backend.arrays import HOST, Array, Arrays, moved
from lit_rl.data.return_sizes import ReturnSizes
from lit_rl.envs.base import Envs, Episode, Step, quantities
from lit_rl.metrics.summaries import RunningSummaries
from lit_rl.types.clock import Clock
from lit_rl.types.protocols import Decision, HasPolicy, Observed, PolicyState

T = TypeVar("T")


class Recorder(Protocol):
    """Takes the collected steps. It may keep all that it is given."""

    def begin(self, observed: Observed, rows: Array | None = None) -> None:
        """New episodes start in the rows that are True, by default in all."""

    def record(self, observed: Observed, state: PolicyState, decision: Decision, step: Step) -> None:
        """The policy met `observed` in `state`, and its `decision` led to `step`."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, saved: dict[str, Any]) -> None: ...


@dataclasses.dataclass
class Behaviour:
    """How training episodes are played.

    Attributes:
        source: The agent, or a snapshot of it.
        clock: What exploration follows.
        rng: What it draws from.
        ladder: `[E]`, from 0 to 1: each copy's place among those of all ranks.
        warmup_steps: Until the clock shows so many, an agent that has learned nothing acts at random.
    """

    source: HasPolicy
    clock: Clock
    rng: np.random.Generator
    ladder: np.ndarray
    warmup_steps: int = 0


class Collector:
    """Steps environments in this process as a `LocalCollector`, or in others as an `ActorCollector`."""

    recorder: Recorder
    observed: Observed  # what the next step starts from
    block_length = 1  # the steps of each copy that actors play with one set of weights
    runs_freely = False  # its environment does not wait to be stepped

    def __init__(self, envs: Envs, behaviour: Behaviour) -> None:
        self.envs = envs
        self.behaviour = behaviour
        self.arrays: Arrays = HOST  # where the policy and the recorder get theirs
        self.returns: ReturnSizes | None = None  # is told of each step, if it is set
        self.penalty_weight: Callable[[], float] | None = None  # gives the factor for negative rewards, if it is set
        self._finished: list[Episode] = []  # since the last report

    def attach(self, recorder: Recorder, arrays: Arrays) -> None:
        """Record from here on, starting with the present observations. The recorder's data is among `arrays`."""
        if arrays is not self.arrays:
            self.arrays = arrays
            self.observed = moved(self.observed, arrays)
        self.recorder = recorder

    def stagger_beyond(self, steps: int) -> None:
        """Keep the copies out of step where their episodes are longer than this, if they can be reset one by one."""
        raise NotImplementedError

    def step(self) -> None:
        """Record one step of every copy."""
        raise NotImplementedError

    def count_ready(self) -> int:
        """Where it `runs_freely`: how many steps can be recorded without waiting."""
        return 0

    def renew_cache(self, names: Iterable[str], steps: Iterable[tuple[Observed, PolicyState]]) -> None:
        """Make these entries of the state anew, by showing the policy the last `steps` with their stored state."""

    def pause(self) -> None:
        """Leave `envs` to the caller, until `restart_all`."""

    def halt(self) -> None:
        """Where it `runs_freely`: make no more steps than are asked for. A signal's handler may call this."""

    def restart_all(self) -> None:
        """Begin a new episode in every copy."""
        raise NotImplementedError

    def start_anew(self, seeds: np.random.Generator) -> None:
        """The same with other seeds, where a resume cannot be exact."""
        raise NotImplementedError

    def ask_envs(self, question: Callable[[Envs], T]) -> T:
        """What a function says of the environments, wherever they run. Call it before the first step."""
        raise NotImplementedError

    def change_envs(self, topic: str, change: Callable[[Envs], object]) -> None:
        """Apply a function to the environments before they play on. It may replace an earlier one on that topic."""
        raise NotImplementedError

    def just_ended(self) -> dict[int, Episode]:
        """The episodes that the last `step` ended, by copy. This waits for a device."""
        raise NotImplementedError

    def report(self, summaries: RunningSummaries, *, keep: bool = False) -> int:
        """Add and count the episodes that have ended, and forget them unless told to `keep` them.

        It raises what a device has found wrong meanwhile.
        """
        finished = self._finished
        if not keep:
            self._finished = []
        summaries.update(quantities(finished))
        return len(finished)

    def take_metrics(self) -> dict[str, float]:
        """Those of its own work since the last call."""
        return {}

    def finish(self) -> None:
        """Note where the copies are, so that the run can still be saved once they are closed."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return {
            "recorder": self.recorder.state_dict(),
            "returns": None if self.returns is None else self.returns.state_dict(),
        }

    def load_state_dict(self, saved: dict[str, Any], *, with_recorder: bool) -> None:
        if self.returns is not None and saved["returns"] is not None:
            self.returns.load_state_dict(saved["returns"])
        if with_recorder:
            self.recorder.load_state_dict(saved["recorder"])

    def _record(self, observed: Observed, state: PolicyState, decision: Decision, step: Step) -> None:
        self.recorder.record(observed, state, decision, step)
        if self.returns is not None:
            self.returns.add(step)
        if step.begins is not None:
            self.recorder.begin(step.following, step.begins)
        self.observed = step.following
