"""The fast path: each phase, with its backward pass and as a rule Adam's step, as one graph, and acting as another."""

import contextlib
import functools
import operator
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict, cast

import lightning as L
import torch
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.trainer.states import RunningStage
from torch import Tensor, nn

from lit_rl.backend.devices import CudaGraph, Function, is_cuda, without_fused_cpu_kernels
from lit_rl.backend.lightning_internals import HOOK_COUNT, pin_forward
from lit_rl.backend.torch_internals import has_gradient_hooks, mark_as_stepped, module_hook_tables, step_hook_tables
from lit_rl.errors import first_line
from lit_rl.metrics.logbook import Logbook
from lit_rl.policies.actor import Actor, Advanced, Sampled, TensorState
from lit_rl.training.adam import TracedAdam, is_plain_adam
from lit_rl.training.compile.python_reads import PythonReads
from lit_rl.training.compile.tracing import Savepoint, compile_trace, trace
from lit_rl.training.diagnostics import gradient_norm
from lit_rl.training.learner import Learner, clip_, phase_loss
from lit_rl.training.phases import Phase
from lit_rl.types.batches import Batch, Observation, Rollout, Sequences, fields_of, from_fields
from lit_rl.types.protocols import Loss

Fields = Mapping[str, Tensor | Mapping[str, Tensor] | None]
Traced = Callable[[Fields, PythonReads], Fields]

EPISODE_LENGTHS = (10, 20, 40, 80)  # whole episodes are padded to these; longer ones would take too long to compile
DIAGNOSE_EVERY = 1000  # updates; a graph shows nothing of its insides, so this takes an uncompiled pass
MAX_LAYOUTS = 8  # of batches, for each of which a phase gets a graph


class _Updated(TypedDict):
    total: Tensor
    errors: Tensor | None
    stats: dict[str, Tensor]
    gradients: dict[str, Tensor]  # by the parameter's position in the optimizer, unless the graph takes the step


@dataclass
class _Graph:
    call: Function
    outputs: Fields  # as they were while it was traced, for their names
    reads: PythonReads
    checked_at: int | None = None  # the count of Lightning's hooks at which `reads` were last found unchanged


