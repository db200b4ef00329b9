"""Runs an agent's networks to get actions: in evaluation mode, without gradient, and exploring if asked."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.backend.arrays import arrays_of
from lit_rl.backend.modules import EvaluationMode
from lit_rl.backend.transfers import download, upload
from lit_rl.errors import ConfigError
from lit_rl.policies.exploration import Exploration, Moment
from lit_rl.policies.queries import Request, apply_infos, read_query
from lit_rl.spaces import Spaces
from lit_rl.spaces.codecs import Codec
from lit_rl.types.batches import Observation
from lit_rl.types.clock import Clock
from lit_rl.types.protocols import ABSENT, Decision, Exploring, Observed, PolicyState, check_actions, having_taken

TensorState = dict[str, Tensor]


class Sampled(NamedTuple):
    """What an on-policy agent's `advance` returns while it explores."""

    actions: Tensor  # [B, D]
    state: TensorState
    choice: Tensor  # [B, ...], the raw sample, which comes back as `Rollout.choice`


Advanced = tuple[Tensor, TensorState] | Sampled


class Networks(Protocol):
    """What the actor uses of an agent."""

    def advance(self, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool, /) -> Advanced: ...

    def initial_state(self, batch_size: int, /) -> PolicyState: ...

    def forecast_returns(self, obs: Observation, mask: Tensor | None, state: TensorState, /) -> Tensor | None: ...

    def modules(self) -> Iterator[nn.Module]: ...

    def parameters(self) -> Iterator[nn.Parameter]: ...


class Behaviour(NamedTuple):
    """How actions for training differ from those that `advance` gives."""

    codec: Codec  # random actions are drawn from its bins
    exploration: Exploration | None = None
    snaps: bool = False  # move disturbed actions to the codec's nearest point
    has_memory: bool = False  # so the networks must also see the steps that are played at random


