"""The fast path: each phase, with its backward pass and as a rule Adam's step, as one graph, and acting as another."""

import contextlib
import functools
import itertools
import operator
import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, cast

import lightning as L
import torch
from lightning.pytorch.trainer.states import RunningStage
from torch import Tensor, nn
from tqdm.auto import tqdm

from lit_rl.backend.devices import Function, is_cuda, without_fused_cpu_kernels
from lit_rl.backend.lightning_internals import HOOK_COUNT
from lit_rl.backend.packing import copied_together
from lit_rl.backend.torch_internals import has_gradient_hooks, mark_as_stepped, module_hook_tables, step_hook_tables
from lit_rl.backend.trees import map_tree, tree_leaves
from lit_rl.data.base import run_data
from lit_rl.errors import first_line
from lit_rl.metrics.logbook import Logbook
from lit_rl.policies.actor import Actor, Sampled, TensorState
from lit_rl.training.adam import TracedAdam, is_plain_adam
from lit_rl.training.compile.graph_cache import count_operations
from lit_rl.training.compile.purity import Attributes, Tripwires
from lit_rl.training.compile.tracing import Savepoint, compile_trace, trace
from lit_rl.training.diagnostics import gradient_norm
from lit_rl.training.learner import Learner, clip_, phase_loss
from lit_rl.training.phases import Phase
from lit_rl.types.batches import Batch, Drawn, Observation, Trajectory, from_fields
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Loss

Tree = dict[str, Any]  # of tensors
Traced = Callable[[Tree], Tree]
_Key = tuple[Hashable, ...]  # a job, and the names and layouts of its inputs

EPISODE_LENGTHS = (10, 20, 40, 80)  # whole episodes are padded to these; longer ones would take too long to compile
DIAGNOSE_EVERY = 1000  # updates; a graph shows nothing of its insides, so this takes an uncompiled pass
MAX_OPERATIONS = 3000  # of one graph; more would take over two minutes to compile
MAX_LAYOUTS = 8  # of batches, for each of which a phase gets a graph

SKIPPED_HOOKS = "hooks on modules or on the optimizer would not be called"
MAX_KEPT_BYTES = 2**23  # of a CUDA graph's outputs, for each update whose statistics wait

_layout = operator.attrgetter("shape", "dtype")


class _Graph(NamedTuple):
    call: Function | None  # None for one that is too large to compile
    outputs: Tree  # as they were while it was traced, for their structure


