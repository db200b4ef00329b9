"""The policy: all that lies between a raw observation and an action, as one module."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.backend.modules import Module
from lit_rl.errors import ConfigError
from lit_rl.networks.inputs import Inputs
from lit_rl.networks.memory.base import Memory, after_action, unroll
from lit_rl.policies.actor import Actor, Sampled, TensorState
from lit_rl.policies.chunks import ActionSequence
from lit_rl.policies.queries import Request, read_query
from lit_rl.policies.tensor_queries import Tensors, greedy_actions
from lit_rl.spaces import Spaces
from lit_rl.spaces.codecs import Codec, identity_codec
from lit_rl.types.batches import Observation, Trajectory
from lit_rl.types.protocols import MESSAGE_MASK, NOISE, PolicyState


class ActionHead(Module):
    """The last part of a policy, from features to actions. It is made of modules that its agent holds.

    Attributes:
        codec: The bins from which exploration draws random actions. None means those of the action space.
        snaps: Whether actions that exploration has disturbed move to the codec's nearest point.
        rows_interact: Whether an action depends on the other rows of its team.
        lags: Whether it plays in actors, with older weights. A head that gives a `choice` then adds that choice's
            `log_prob` to its extras.
        noise_shape: Of the noise from which it makes a row's actions, if an export is to take that as an input. It
            then finds it in `state["noise"]`.
    """

    codec: Codec | None
    noise_shape: tuple[int, ...] | None = None
    snaps = False
    rows_interact = False
    lags = False

    def __init__(self) -> None:
        super().__init__()
        self.codec = None  # not on the class, where it would hide a submodule of that name

    def initial_state(self, batch_size: int) -> PolicyState:
        """The head's own entries of the policy's state, as arrays of zeros `[B, ...]`."""
        return {}

    def forward(self, features: Tensor, mask: Tensor | None, state: TensorState, exploring: bool) -> Sampled:
        """Flat actions `[B, D]` for `features [B, F]`, with the next state and any extras."""
        raise ConfigError("An agent must define `act` or `advance`, or `make_head`.")

    def probabilities(self, features: Tensor, mask: Tensor | None, state: TensorState) -> Tensor:
        """The policy's distribution `[B, D, K]` over discrete actions."""
        raise ConfigError("This agent's action head does not define `probabilities`.")


