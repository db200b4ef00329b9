"""An agent's greedy policy as a program that needs no lit_rl."""

import contextlib
import copy
import io
import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from lit_rl.backend.modules import Module
from lit_rl.errors import ConfigError, check_new, first_line, import_extra
from lit_rl.networks.boards import value_of
from lit_rl.policies.groups import TeamPolicy
from lit_rl.policies.policy import Policy
from lit_rl.policies.search.players import GamePolicy, SearchPolicy
from lit_rl.policies.tensor_queries import action_leaves
from lit_rl.runs.files import replacing
from lit_rl.spaces.description import leaf_name, walk
from lit_rl.types.protocols import NOISE

EXAMPLE_TEAMS = 3  # the tracer would take a size of 0 or 1 as fixed


class HasSnapshot(Protocol):
    """What exporting uses of an agent."""

    def snapshot(self) -> Policy: ...


class GreedyProgram(Module):
    """A policy's greedy step on flat tensors: observations, mask, state and noise in; actions and state out.

    Where players talk, the batch axis is followed by one for the players.

    Attributes:
        examples: An input for each name, in order.
        outputs: The names of the outputs, in order.
        batch_axes: The name of each input's batch axis.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        spaces = policy.spaces
        rows = EXAMPLE_TEAMS * spaces.team_size
        state = policy.initial_arrays(rows)
        self._state_names = list(state)
        self._leading = (-1, spaces.team_size) if policy.head.rows_interact else (-1,)

        examples = {
            _named("obs", name): np.stack([blank] * rows) for name, blank in spaces.observations.blank().items()
        }
        if spaces.masked:
            examples["action_mask"] = np.ones((rows, spaces.actions.mask_size), bool)
        examples.update({f"state.{name}": zeros.copy() for name, zeros in state.items()})
        if policy.head.noise_shape is not None:
            examples[NOISE] = np.zeros((rows, *policy.head.noise_shape), np.float32)
        self.examples = {name: torch.from_numpy(array).unflatten(0, self._leading) for name, array in examples.items()}
        self.outputs = [_named("action", leaf_name(path)) for path, _ in walk(spaces.action_space)]
        self.outputs += [f"next_state.{name}" for name in state]
        self.batch_axes = ["batch"] * len(self.examples)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        spaces = self.policy.spaces
        rows = (tensor.flatten(0, len(self._leading) - 1) for tensor in inputs)
        given = dict(zip(self.examples, rows, strict=True))
        obs = spaces.observations.pack({name: given[_named("obs", name)] for name in spaces.observations.leaves})
        state = {name: given[f"state.{name}"] for name in self._state_names}
        if NOISE in given:
            state[NOISE] = given[NOISE]
        sampled = self.policy.step(obs, given.get("action_mask"), state)
        outputs = action_leaves(sampled.actions, spaces.action_space)
        outputs += [sampled.state[name].clone() for name in self._state_names]
        return tuple(tensor.unflatten(0, self._leading) for tensor in outputs)


class TeamProgram(Module):
    """One program for all groups. Each has its own inputs and outputs, named after it, and its own batch size."""

    def __init__(self, team: TeamPolicy) -> None:
        super().__init__()
        self.programs = torch.nn.ModuleList()
        self.examples: dict[str, Tensor] = {}
        self.outputs: list[str] = []
        self.batch_axes: list[str] = []
        self._input_counts: list[int] = []
        for number, (group, policy) in enumerate(team.groups.items()):
            program = GreedyProgram(policy)
            self.programs.append(program)
            self.examples.update({f"{group}.{name}": example for name, example in program.examples.items()})
            self.outputs += [f"{group}.{name}" for name in program.outputs]
            self.batch_axes += [f"batch_{number}"] * len(program.examples)
            self._input_counts.append(len(program.examples))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs: list[Tensor] = []
        for program, count in zip(self.programs, self._input_counts, strict=True):
            outputs += program(*inputs[:count])
            inputs = inputs[count:]
        return tuple(outputs)


class GameProgram(Module):
    """The network of an agent that looks ahead, without its search.

    It takes a seat's observation and the number of its side. One with a prior also takes the mask, and gives the
    likeliest move, the value and the probabilities. One for afterstates also takes `next_sign`, and gives the value.
    """

    def __init__(self, policy: GamePolicy) -> None:
        super().__init__()
        self.policy = policy
        (board,) = policy.spaces.observations.leaves.values()
        self.examples = {
            "obs.observation": torch.zeros(EXAMPLE_TEAMS, *board.shape),
            "side": torch.zeros(EXAMPLE_TEAMS, dtype=torch.int64),
        }
        if isinstance(policy, SearchPolicy):
            self.examples["action_mask"] = torch.ones(EXAMPLE_TEAMS, policy.spaces.actions.mask_size, dtype=torch.bool)
            self.outputs = ["action", "value", "probabilities"]
        else:
            self.examples["next_sign"] = torch.zeros(EXAMPLE_TEAMS)
            self.outputs = ["value"]
        self.batch_axes = ["batch"] * len(self.examples)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if not isinstance(self.policy, SearchPolicy):
            win_logit, _ = self.policy.logits(*inputs)
            return (value_of(win_logit),)
        win_logit, log_policy = self.policy.log_policy(*inputs)
        return log_policy.argmax(1), value_of(win_logit), log_policy.exp()


def greedy_policy(agent: HasSnapshot | Policy) -> GreedyProgram | TeamProgram | GameProgram:
    """The module that `export` traces, for a copy of the policy on the CPU."""
    policy = copy.deepcopy(agent).cpu() if isinstance(agent, Policy) else agent.snapshot()
    if isinstance(policy, GamePolicy):
        return GameProgram(policy).eval()
    program = TeamProgram(policy) if isinstance(policy, TeamPolicy) else GreedyProgram(policy)
    return program.eval()


def export(agent: HasSnapshot | Policy, path: str | os.PathLike[str]) -> tuple[list[str], list[str]]:
    """Write the greedy policy, for batches of any size, and return the names of its inputs and outputs in order.

    Args:
        agent: A trained or loaded agent, or its snapshot.
        path: A new file: `.onnx`, or `.pt2` for `torch.export.load`.
    """
    path = Path(path)
    if path.suffix not in (".onnx", ".pt2"):
        raise ConfigError(f"An exported policy must end in .onnx or .pt2; got {path}.")
    check_new(path)
    if path.suffix == ".onnx":
        import_extra("onnxscript", "ONNX export", "export")
    policy = greedy_policy(agent)
    content = io.BytesIO()
    inputs = tuple(policy.examples.values())
    axes = {name: torch.export.Dim(name) for name in policy.batch_axes}
    shapes = tuple({0: axes[name]} for name in policy.batch_axes)
    try:
        with _quiet():
            program = torch.export.export(policy, inputs, dynamic_shapes=(shapes,))
            if path.suffix == ".pt2":
                torch.export.save(program, content)
            else:
                model: Any = torch.onnx.export(
                    program, input_names=list(policy.examples), output_names=policy.outputs, verbose=False
                )
                content.write(model.model_proto.SerializeToString())
    except Exception as error:  # a user's module can fail in any way
        raise ConfigError(f"This agent cannot be exported: {first_line(error)}") from error
    with replacing(path) as file:
        file.write(content.getvalue())
    return list(policy.examples), policy.outputs


def _named(kind: str, leaf: str) -> str:
    return f"{kind}.{leaf}" if leaf else kind


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn about their own internals, and about packages that no policy uses."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