class FastPath:
    """Compiles each graph at its first use. Where one would not do what the uncompiled path does, that takes over."""

    def __init__(
        self, learner: Learner, actor: Actor, trainer: L.Trainer, logbook: Logbook, stale_because: str | None
    ) -> None:
        self.stale_because = stale_because  # why the graphs went stale, which a resumed run must know
        self.is_on = False  # it has started, and has not fallen back
        self.takes_the_step = False
        self._learner = learner
        self._inputs = learner.networks.inputs
        self._encodes_frames = self._inputs.backbone is not None
        self._actor = actor
        self._trainer = trainer
        self._logbook = logbook
        self._agent = trainer.lightning_module
        self._optimizer = learner.optimization.optimizer
        self._hooks = module_hook_tables(self._agent) + step_hook_tables(self._optimizer)
        self._graphs: dict[_Key, _Graph] = {}
        self._cuda_graphs = run_data(trainer).cuda_graphs
        self._attributes: Attributes | None = None  # as the graphs know them
        self._checked_at: int | None = None  # the count of Lightning's hooks when these were last found unchanged
        self._acting_rows: int | None = None
        self._adam: TracedAdam | None = None
        self._lengths: Sequence[int] = ()  # trajectories are padded to the least of these that holds them
        self._leaves_gradients = False
        self._can_compile = True

    @property
    def compilations(self) -> int:
        return sum(graph.call is not None for graph in self._graphs.values())

    def obstacle(self) -> str | None:
        """What is known to stand in its way before anything is traced."""
        device = self._actor.device
        if self.stale_because is not None:
            return self.stale_because
        if device.type != "cpu" and not is_cuda(device):
            return f"it runs on CPU and CUDA, not on {device.type}"
        if any(map(has_gradient_hooks, self._agent.parameters())):
            return "hooks on gradients would not be called"
        if self._learner.update_hook is not None:
            return f"{self._learner.update_hook} would not be called"
        if any(self._hooks):
            return SKIPPED_HOOKS
        return self._present_attributes().impure()

    def start(self, needs: Needs, *, leaves_gradients: bool) -> None:
        """Take over. With `leaves_gradients`, each update's are in the parameters afterwards, for a hook to read."""
        self.is_on = True
        if needs.yields_episodes:
            self._lengths = EPISODE_LENGTHS
        elif needs.most_replayed_steps is not None:
            self._lengths = [needs.most_replayed_steps]
        # The step stays outside where an all-reduce comes before it, where some batches take the uncompiled path, and
        # where phases share a parameter, whose steps could then be counted only from its gradients.
        trained = list(itertools.chain.from_iterable(self._learner.trained_by.values()))
        phases_share = len(set(trained)) < len(trained)
        steps_outside = self._trainer.world_size > 1 or needs.yields_episodes or phases_share
        if is_plain_adam(self._optimizer) and not steps_outside:
            self.takes_the_step = True
            self._adam = TracedAdam(self._optimizer, self._learner.trained_by, self._actor.device)
            mark_as_stepped(self._optimizer)
        self._leaves_gradients = leaves_gradients or not self.takes_the_step
        if is_cuda(self._actor.device):
            self._cuda_graphs.start(self._actor.device, self.fall_back)
        self._learner.compiled = self
        if not run_data(self._trainer).actors:  # those act in their own processes
            self._actor.compiled = self.act
        self._check_attributes()  # now, so that a resumed run also sees what a hook sets before the first graph

    def stop(self) -> None:
        self._learner.compiled = None
        self._actor.compiled = None
        self._cuda_graphs.stop()

    def fall_back(self, reason: str) -> None:
        self.stop()
        self.is_on = False
        if self._trainer.is_global_zero:
            warnings.warn(f"The fast path does not apply: {reason}. The run goes on uncompiled.", stacklevel=1)

    def run(self, phase: Phase[Batch], drawn: Drawn, *, is_first: bool) -> Loss | None:
        if self._lengths:
            batch = drawn.batch
            assert isinstance(batch, Trajectory)
            if batch.steps > self._lengths[-1]:
                return None
            if batch.steps not in self._lengths:
                drawn = Drawn.of(batch.padded_to(min(length for length in self._lengths if length > batch.steps)))
        if self._adam is not None:
            self._adam.prepare_step(phase)
        update = functools.partial(self._update, phase, drawn.kind, is_first)
        outputs = self._call((phase, is_first), update, drawn.fields)
        if outputs is None:
            return None
        if self._leaves_gradients:
            for position, parameter in enumerate(self._learner.parameters):
                parameter.grad = outputs["gradients"].get(position)
            if self._cuda_graphs.are_in_use and outputs["total"].untyped_storage().nbytes() > MAX_KEPT_BYTES:
                del outputs["gradients"]  # the statistics are kept, and would keep the buffer that they share
                outputs = _refilled(outputs, copied_together(tree_leaves(outputs)))
        return Loss(outputs["total"], outputs["errors"], outputs["stats"])

    def act(self, obs: Observation, mask: Tensor | None, state: TensorState) -> Sampled | None:
        """Exploring actions for the collector. Batches of any other size are left to the uncompiled path."""
        leaf = obs if isinstance(obs, Tensor) else next(iter(obs.values()))
        if self._acting_rows is None:
            self._acting_rows = leaf.shape[0]
        if leaf.shape[0] != self._acting_rows or self._trainer.state.stage is not RunningStage.TRAINING:
            return None
        given: Tree = {"obs": self._inputs.with_frozen_features(obs) if self._encodes_frames else obs}
        if mask is not None:
            given["mask"] = mask
        if state:
            given["state"] = dict(sorted(state.items()))
        outputs = self._call("acting", self._act, given)
        if outputs is None:
            return None
        return Sampled(outputs["actions"], outputs.get("state", {}), outputs.get("choice"), outputs.get("extras", {}))

    def diagnose(self, phases: Sequence[Phase[Batch]], drawn: Drawn) -> dict[str, Tensor]:
        learner = self._learner
        found: dict[str, Tensor] = {}
        if learner.clock.updates % DIAGNOSE_EVERY or any(self._hooks):
            return found
        before = Savepoint(list(self._agent.buffers()), self._actor.device)
        for phase in phases:
            with learner.diagnostics.watching(found):
                loss = phase_loss(learner.networks, phase, drawn.batch, is_first=False)
            if "grad_norm" not in found:
                found["grad_norm"] = gradient_norm(list(self._gradients(phase, loss.total).values()))
        before.restore()
        return found

    # What is traced.

    def _update(self, phase: Phase[Batch], cls: type[Batch], is_first: bool, fields: Tree) -> Tree:
        networks = self._learner.networks
        total, errors, stats = phase_loss(networks, phase, from_fields(cls, fields), is_first=is_first)
        gradients = self._gradients(phase, total)
        outputs: Tree = map_tree(Tensor.detach, {"total": total, "errors": errors, "stats": stats})
        with torch.no_grad():
            if self._adam is not None:
                clip_(list(gradients.values()), networks.max_grad_norm, traced=True)
                self._adam.step(gradients)
            if self._leaves_gradients:  # fused optimizers want gradients that are laid out like their parameters
                outputs["gradients"] = {
                    position: torch.empty_like(parameter).copy_(gradients[parameter])
                    for position, parameter in enumerate(self._learner.parameters)
                    if parameter in gradients
                }
        return outputs

    def _gradients(self, phase: Phase[Batch], loss: Tensor) -> dict[Tensor, Tensor]:
        parameters = [parameter for parameter in self._learner.trained_by[phase] if parameter.requires_grad]
        pairs = zip(parameters, torch.autograd.grad(loss, parameters, allow_unused=True), strict=True)
        return {parameter: gradient for parameter, gradient in pairs if gradient is not None}

    @torch.no_grad()
    def _act(self, given: Tree) -> Tree:
        """The fields of `Sampled` that hold tensors."""
        sampled = self._actor.advance(given["obs"], given.get("mask"), given.get("state", {}), exploring=True)
        return {name: field for name, field in sampled._asdict().items() if tree_leaves(field)}

    # Making graphs, and keeping them true.

    def _call(self, job: Hashable, function: Traced, given: Tree) -> Tree | None:
        """The function's outputs, from its graph. None leaves the work to the uncompiled path."""
        if any(self._hooks):
            self.fall_back(SKIPPED_HOOKS)
            return None
        # Attributes are set by a user's code alone, which runs in Lightning's hooks or after an update.
        hook_count = vars(self._agent)[HOOK_COUNT]
        if hook_count != self._checked_at or self._learner.work_changes_agent:
            if not self._check_attributes():
                return None
            self._checked_at = hook_count
        inputs = list(map(Tensor.contiguous, tree_leaves(given)))  # a graph takes the layout of its inputs on trust
        key = (job, *given, *map(_layout, inputs))  # and their shapes, so it would read past a smaller one
        graph = self._graphs.get(key)
        if graph is None:
            if sum(made[0] == job for made in self._graphs) == MAX_LAYOUTS:
                self._go_stale(f"the batches have had over {MAX_LAYOUTS} shapes, and each needs a graph")
                return None
            traced_outputs = self._make_graph(key, function, given, inputs)
            if key not in self._graphs:
                return traced_outputs
            graph = self._graphs[key]
        if graph.call is None:
            return None
        return _refilled(graph.outputs, graph.call(inputs))

    def _check_attributes(self) -> bool:
        """Whether the fast path goes on. A changed attribute ends it, and a new one has the code traced again."""
        if self._attributes is not None:
            if self._attributes.are_untouched():
                return True
            changed = self._attributes.changed()
            if changed is not None:
                self._go_stale(f"a graph that uses {changed} would keep its first value, which has changed")
                return False
            if self._attributes.added() is None:
                return True
        self._graphs.clear()
        self._attributes = self._present_attributes()
        if self._adam is not None:
            self._attributes.watch("the optimizer's state or an option of it", self._adam.fixed_options)
        impure = self._attributes.impure()
        if impure is not None:
            self.fall_back(impure)
        return impure is None

    def _present_attributes(self) -> Attributes:
        return Attributes({"self": self._agent, "policy": cast(nn.Module, self._actor.policy)}, self._state())

    def _make_graph(self, key: _Key, function: Traced, given: Tree, inputs: list[Tensor]) -> Tree | None:
        """Tracing runs the function. If the trace proves useless, that run counts, and its outputs are returned."""
        assert self._attributes is not None
        device = self._actor.device
        state = self._state()
        before = Savepoint(state, device)
        logged_before = self._logbook.calls
        tripwires = Tripwires()
        outputs: Tree = {}

        def on_tensors(tensors: Sequence[Tensor]) -> list[Tensor]:
            with tripwires.around(self._agent):
                outputs.update(function(_refilled(given, tensors)))
            return tree_leaves(outputs)

        try:
            graph = self._trace(on_tensors, inputs, state)
            if self._logbook.calls > logged_before:
                self.fall_back("self.log would run only once; return those values in Loss.stats")
                return outputs
            impurity = tripwires.tripped or self._attributes.changed() or self._attributes.added()
            if impurity is not None:
                self._go_stale(f"the agent uses {impurity}, which can change, and a graph would keep its first value")
                return outputs
            call = self._compiled(graph, inputs, state)
            if is_cuda(device):
                call = self._cuda_graphs.record(call or on_tensors, inputs)
            self._graphs[key] = _Graph(call, outputs)
        except Exception as error:  # a user's module or a missing compiler can fail in any way
            self.fall_back(f"compiling failed ({first_line(error)})")
        before.restore()
        return None

    def _trace(self, function: Function, inputs: list[Tensor], state: list[Tensor]) -> torch.fx.GraphModule | None:
        """Run the function once. None for cuDNN's recurrent kernels, which can be recorded but not traced."""
        recurrent = [module for module in self._agent.modules() if isinstance(module, nn.RNNBase)]
        if recurrent and is_cuda(self._actor.device):
            function(inputs)
            return None
        with contextlib.ExitStack() as stack:
            if any(isinstance(module, nn.LSTM) for module in recurrent):
                stack.enter_context(without_fused_cpu_kernels())
            return trace(function, inputs, state)

    def _compiled(
        self, graph: torch.fx.GraphModule | None, inputs: list[Tensor], state: list[Tensor]
    ) -> Function | None:
        """None if it is too large. Also on CUDA if compiling fails, as uncompiled kernels can be recorded too."""
        if graph is None or not self._can_compile:
            return None
        operations = count_operations(graph)
        if operations > MAX_OPERATIONS:
            if self._trainer.is_global_zero:
                tqdm.write(f"A graph of {operations:,} operations is too large to compile in time.", sys.stderr)
            return None
        try:
            call = compile_trace(graph, inputs, state)
            call(inputs)  # some faults show only now, as when Triton needs the C compiler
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
        return call

    def _state(self) -> list[Tensor]:
        """The tensors that a graph reads and changes in place."""
        state = [*self._agent.parameters(), *self._agent.buffers()]
        if self._adam is not None:
            state += self._adam.state()
        return state

    def _go_stale(self, reason: str) -> None:
        self.stale_because = reason
        self.fall_back(reason)


def _refilled(tree: Tree, leaves: Sequence[Tensor]) -> Tree:
    """The inverse of `tree_leaves`, with the structure of `tree`."""
    refilled: Tree = map_tree(functools.partial(next, iter(leaves)), tree)
    return refilled