class Actor:
    """The `Policy` of an agent."""

    def __init__(self, networks: Networks, spaces: Spaces, behaviour: Behaviour, clock: Clock) -> None:
        self.spaces, self.clock, self._networks, self._behaviour = spaces, clock, networks, behaviour
        self.rng = np.random.default_rng(torch.initial_seed())  # for `predict`; a run's own is saved with its data
        self.compiled: Callable[[Observation, Tensor | None, TensorState], Advanced | None] | None = None
        self._layout, self._gives_floats = spaces.observations, not spaces.actions.discrete
        self._weight = next(networks.parameters())
        if behaviour.exploration is not None:
            behaviour.exploration.check(behaviour.codec)
        self.begin_run(clock, trained=False)

    @property
    def device(self) -> torch.device:
        return self._weight.device  # the LightningModule's own property is slow

    def begin_run(self, clock: Clock, *, trained: bool) -> None:
        """With `trained`, the run starts from weights that have learned before, and they act from its first step."""
        self.clock, self.started_trained, exploration = clock, trained, self._behaviour.exploration
        self._exploration = exploration.for_trained_policy() if trained and exploration else exploration
        self.evaluation_mode = EvaluationMode(self._networks.modules())

    def of_one_group(self) -> "Actor":
        """Itself, for a call that takes the observations of players who are all alike."""
        if self.spaces.groups:
            raise ConfigError(f"The players are in groups. Ask one, as in agent.group({self.spaces.groups[0].name!r}).")
        return self

    def initial_state(self, batch_size: int) -> PolicyState:
        own = {} if self._exploration is None else self._exploration.initial_state(batch_size, self._behaviour.codec)
        return {**self._networks.initial_state(batch_size), **own}

    def decide(self, observed: Observed, state: PolicyState, exploring: Exploring | None = None) -> Decision:
        if exploring is None:
            return self._run(observed, state, exploring=False)
        codec, _, snaps, has_memory = self._behaviour
        if exploring.warming_up and not self.started_trained:
            state = self._run(observed, state, exploring=True).state if has_memory else state
            actions = codec.sample(exploring.rng, observed.rows, observed.mask)
            return Decision(actions, having_taken(actions, state))
        decision = self._run(observed, state, exploring=True)
        if self._exploration is None:
            return decision
        actions, state, choice = decision
        now = Moment(self.clock.env_steps, exploring.rng, exploring.ladder)
        taken = self._exploration.perturb(actions, observed.mask, codec, now, state)
        if taken is actions and not snaps:
            return decision
        taken = codec.snap(taken) if snaps else taken
        return Decision(taken, having_taken(taken, state), choice)

    def predict(self, request: Request, state: PolicyState | None) -> tuple[Any, PolicyState | None]:
        obs, episode_start, deterministic, masks, reward, infos = request
        if infos is not None:
            obs, episode_start, masks = apply_infos(self.spaces, infos, obs, episode_start, masks)
        query = read_query(self.spaces, obs, masks, needs_masks=True)
        initial = self.initial_state(query.observed.rows)
        state = initial if state is None else query.resume({**initial, **state}, episode_start, reward)
        decision = self.decide(query.observed, state, None if deterministic else Exploring(self.rng))
        return query.answer(self.spaces, decision.actions, decision.state)

    def advance(self, obs: Observation, mask: Tensor | None, state: TensorState, *, exploring: bool) -> Advanced:
        """The agent's `advance` in evaluation mode. The fast path compiles this."""
        if not self.evaluation_mode.modules:
            return self._networks.advance(obs, mask, state, exploring)
        with self.evaluation_mode:
            return self._networks.advance(obs, mask, state, exploring)

    def forecast_returns(self, observed: Observed, state: PolicyState) -> np.ndarray | None:
        if self.spaces.players or self.spaces.critic is not None:  # their values need more than a policy is shown
            return None
        with torch.no_grad(), self.evaluation_mode:
            values = self._networks.forecast_returns(*self.tensors(observed, state))
        return None if values is None else values.float().numpy(force=True)

    def tensors(self, observed: Observed, state: PolicyState) -> tuple[Observation, Tensor | None, TensorState]:
        obs, mask, alive = observed
        if ABSENT in state:
            xp = arrays_of(state[ABSENT])
            absent = xp.zeros(observed.rows, bool) if alive is None else ~alive
            state = {**state, ABSENT: xp.cast(absent, np.float32)[:, None]}
        raw: Any = {name: obs[name] for name in self._layout.leaves} if self._layout.nested else obs[""], mask, state
        if not self._weight.is_cpu:
            return upload(raw, self.device) if _is_on_host(observed) else raw  # type: ignore[no-any-return]
        convert = torch.from_numpy
        return (
            {name: convert(leaf) for name, leaf in raw[0].items()} if self._layout.nested else convert(raw[0]),
            None if mask is None else convert(mask),
            {name: convert(array) for name, array in state.items()} if state else {},
        )

    def metrics(self) -> dict[str, float]:
        steps = self.clock.env_steps
        return self._exploration.metrics(steps) if self._exploration and steps else {}

    def _run(self, observed: Observed, state: PolicyState, *, exploring: bool) -> Decision:
        tensors = self.tensors(observed, state)
        result = self.compiled(*tensors) if exploring and self.compiled is not None else None
        on_cpu = self._weight.is_cpu
        on_host = on_cpu or _is_on_host(observed)
        if result is None:
            # Simulators and losses may not use the tensors of inference mode as they like.
            with torch.inference_mode() if on_host else torch.no_grad():
                result = self.advance(*tensors, exploring=exploring)
        decided: Any = result[0], result[1], result.choice if isinstance(result, Sampled) else None
        if not on_host:
            return Decision(*decided)
        if on_cpu and not result[1]:
            decision = Decision(result[0].numpy(), {}, None if decided[2] is None else decided[2].numpy())
        else:
            decision = Decision(*download(decided))
        if self._gives_floats:
            check_actions(decision.actions)
        return decision


def _is_on_host(observed: Observed) -> bool:
    return isinstance(next(iter(observed.obs.values())), np.ndarray)