class Policy(Module):
    """Chooses actions: it runs `inputs`, `encoder`, `memory`, `head` and any `chunker` in turn.

    While an agent trains, its policy shares its modules. `agent.snapshot()` returns a frozen copy, which holds no
    LightningModule and can be pickled, evaluated, exported or played against.

    Args:
        spaces: What it observes, and how it may act.
        inputs: Turns observations into what the encoder reads.
        encoder: Turns that into features.
        memory: Carries features from step to step.
        head: Chooses actions from the features and the mask.
        chunker: Plays the head's sequences of actions one at a time.

    Attributes:
        acting: The `Actor` that runs it on arrays, and adds the agent's exploration.
        scored_on: In a snapshot: the task that its run was evaluated on.
        weight_names: In a snapshot: its own name for each of the agent's weights that it holds.
    """

    acting: Actor
    scored_on: Any = None  # a Task, which only the layers above know
    weight_names: Mapping[str, str]

    def __init__(
        self,
        spaces: Spaces,
        inputs: Inputs,
        encoder: nn.Module,
        memory: Memory,
        head: ActionHead,
        chunker: ActionSequence | None = None,
    ) -> None:
        super().__init__()
        self.spaces = spaces
        self.inputs = inputs
        self.encoder = encoder
        self.memory = memory
        self.head = head
        self.chunker = chunker
        self.codec = identity_codec(spaces.actions) if head.codec is None else head.codec
        self.snaps = head.snaps
        self.has_memory = bool(memory.initial_state(spaces.team_size))
        self.reads_message_mask = head.rows_interact and MESSAGE_MASK in spaces.observations.leaves

    @property
    def rests_within_plans(self) -> bool:
        """Whether a step in the middle of a plan has nothing to compute."""
        if self.chunker is None or self.chunker.temporal_ensemble or self.head.rows_interact:
            return False
        return not self.has_memory and not self.head.initial_state(self.spaces.team_size)

    def initial_state(self, batch_size: int) -> TensorState:
        """The state `[B, ...]` with which `step` begins an episode."""
        arrays = self.initial_arrays(batch_size)
        return {name: torch.from_numpy(zeros).to(self.acting.device) for name, zeros in arrays.items()}

    def initial_arrays(self, batch_size: int) -> PolicyState:
        """`initial_state` as NumPy arrays."""
        state: PolicyState = {}
        if self.chunker is not None:
            state.update(self.chunker.initial_state(batch_size, self.codec.dims))
        return state | self.memory.initial_state(batch_size) | self.head.initial_state(batch_size)

    def step(self, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool = False) -> Sampled:
        """Flat actions `[B, D]`, the next state and any extras, for one step of raw observations as tensors."""
        return self.step_from(self.encoder(self.inputs(obs)), obs, mask, state, exploring)

    def features(self, obs: Observation, state: TensorState) -> tuple[Tensor, TensorState]:
        """What the head takes, `[B, F]`, and the state with the memory after this step."""
        return self.memory.step(self.encoder(self.inputs(obs)), self._with_message_mask(obs, state))

    def step_from(
        self, features: Tensor, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool
    ) -> Sampled:
        """The rest of a `step`, from the encoder's `features [B, F]` on."""
        if self.reads_message_mask:
            state = self._with_message_mask(obs, state)
        if self.has_memory:
            features, state = self.memory.step(features, state)
        sampled: Sampled = self.head(features, mask, state, exploring)
        if not state:
            return sampled
        return self.finish_step(sampled)

    def finish_step(self, sampled: Sampled) -> Sampled:
        """From what the head has chosen to the actions for now, and the state that is carried on."""
        actions = sampled.actions
        state = {name: entry for name, entry in sampled.state.items() if name not in (MESSAGE_MASK, NOISE)}
        if self.chunker is not None:
            actions, plans = self.chunker.follow(actions, state, self.codec.is_choice)
            state = {**state, **plans}
        return sampled._replace(actions=actions, state=after_action(state, actions))

    def unroll(self, trajectory: Trajectory) -> Tensor:
        """The features `[B, T, P, F]` that `step` would give the head, for a trajectory's entries after its context."""
        return unroll(self.memory, lambda obs: self.encoder(self.inputs(obs)), trajectory)

    def predict(
        self,
        obs: Any,
        state: PolicyState | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
        reward: Any = None,
        infos: Mapping[Any, Any] | None = None,
    ) -> tuple[Any, PolicyState | None]:
        """Actions for `env.step` and the next state, as from the agent's `predict`."""
        return self.acting.predict(Request(obs, episode_start, deterministic, action_masks, reward, infos), state)

    def action_probabilities(self, obs: Any, action_masks: Any = None, state: PolicyState | None = None) -> np.ndarray:
        """The probabilities of discrete actions, as from the agent's method of this name."""
        if not self.spaces.actions.discrete:
            raise ConfigError(f"action_probabilities needs discrete actions, not {self.spaces.action_space}.")
        query = read_query(self.spaces, obs, action_masks, needs_masks=True)
        if state is not None:
            state = query.resume(state, episode_start=None, reward=None)
        tensors, mask, memory = self.acting.tensors(query.observed, state or self.initial_arrays(query.observed.rows))
        with torch.inference_mode(), self.acting.evaluation_mode:
            features, memory = self.features(tensors, memory)
            probabilities = self.head.probabilities(features, mask, memory).numpy(force=True)
        if self.spaces.action_space.shape == ():
            probabilities = probabilities[:, 0]
        return probabilities if query.batched else probabilities[0]

    def forward(self, obs: Tensors, action_masks: Tensor | None = None, state: TensorState | None = None) -> Tensors:
        """Greedy actions for `env.step` as tensors, as from calling the agent."""
        return greedy_actions(self.acting, obs, action_masks, state)

    def group(self, name: str) -> "Policy":
        """In a team with groups: the policy of one of them."""
        raise ConfigError(f"This policy has no networks for a group {name}. It has no groups.")

    def agent_weights(self) -> dict[str, Tensor]:
        """A snapshot's weights, under the names that its agent has for them."""
        weights = self.state_dict()
        return {agent_name: weights[name] for agent_name, name in self.weight_names.items()}

    def load_agent_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Put a snapshot's part of an agent's `state_dict` in place of its weights."""
        renamed = {name: weights[agent_name] for agent_name, name in self.weight_names.items()}
        self.load_state_dict(renamed, strict=False)  # a module that it holds twice needs only one of its names

    def _with_message_mask(self, obs: Observation, state: TensorState) -> TensorState:
        if not self.reads_message_mask:
            return state
        assert not isinstance(obs, Tensor)
        return {**state, MESSAGE_MASK: obs[MESSAGE_MASK]}
