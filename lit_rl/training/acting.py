"""An agent's policy: the live one, which shares its networks, and the frozen snapshot."""

import contextlib
import copy
import itertools
import types
from collections import OrderedDict
from collections.abc import Collection, Iterator
from typing import Any, Protocol, cast

from torch import Tensor, nn

from lit_rl.backend.torch_internals import module_hook_tables
from lit_rl.errors import ConfigError
from lit_rl.networks.inputs import Inputs
from lit_rl.networks.memory.base import Memory
from lit_rl.policies.actor import Actor, Advanced, Sampled, TensorState
from lit_rl.policies.chunks import ActionSequence
from lit_rl.policies.exploration import Exploration
from lit_rl.policies.policy import ActionHead, Policy
from lit_rl.runs.options.recipes import optional_part
from lit_rl.spaces import Spaces
from lit_rl.training.networks import REGISTERS, Networks, behind
from lit_rl.types.batches import Observation
from lit_rl.types.protocols import PolicyState

Memo = dict[int, Any]  # `copy.deepcopy` puts these in place of the objects that have their ids

# What an agent holds only to train, so that a snapshot has None in its place.
FOR_TRAINING = (
    "_trainer",
    "_run",
    "_team",
    "_initial_weights",
    "_encoder_options",
    "optimization",
    "arguments",
    "given_arguments",
    "has_our_default",
    "scored_on",
)


class Acting(Protocol):
    """What a policy uses of an agent, or of the `Networks` that stand for one."""

    spaces: Spaces
    inputs: Inputs
    action_sequence: ActionSequence | None

    @property
    def memory(self) -> object:
        """A `Memory`, unless a design of the user's own has taken the name."""

    def policy_encoder(self) -> nn.Module: ...

    def make_head(self) -> ActionHead: ...

    def make_exploration(self) -> Exploration | None: ...

    def advance(self, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool, /) -> Advanced: ...

    def initial_state(self, batch_size: int, /) -> PolicyState: ...

    def parameters(self) -> Iterator[nn.Parameter]: ...


class MethodPolicy(Policy):
    """The policy of an agent that acts through methods of its own, such as `act` or `advance`.

    Attributes:
        networks: What those methods run on: the agent, or in a group or a snapshot its `Networks`.
        follows_chunker: Whether its plans are played by the chunker alone, and not by an `advance` of its own.
    """

    pure = True  # leaving aside the agent's class
    ignores_mode = True
    networks: Acting
    follows_chunker: bool

    @property
    def rests_within_plans(self) -> bool:
        return self.follows_chunker and super().rests_within_plans

    def initial_arrays(self, batch_size: int) -> PolicyState:
        return self.networks.initial_state(batch_size)

    def step(self, obs: Observation, mask: Tensor | None, state: TensorState, exploring: bool = False) -> Sampled:
        return Sampled(*self.networks.advance(obs, mask, state, exploring))


def live_policy(agent: Acting, *, own_methods: Collection[str]) -> Policy:
    """Join an agent's modules into its policy, and give that an actor. `own_methods` are those that it overrides."""
    head = agent.make_head()
    if not isinstance(head, ActionHead):
        raise ConfigError(f"make_head must return a lit_rl.ActionHead; got a {type(head).__name__}.")
    if not set(head.parameters()) <= set(agent.parameters()):
        raise ConfigError(
            "The head has weights that the agent lacks, so they would be neither trained nor saved. Make its layers "
            "in make_networks, and hand them to the head."
        )
    kind = MethodPolicy if own_methods else Policy
    memory = agent.memory if isinstance(agent.memory, Memory) else Memory(0)
    policy = kind(agent.spaces, agent.inputs, agent.policy_encoder(), memory, head, agent.action_sequence)
    if isinstance(policy, MethodPolicy):
        policy.networks = cast(Acting, behind(agent))
        policy.follows_chunker = "advance" not in own_methods and "initial_state" not in own_methods
    # After loading, the agent's option is a recipe.
    exploration = optional_part(agent.make_exploration(), Exploration, "exploration")
    policy.acting = Actor(policy, exploration, weight=next(itertools.chain(policy.parameters(), agent.parameters())))
    return policy


def hooks_of(module: nn.Module) -> set[int]:
    """The ids of the hooks that a module and its parts have now."""
    return {hook_id for table in module_hook_tables(module) for hook_id in table}


def frozen_policy(source: nn.Module, policy: Policy, kept_hooks: Collection[int]) -> Policy:
    """A copy of a live policy on the CPU, in which `Networks` take the place of the agent.

    Args:
        source: The agent that the policy was made from, or the networks of one of its groups.
        policy: The live policy.
        kept_hooks: The hooks that are part of the networks, like `weight_norm`'s, and do not only watch training.
    """
    source = cast(nn.Module, behind(source))
    sources = [source.agent, source] if isinstance(source, Networks) else [source]
    networks = Networks(type(sources[0]))
    memo = _starting_memo(source, kept_hooks) | {id(one): networks for one in sources}
    for register in REGISTERS:
        vars(networks)[register] = copy.deepcopy(vars(source)[register], memo)
    frozen = copy.deepcopy(policy, memo)

    attributes = {name: value for one in sources for name, value in vars(one).items()}
    attributes.update({name: None for name in FOR_TRAINING if name in attributes})
    for name in attributes.keys() - vars(networks).keys():
        with contextlib.suppress(Exception):  # such as an open file, which acting has no use for
            vars(networks)[name] = _copied(attributes[name], memo)
    for module in (networks, frozen):
        module.cpu().requires_grad_(False).eval()

    names = {id(tensor): name for name, tensor in frozen.state_dict(keep_vars=True).items()}
    weights = networks.state_dict(keep_vars=True)
    frozen.weight_names = {name: names[id(tensor)] for name, tensor in weights.items() if id(tensor) in names}
    return frozen


def _starting_memo(source: nn.Module, kept_hooks: Collection[int]) -> Memo:
    """Leaves out the other hooks, and the graphs of tensors that a module has kept from a loss."""
    memo: Memo = {}
    for table in module_hook_tables(source):
        memo[id(table)] = OrderedDict((key, hook) for key, hook in table.items() if key in kept_hooks)
    for module in source.modules():
        for value in vars(module).values():
            if isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    return memo


def _copied(value: object, memo: Memo) -> object:
    """A deep copy. `deepcopy` shares a function, which would go on reading the agent that it closes over."""
    if not isinstance(value, types.FunctionType) or value.__closure__ is None:
        return copy.deepcopy(value, memo)
    cells = tuple(types.CellType(_copied_cell(cell.cell_contents, memo)) for cell in value.__closure__)
    return types.FunctionType(value.__code__, value.__globals__, value.__name__, value.__defaults__, cells)


def _copied_cell(value: object, memo: Memo) -> object:
    return copy.deepcopy(value, memo) if isinstance(value, nn.Module | Tensor) else value
