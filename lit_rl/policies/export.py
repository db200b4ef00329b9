"""An agent's greedy policy as a program that needs no lit_rl."""

import contextlib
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
from lit_rl.policies.actor import Networks
from lit_rl.policies.tensor_queries import action_leaves
from lit_rl.runs.files import replacing
from lit_rl.spaces import Spaces
from lit_rl.spaces.description import leaf_name, walk

EXAMPLE_TEAMS = 3  # the tracer would take a size of 0 or 1 as fixed


class Exportable(Networks, Protocol):
    """What exporting uses of an agent."""

    spaces: Spaces
    rows_interact: bool

    def snapshot(self) -> "Exportable": ...

    def group(self, name: str) -> "Exportable": ...


class GreedyPolicy(Module):
    """Takes observation leaves, the mask and the state; gives action leaves in the space's terms, and the state.

    Where players talk, the batch axis is followed by one for the players.
    """

    def __init__(self, agent: Exportable) -> None:
        super().__init__()
        self.agent, layout = agent, agent.spaces.observations
        rows = EXAMPLE_TEAMS * agent.spaces.team_size
        self._state = list(agent.initial_state(rows))
        examples = {_named("obs", name): np.stack([blank] * rows) for name, blank in layout.blank().items()}
        if agent.spaces.masked:
            examples["action_mask"] = np.ones((rows, agent.spaces.actions.mask_size), bool)
        examples.update({f"state.{name}": agent.initial_state(rows)[name] for name in self._state})
        self._leading = (-1, agent.spaces.team_size) if agent.rows_interact else (-1,)
        self.examples = {name: torch.from_numpy(array).unflatten(0, self._leading) for name, array in examples.items()}
        self.outputs = [_named("action", leaf_name(path)) for path, _ in walk(agent.spaces.action_space)]
        self.outputs += [f"next_state.{name}" for name in self._state]
        self.batch_axes = ["batch"] * len(self.examples)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        rows = (tensor.flatten(0, len(self._leading) - 1) for tensor in inputs)
        given, layout = dict(zip(self.examples, rows, strict=True)), self.agent.spaces.observations
        obs = layout.pack({name: given[_named("obs", name)] for name in layout.leaves})
        state = {name: given[f"state.{name}"] for name in self._state}
        actions, state, *_ = self.agent.advance(obs, given.get("action_mask"), state, False)
        outputs = (
            *action_leaves(actions, self.agent.spaces.action_space),
            *(state[name].clone() for name in self._state),
        )
        return tuple(tensor.unflatten(0, self._leading) for tensor in outputs)


class GroupPolicies(Module):
    """One program for all groups. Each has its own inputs and outputs, named after it, and its own batch size."""

    def __init__(self, policies: dict[str, GreedyPolicy]) -> None:
        super().__init__()
        self.policies = torch.nn.ModuleList(policies.values())
        self._sizes = [len(policy.examples) for policy in policies.values()]
        named = policies.items()
        self.examples = {f"{group}.{name}": own for group, policy in named for name, own in policy.examples.items()}
        self.outputs = [f"{group}.{name}" for group, policy in named for name in policy.outputs]
        self.batch_axes = [f"batch_{number}" for number, size in enumerate(self._sizes) for _ in range(size)]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        remaining, outputs = list(inputs), []
        for policy, size in zip(self.policies, self._sizes, strict=True):
            outputs += policy(*remaining[:size])
            remaining = remaining[size:]
        return tuple(outputs)


def greedy_policy(agent: Exportable) -> GreedyPolicy | GroupPolicies:
    groups = {group.name: GreedyPolicy(agent.group(group.name)) for group in agent.spaces.groups if not group.scripted}
    return (GroupPolicies(groups) if groups else GreedyPolicy(agent)).eval()


def export(agent: Exportable, path: str | os.PathLike[str]) -> tuple[list[str], list[str]]:
    """Write the greedy policy, for batches of any size, and return the names of its inputs and outputs in order.

    Args:
        agent: A trained or loaded agent.
        path: A new file: `.onnx`, or `.pt2` for `torch.export.load`.
    """
    path = Path(path)
    if path.suffix not in (".onnx", ".pt2"):
        raise ConfigError(f"An exported policy must end in .onnx or .pt2; got {path}.")
    check_new(path)
    if path.suffix == ".onnx":
        import_extra("onnxscript", "ONNX export", "export")
    policy, content = greedy_policy(agent.snapshot()), io.BytesIO()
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
