"""The fast path: `Updater.compute` and the agent's `advance`, each as one graph."""

import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from lit_rl.core.batches import Batch, fields_of, from_fields
from lit_rl.core.errors import first_line
from lit_rl.learning.adam import TracedAdam, is_plain_adam
from lit_rl.learning.compilation import CudaGraph, Function, compile_function
from lit_rl.learning.learner import Updater


class FastPath:
    """Each graph is made at its first use. Where that fails, the updater says why and goes on without."""

    def __init__(self, updater: Updater) -> None:
        self._updater, self._agent = updater, updater.agent
        self.compilations, self.compile_seconds = 0, 0.0
        self._update: Function | None = None
        self._act: Function | None = None
        # Lightning counts steps of its optimizer wrapper, and has no public way to count one made elsewhere.
        self._progress = self._agent.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress

    def obstacle(self) -> str | None:
        trainer, optimizer = self._agent.trainer, self._agent.optimization.optimizer
        if trainer.world_size > 1:
            return "DDP averages gradients in the middle of the update"
        if self._agent.device.type not in ("cpu", "cuda"):
            return f"it runs on CPU and CUDA, not on {self._agent.device.type}"
        if self._agent.data_needs().whole_episodes:
            return "batches of whole episodes differ in length"
        if self._agent.device.type == "cpu" and any(isinstance(module, nn.LSTM) for module in self._agent.modules()):
            return "the CPU's fused LSTM kernel cannot be traced, though a GRU can"
        if not is_plain_adam(optimizer):
            return "it needs plain Adam or AdamW"
        return None

    def update(self, batch: Batch) -> dict[str, Tensor] | None:
        fields = fields_of(batch)
        inputs = _tensors(fields)
        if self._update is None and not self._prepare_update(type(batch), fields, inputs):
            return None
        assert self._update is not None
        self._adam.prepare_step()
        self._progress.increment_ready()
        outputs = self._update(inputs)
        self._progress.increment_completed()
        return dict(zip(self._names, outputs, strict=True))

    def act(self, obs: Any, mask: Tensor | None, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]] | None:
        """Exploring actions for the collector. Batches of any other size are left to the default path."""
        structure = {"obs": obs, "mask": mask, "state": dict(sorted(state.items())) if state else state}
        inputs = _tensors(structure)
        if self._act is None:

            def act(tensors: Sequence[Tensor]) -> list[Tensor]:
                with torch.no_grad(), self._updater.evaluation_mode():
                    actions, after = self._agent.advance(**_refill(structure, tensors), exploring=True)
                self._state_names = list(after)
                return [actions, *after.values()]

            self._act, self._act_size = self._make(act, inputs, []), len(inputs[0])
        if self._act is None or len(inputs[0]) != self._act_size:
            return None
        actions, *after = self._act(inputs)
        return actions, dict(zip(self._state_names, after, strict=True)) if after else {}

    def _prepare_update(self, kind: type, fields: dict[str, Any], inputs: list[Tensor]) -> bool:
        optimizer = self._agent.optimization.optimizer
        self._adam = TracedAdam(optimizer, self._agent.device)
        vars(optimizer)["_opt_called"] = True  # or schedules warn that it never steps

        def update(tensors: Sequence[Tensor]) -> list[Tensor]:
            outputs = self._updater.compute(from_fields(kind, _refill(fields, tensors)), self._step)
            self._names = list(outputs)
            return list(outputs.values())

        self._update = self._make(update, inputs, self._adam.state())
        return self._update is not None

    def _step(self, loss: Tensor) -> None:
        parameters = self._updater.parameters
        found = zip(parameters, torch.autograd.grad(loss, parameters, allow_unused=True), strict=True)
        gradients: dict[Tensor, Tensor] = {parameter: gradient for parameter, gradient in found if gradient is not None}
        with torch.no_grad():
            self._updater.clip_(list(gradients.values()), traced=True)
            self._adam.step(gradients)

    def _make(self, function: Function, inputs: list[Tensor], more_state: list[Tensor]) -> Function | None:
        agent, started = self._agent, time.perf_counter()
        state = [*agent.parameters(), *agent.buffers(), *more_state]
        on_cuda = agent.device.type == "cuda"
        try:
            # cuDNN's fused recurrent kernels cannot be traced, but they can be recorded.
            if not (on_cuda and any(isinstance(module, nn.RNNBase) for module in agent.modules())):
                function = compile_function(function, inputs, state)
            if on_cuda:
                function = CudaGraph(function, inputs, state)
        except Exception as error:  # a user's module or a missing compiler can fail in any way
            self._updater.fall_back(f"compiling failed ({first_line(error)})")
            return None
        self.compilations += 1
        self.compile_seconds += time.perf_counter() - started
        return function


def _tensors(fields: dict[str, Any]) -> list[Tensor]:
    tensors: list[Tensor] = []
    for value in fields.values():
        if value is not None:
            tensors += value.values() if isinstance(value, dict) else (value,)
    return tensors


def _refill(structure: dict[str, Any], tensors: Sequence[Tensor]) -> dict[str, Any]:
    remaining = iter(tensors)
    return pytree.tree_map_only(Tensor, lambda _: next(remaining), structure)
