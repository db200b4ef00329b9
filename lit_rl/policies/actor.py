"""Runs a policy on arrays: in evaluation mode, without gradient, and exploring if asked."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.backend.arrays import arrays_of
from lit_rl.backend.modules import EvaluationMode
from lit_rl.backend.transfers import download, upload
from lit_rl.errors import ConfigError
from lit_rl.policies.chunks import PLAN_STATE, ActionSequence, needs_plan, play_on
from lit_rl.policies.exploration import Exploration, Moment
from lit_rl.policies.queries import Request, apply_infos, read_query
from lit_rl.spaces import Spaces
from lit_rl.spaces.codecs import Codec
from lit_rl.types.batches import Observation
from lit_rl.types.clock import Clock
from lit_rl.types.protocols import ABSENT, Decision, Exploring, Observed, PolicyState, check_actions, having_taken

TensorState = dict[str, Tensor]


class Sampled(NamedTuple):
    """What one step of a policy gives.

    Attributes:
        actions: `[B, D]`, flat.
        state: What the next step starts from.
        choice: `[B, ...]`, an on-policy agent's raw sample, which comes back as `batch.choice`.
        extras: Any other tensors `[B, ...]`, which are stored with the step and come back as `batch.extras`.
    """

    actions: Tensor
    state: TensorState
    choice: Tensor | None = None
    extras: Mapping[str, Tensor] = {}


Advanced = tuple[Tensor, TensorState] | Sampled


class Steps(Protocol):
    """What an actor uses of its `Policy`."""

    spaces: Spaces
    codec: Codec
    snaps: bool
    has_memory: bool
    chunker: ActionSequence | None

    @property
    def rests_within_plans(self) -> bool: ...

    def step(self, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool, /) -> Sampled: ...

    def features(self, obs: Observation, state: TensorState, /) -> tuple[Tensor, TensorState]: ...

    def initial_arrays(self, batch_size: int, /) -> PolicyState: ...

    def modules(self) -> Iterator[nn.Module]: ...


class Actor:
    """Moves arrays to a policy and its actions back, and disturbs these during training."""

    def __init__(self, policy: Steps, exploration: Exploration | None, weight: Tensor) -> None:
        """`weight` is any that moves with the policy, and so tells its device quickly."""
        self.policy = policy
        self.spaces = policy.spaces
        self.rng = np.random.default_rng(torch.initial_seed())  # for `predict`; a run's own is saved with its data
        self.compiled: Callable[[Observation, Tensor | None, TensorState], Advanced | None] | None = None
        self._weight = weight
        self._codec = policy.codec
        self._gives_floats = not policy.spaces.actions.discrete
        self._plans = policy.chunker is not None
        self._rests_within_plans = policy.rests_within_plans
        self._untrained_exploration = exploration
        if exploration is not None:
            exploration.check(policy.codec)
        self.begin_run(Clock(), trained=False)

    @property
    def device(self) -> torch.device:
        return self._weight.device

    def begin_run(self, clock: Clock, *, trained: bool) -> None:
        """Follow a run's clock. With `trained`, its weights have learned before, and act from its first step."""
        self.clock = clock
        self.started_trained = trained
        self._exploration = self._untrained_exploration
        if self._exploration is not None:
            self._exploration = self._exploration.for_run(clock.total)
            if trained:
                self._exploration = self._exploration.for_trained_policy()
        self.evaluation_mode = EvaluationMode(self.policy.modules())

    def weights(self) -> list[Tensor]:
        """All the policy's parameters and buffers. A snapshot's come in the same order."""
        tensors: list[Tensor] = []
        for module in self.policy.modules():
            tensors += module.parameters(recurse=False)
            tensors += module.buffers(recurse=False)
        return tensors

    def of_one_group(self) -> "Actor":
        """Itself, for a call that takes the observations of players who are all alike."""
        return self

    def initial_state(self, batch_size: int) -> PolicyState:
        """The policy's state at the start of an episode, with that of the exploration."""
        state = self.policy.initial_arrays(batch_size)
        if self._exploration is None:
            return state
        return state | self._exploration.initial_state(batch_size, self._codec)

    def decide(self, observed: Observed, state: PolicyState, exploring: Exploring | None = None) -> Decision:
        """The actions for one step: greedy, unless `exploring` is given."""
        if exploring is None:
            return self._run(observed, state, exploring=False)
        if exploring.warming_up and not self.started_trained:
            if self.policy.has_memory:  # it must also see the steps that are played at random
                state = self._run(observed, state, exploring=True).state
            actions = self._codec.sample(exploring.rng, observed.rows, observed.mask)
            return Decision(actions, having_taken(actions, state))

        decision = self._run(observed, state, exploring=True)
        if self._exploration is None:
            return decision
        now = Moment(self.clock.env_steps, exploring.rng, exploring.ladder)
        taken = self._exploration.perturb(decision.actions, observed.mask, self._codec, now, decision.state)
        if self.policy.snaps:
            taken = self._codec.snap(taken)
        elif taken is decision.actions:
            return decision
        return Decision(taken, having_taken(taken, decision.state), decision.choice, decision.extras)

    def predict(self, request: Request, state: PolicyState | None) -> tuple[Any, PolicyState | None]:
        """Answer a call of `predict`, in the terms of the environment's spaces."""
        request = apply_infos(self.spaces, request)
        query = read_query(self.spaces, request.obs, request.action_masks, needs_masks=True)
        initial = self.initial_state(query.observed.rows)
        if state is not None:
            initial = query.resume({**initial, **state}, request.episode_start, request.reward)
        exploring = None if request.deterministic else Exploring(self.rng)
        decision = self.decide(query.observed, initial, exploring)
        return query.answer(self.spaces, decision.actions, decision.state)

    def advance(self, obs: Observation, mask: Tensor | None, state: TensorState, *, exploring: bool) -> Sampled:
        """The policy's `step` in evaluation mode. The fast path compiles this."""
        if not self.evaluation_mode.modules:
            return self.policy.step(obs, mask, state, exploring)
        with self.evaluation_mode:
            return self.policy.step(obs, mask, state, exploring)

    def tensors(self, observed: Observed, state: PolicyState) -> tuple[Observation, Tensor | None, TensorState]:
        """The observations, mask and state as `step` takes them, on the policy's device."""
        leaves, mask, alive, _ = observed
        if ABSENT in state:
            xp = arrays_of(state[ABSENT])
            absent = xp.zeros(observed.rows, bool) if alive is None else ~alive
            state = {**state, ABSENT: xp.cast(absent, np.float32)[:, None]}
        layout = self.spaces.observations
        if not self._weight.is_cpu:
            given: Any = (layout.pack({name: leaves[name] for name in layout.leaves}), mask, state)
            return upload(given, self.device) if _is_on_host(observed) else given  # type: ignore[no-any-return]

        obs: Observation
        if layout.nested:
            obs = {name: torch.from_numpy(leaves[name]) for name in layout.leaves}
        else:
            obs = torch.from_numpy(leaves[""])
        tensor_mask = None if mask is None else torch.from_numpy(mask)
        if not state:
            return obs, tensor_mask, {}
        return obs, tensor_mask, {name: torch.from_numpy(array) for name, array in state.items()}

    def metrics(self) -> dict[str, float]:
        """How much it explores at present."""
        if self._exploration is None or not self.clock.env_steps:
            return {}
        return self._exploration.metrics(self.clock.env_steps)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "compiled": None}  # a graph belongs to one run

    def _run(self, observed: Observed, state: PolicyState, *, exploring: bool) -> Decision:
        if self._plans and observed.mask is not None:
            raise ConfigError("A plan cannot heed the action masks of later steps, so this policy takes none.")
        if self._rests_within_plans and _is_on_host(observed):
            return self._run_where_due(observed, state, exploring=exploring)
        return self._run_all(observed, state, exploring=exploring)

    def _run_where_due(self, observed: Observed, state: PolicyState, *, exploring: bool) -> Decision:
        """Run the policy for the rows that need a new plan. The others play theirs on."""
        due = np.flatnonzero(needs_plan(state))
        takes_all_rows = exploring and self.compiled is not None  # a graph has one batch size
        if len(due) == observed.rows or (len(due) and takes_all_rows):
            return self._run_all(observed, state, exploring=exploring)
        actions, after = play_on(state)
        actions = actions.astype(self.spaces.actions.dtype)
        if not len(due):
            return Decision(actions, after)
        planned = self._run_all(
            observed.take(due), {name: rows[due] for name, rows in state.items()}, exploring=exploring
        )
        if planned.extras:  # they are stored for all rows or for none
            return self._run_all(observed, state, exploring=exploring)
        actions[due] = planned.actions
        for name in PLAN_STATE:
            after[name][due] = planned.state[name]
        return Decision(actions, after)

    def _run_all(self, observed: Observed, state: PolicyState, *, exploring: bool) -> Decision:
        tensors = self.tensors(observed, state)
        on_cpu = self._weight.is_cpu
        on_host = on_cpu or _is_on_host(observed)
        sampled: Any = None
        if exploring and self.compiled is not None:
            sampled = self.compiled(*tensors)
        if sampled is None:
            # Simulators and losses may not use the tensors of inference mode as they like.
            with torch.inference_mode() if on_host else torch.no_grad():
                sampled = self.advance(*tensors, exploring=exploring)
        if not on_host:
            return Decision(*sampled)

        actions, after, choice, extras = sampled
        if on_cpu and not after and not extras:  # the usual case, without a walk through the results
            decision = Decision(actions.numpy(), {}, None if choice is None else choice.numpy())
        else:
            decision = Decision(*download((actions, after, choice, dict(extras))))
        if self._gives_floats:
            check_actions(decision.actions)
        return decision


def _is_on_host(observed: Observed) -> bool:
    return isinstance(next(iter(observed.obs.values())), np.ndarray)