class FastPath:
    """Each graph is made at its first use. Where it would not do what the default path does, that takes over."""

    def __init__(self, learner: Learner, actor: Actor, trainer: L.Trainer, logbook: Logbook) -> None:
        self._learner, self._actor, self._trainer, self._logbook = learner, actor, trainer, logbook
        self._module: nn.Module = trainer.lightning_module
        self._attributes, self._state = vars(self._module), trainer.state
        self._optimizer, self._clock = learner.optimization.optimizer, learner.clock
        self._hooks = module_hook_tables(self._module) + step_hook_tables(self._optimizer)
        self._graphs: dict[tuple[Hashable, ...], _Graph] = {}
        self._acting_rows: int | None = None
        self._adam: TracedAdam | None = None
        self._can_compile = True
        self.stale_because: str | None = None  # why a graph went stale, which a resumed run must know

    @property
    def compilations(self) -> int:
        return len(self._graphs)

    def start(self, *, whole_episodes: bool, stale_because: str | None) -> None:
        self.stale_because = stale_because
        if obstacle := stale_because or self._obstacle():
            return self._fall_back(obstacle)
        if isinstance(self._trainer.strategy, DDPStrategy):
            pin_forward(self._trainer.lightning_module)
        # The step stays outside where an all-reduce comes before it, where some batches take the default path, and
        # where phases share a parameter, whose steps could then be counted only from its gradients.
        trained = [parameter for own in self._learner.trained_by.values() for parameter in own]
        self._pads, is_alone = whole_episodes, self._trainer.world_size == 1 and len(set(trained)) == len(trained)
        self.takes_the_step = is_alone and not whole_episodes and is_plain_adam(self._optimizer)
        if self.takes_the_step:
            self._adam = TracedAdam(self._optimizer, list(self._learner.trained_by.values()), self._actor.device)
            mark_as_stepped(self._optimizer)
        self._phase_numbers = {phase: number for number, phase in enumerate(self._learner.trained_by)}
        self._learner.compiled, self._actor.compiled = self, self.act

    def stop(self) -> None:
        self._learner.compiled = self._actor.compiled = None

    def run(self, phase: Phase[Batch], batch: Batch, *, is_first: bool) -> Loss | None:
        if self._pads:
            assert isinstance(batch, Rollout | Sequences)
            if (length := next((n for n in EPISODE_LENGTHS if n >= batch.reward.shape[1]), None)) is None:
                return None
            batch = batch.padded_to(length)
        if self._adam is not None:
            self._adam.prepare_step(self._phase_numbers[phase])
        update = functools.partial(self._update, phase, type(batch), is_first)
        outputs = cast("_Updated | None", self._call((phase, is_first), update, fields_of(batch)))
        if outputs is None:
            return None
        if not self.takes_the_step:
            for number, parameter in enumerate(self._learner.parameters):
                parameter.grad = outputs["gradients"].get(str(number))
        return Loss(outputs["total"], outputs["errors"], outputs["stats"])

    def diagnose(self, phases: Sequence[Phase[Batch]], batch: Batch) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}
        if self._clock.updates % DIAGNOSE_EVERY or any(self._hooks):
            return found
        learner, before = self._learner, Savepoint(list(self._module.buffers()), self._actor.device)
        for phase in phases:
            with learner.diagnostics.watching(found):
                total = phase_loss(learner.networks, phase, batch, is_first=False).total
            if "grad_norm" not in found:
                trained = [parameter for parameter in learner.trained_by[phase] if parameter.requires_grad]
                gradients = torch.autograd.grad(total, trained, allow_unused=True)
                found["grad_norm"] = gradient_norm([gradient for gradient in gradients if gradient is not None])
        before.restore()
        return found

    def act(self, obs: Observation, mask: Tensor | None, state: TensorState) -> Advanced | None:
        """Exploring actions for the collector. Batches of any other size are left to the default path."""
        rows = (obs if isinstance(obs, Tensor) else next(iter(obs.values()))).shape[0]
        self._acting_rows = self._acting_rows or rows
        if rows != self._acting_rows or self._state.stage is not RunningStage.TRAINING:
            return None
        given = {"obs": obs, "mask": mask, "state": dict(sorted(state.items())) if state else state}
        if (outputs := self._call("acting", self._advance, given)) is None:
            return None
        return cast("Advanced", Sampled._make(outputs.values()) if "choice" in outputs else tuple(outputs.values()))

    def _update(
        self, phase: Phase[Batch], cls: type[Batch], is_first: bool, given: Fields, reads: PythonReads
    ) -> Fields:
        networks, batch = self._learner.networks, from_fields(cls, dict(given))
        reads.watch("self.max_grad_norm", lambda: networks.max_grad_norm)
        if self._adam is not None:
            reads.watch("the optimizer's options or state", self._adam.fixed_options)
        with reads.recording(networks, phase.loss):
            total, errors, stats = phase_loss(networks, phase, batch, is_first=is_first)
        parameters = [parameter for parameter in self._learner.trained_by[phase] if parameter.requires_grad]
        found = zip(parameters, torch.autograd.grad(total, parameters, allow_unused=True), strict=True)
        gradients: dict[Tensor, Tensor] = {parameter: gradient for parameter, gradient in found if gradient is not None}
        left: dict[str, Tensor] = {}
        with torch.no_grad():
            if self._adam is None:  # fused optimizers want gradients that are laid out like their parameters
                numbered = (pair for pair in enumerate(self._learner.parameters) if pair[1] in gradients)
                left = {str(number): torch.empty_like(own).copy_(gradients[own]) for number, own in numbered}
            else:
                clip_(list(gradients.values()), networks.max_grad_norm, traced=True)
                self._adam.step(gradients)
        detached = {name: value.detach() for name, value in stats.items()}
        errors = None if errors is None else errors.detach()
        return {"total": total.detach(), "errors": errors, "stats": detached, "gradients": left}

    def _advance(self, given: Fields, reads: PythonReads) -> Fields:
        reads.ignore("training")  # it is off here, whatever it is between calls
        with torch.no_grad(), reads.recording(self._module):
            result = cast(Callable[..., Advanced], self._actor.advance)(**given, exploring=True)
        return dict(zip(Sampled._fields, result, strict=False))

    def _call(self, job: Hashable, function: Traced, given: Fields) -> Fields | None:
        if any(self._hooks):
            self._fall_back("hooks on modules or on the optimizer would not be called")
            return None
        inputs = _contiguous(given)
        key = (job, *given, *map(_layout, inputs))  # a graph checks no shape, and would read past a smaller input
        if (graph := self._graphs.get(key)) is None:
            if sum(made[0] == job for made in self._graphs) == MAX_LAYOUTS:
                self.stale_because = f"the batches have had over {MAX_LAYOUTS} shapes, and each needs a graph"
                self._fall_back(self.stale_because)
                return None
            traced_outputs = self._make(key, function, given)
            if (graph := self._graphs.get(key)) is None:
                return traced_outputs
        # A check costs as much as a small update. What our own agents read is changed by a user's code alone.
        hooks = self._attributes[HOOK_COUNT]
        if graph.checked_at != hooks or graph.reads.ran_users_code or self._learner.runs_users_work:
            if self._is_stale(graph.reads):
                return None
            graph.checked_at = hooks
        return _refilled(graph.outputs, graph.call(inputs))

    def _make(self, key: tuple[Hashable, ...], function: Traced, given: Fields) -> Fields | None:
        """Tracing runs the function. If the trace proves useless, that run counts, and its outputs are returned."""
        inputs, device = _contiguous(given), self._actor.device
        state = [*self._module.parameters(), *self._module.buffers(), *(self._adam.state() if self._adam else ())]
        reads, before, outputs = PythonReads(state), Savepoint(state, device), list[Fields]()
        logged = self._logbook.calls

        def on_tensors(tensors: Sequence[Tensor]) -> list[Tensor]:
            outputs.append(function(_refilled(given, tensors), PythonReads(state) if outputs else reads))
            return _tensors(outputs[-1])

        try:
            # cuDNN's fused recurrent kernels cannot be traced, but they can be recorded.
            traceable = not (is_cuda(device) and any(isinstance(part, nn.RNNBase) for part in self._module.modules()))
            has_lstm = any(isinstance(part, nn.LSTM) for part in self._module.modules())
            with without_fused_cpu_kernels() if has_lstm else contextlib.nullcontext():
                graph = trace(on_tensors, inputs, state) if traceable else None
            if graph is None:
                on_tensors(inputs)
            if self._logbook.calls > logged:
                self._fall_back("self.log would run only once; return those values in Loss.stats")
                return outputs[0]
            if self._is_stale(reads):
                return outputs[0]
            call = on_tensors if graph is None else self._compiled(graph, inputs, state) or on_tensors
            self._graphs[key] = _Graph(CudaGraph(call, inputs) if is_cuda(device) else call, outputs[0], reads)
        except Exception as error:  # a user's module or a missing compiler can fail in any way
            self._fall_back(f"compiling failed ({first_line(error)})")
        before.restore()
        return None

    def _compiled(self, graph: torch.fx.GraphModule, inputs: list[Tensor], state: list[Tensor]) -> Function | None:
        """None on CUDA if compiling fails, since the kernels of the default path can be recorded all the same."""
        if self._can_compile:
            try:
                call = compile_trace(graph, inputs, state)
                call(inputs)  # some faults show only now, as when Triton needs the C compiler
                return call
            except Exception as error:
                if not is_cuda(self._actor.device):
                    raise
                self._can_compile = False
                warnings.warn(
                    f"Compiling failed ({first_line(error)}), so the fast path records CUDA graphs of uncompiled "
                    "kernels. Compiling needs Triton and a C compiler.",
                    stacklevel=1,
                )
        return None

    def _is_stale(self, reads: PythonReads) -> bool:
        if (changed := reads.changed()) is not None:
            self.stale_because = f"the agent uses {changed}, which can change, and a graph would keep its first value"
            self._fall_back(self.stale_because)
        return changed is not None

    def _obstacle(self) -> str | None:
        device = self._actor.device
        if device.type != "cpu" and not is_cuda(device):
            return f"it runs on CPU and CUDA, not on {device.type}"
        if any(map(has_gradient_hooks, self._module.parameters())):
            return "hooks on gradients would not be called"
        return self._learner.update_hook and f"{self._learner.update_hook} would not be called"

    def _fall_back(self, reason: str) -> None:
        self.stop()
        if self._trainer.is_global_zero:
            warnings.warn(f"The fast path does not apply: {reason}. Running the default path.", stacklevel=1)


_layout = operator.attrgetter("shape", "dtype")


def _tensors(fields: Fields) -> list[Tensor]:
    tensors: list[Tensor] = []
    for value in fields.values():
        if value is not None:
            tensors += (value,) if isinstance(value, Tensor) else value.values()
    return tensors


def _contiguous(fields: Fields) -> list[Tensor]:
    """A compiled graph takes the layout of its inputs on trust."""
    return list(map(Tensor.contiguous, _tensors(fields)))


def _refilled(fields: Fields, tensors: Sequence[Tensor]) -> Fields:
    """The inverse of `_tensors`, with the names of `fields`."""
    remaining, refilled = iter(tensors), dict(fields)
    for name, value in fields.items():
        if value is not None:
            refilled[name] = next(remaining) if isinstance(value, Tensor) else dict(zip(value, remaining, strict=False))
    return refilled
