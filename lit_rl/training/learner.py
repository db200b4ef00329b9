"""One update: each phase that is due, then the schedule, the targets and the priorities."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Never, Protocol, cast

import lightning as L
import torch
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.plugins import MixedPrecision, Precision
from lightning.pytorch.profilers import PassThroughProfiler
from torch import Tensor, nn

from lit_rl.backend.distributed import average_
from lit_rl.backend.lightning_internals import callback_list, update_counter
from lit_rl.backend.modules import may_have_modes, outside_sealed
from lit_rl.backend.torch_internals import multiply_each_
from lit_rl.data.base import run_data
from lit_rl.errors import ConfigError
from lit_rl.networks.images import RandomShift
from lit_rl.networks.inputs import Inputs
from lit_rl.networks.spherical import UnitLinear
from lit_rl.training.diagnostics import Diagnostics, gradient_norm
from lit_rl.training.optimization import Optimization
from lit_rl.training.phases import Phase
from lit_rl.training.statistics import Statistics
from lit_rl.types.batches import Batch, Drawn
from lit_rl.types.clock import Clock
from lit_rl.types.protocols import Loss, Update

MIN_UPDATES_BETWEEN_DIAGNOSES = 50
UPDATE_HOOKS = ("on_before_backward", "backward", "on_after_backward", "on_before_optimizer_step")


class Trainable(Protocol):
    """What the learner uses of an agent."""

    @property
    def inputs(self) -> Inputs: ...

    @property
    def augmentation(self) -> RandomShift | None: ...

    @property
    def max_grad_norm(self) -> float | None: ...

    def observe(self, batch: Batch, /) -> None: ...

    def follow_progress(self, progress: float, /) -> None: ...

    def modules(self) -> Iterator[nn.Module]: ...


class CompiledPhases(Protocol):
    """What the learner uses of the fast path."""

    takes_the_step: bool  # if not, it leaves the gradients in the parameters

    def run(self, phase: Phase[Batch], drawn: Drawn, *, is_first: bool) -> Loss | None:
        """The loss and the backward pass. None leaves them to the uncompiled path."""

    def diagnose(self, phases: Sequence[Phase[Batch]], drawn: Drawn) -> dict[str, Tensor]:
        """The diagnostics of an update that is about to be made, if it is time for them. Nothing is changed."""


class Learner:
    """Runs updates with one optimizer. A phase leaves other parameters without a gradient, so its step skips them."""

    def __init__(
        self,
        networks: Trainable,
        phases: Sequence[Phase[Never]],
        optimization: Optimization,
        statistics: Statistics,
        clock: Clock,
        trainer: L.Trainer,
    ) -> None:
        if all(phase.every_updates > 1 for phase in phases):
            raise ConfigError("At least one phase must run in every update. Lower data.updates_per_step instead.")
        self.networks = networks
        self.optimization = optimization
        self.statistics = statistics
        self.clock = clock
        self.parameters = optimization.parameters()
        # An agent's needs decide the kind of batch, so each loss gets the kind that it was written for.
        self.trained_by = {cast(Phase[Batch], phase): phase.trained_among(self.parameters) for phase in phases}
        self.compiled: CompiledPhases | None = None
        self.after_update: list[Callable[[Update], None]] = []
        self.work_changes_agent = False  # whether any of that work may set an attribute of the agent
        modules = outside_sealed(networks.modules())
        self.diagnostics = Diagnostics(modules)
        self.update_hook = _first_update_hook(trainer)
        self._progress: float | None = None  # of the run, at the last update
        self._encodes_frames = networks.inputs.backbone is not None
        self._trainer = trainer
        self._distributed = trainer.world_size > 1
        self._count_update = update_counter(trainer)
        self._diagnose_every = max(vars(trainer)["log_every_n_steps"], MIN_UPDATES_BETWEEN_DIAGNOSES)
        self._modules_with_modes = [part for part in modules if may_have_modes(part) and part.training]
        trained = set(itertools.chain.from_iterable(self.trained_by.values()))
        self._unit_layers = [
            part for part in networks.modules() if isinstance(part, UnitLinear) and part.weight in trained
        ]
        self._cuda_graphs = run_data(trainer).cuda_graphs
        # Offering each hook to each callback takes a tenth of a small update, so it is done only if one would answer.
        self._calls_hooks = self.update_hook is not None or type(vars(trainer)["profiler"]) is not PassThroughProfiler

    def follow_updates_with(self, work: Callable[[Update], None], *, changes_agent: bool = True) -> None:
        self.after_update.append(work)
        self.work_changes_agent |= changes_agent

    def update(self, drawn: Drawn) -> Tensor:
        """Make one update, and return the sum of its phases' losses."""
        number = self.clock.updates
        self._follow_progress()
        if self._encodes_frames:
            drawn = Drawn.of(self.networks.inputs.encoded(drawn.batch, self.networks.augmentation))
        due = [phase for phase in self.trained_by if number % phase.every_updates == 0]
        stats: dict[str, Tensor] = {}
        diagnosis: dict[str, Tensor] | None = None
        if self.compiled is not None:
            stats = self.compiled.diagnose(due, drawn)
        elif number == 1 or number % self._diagnose_every == 0:
            diagnosis = stats
        errors: Tensor | None = None
        for phase in due:
            loss = self._run(phase, drawn, diagnosis, is_first=phase is due[0], is_last=phase is due[-1])
            total = _detached(loss.total)
            summed = total if phase is due[0] else stats["loss"] + total
            stats.update(loss.stats, loss=summed)
            if phase.name is not None:
                stats[f"{phase.name}_loss"] = total
            if errors is None and loss.errors is not None:
                errors = _detached(loss.errors)
        if self._unit_layers:
            weights = [layer.weight for layer in self._unit_layers]
            self._cuda_graphs.run("renormalize", self._renormalize, changes=weights)
        self.statistics.add(stats)
        self.optimization.step_schedule()
        update = Update(number, drawn, errors, stats)
        for work in self.after_update:
            work(update)
        return stats["loss"]

    def _renormalize(self) -> None:
        for layer in self._unit_layers:
            layer.renormalize()

    def _follow_progress(self) -> None:
        progress = self.clock.progress
        if progress != self._progress:
            self._progress = progress
            self.optimization.follow_progress(progress)
            self.networks.follow_progress(progress)

    def _run(
        self, phase: Phase[Batch], drawn: Drawn, diagnosis: dict[str, Tensor] | None, *, is_first: bool, is_last: bool
    ) -> Loss:
        """One phase: its loss, gradients and step. With a `diagnosis`, what they show is added to that."""
        if is_first and self._distributed and self.networks.inputs.normalizes:
            self.networks.observe(drawn.batch)  # here, as no graph may hold a message between the ranks
            is_first = False
        compiled = self.compiled
        loss = None
        if compiled is not None:
            loss = compiled.run(phase, drawn, is_first=is_first)
            if loss is not None and compiled.takes_the_step:
                if is_last:
                    self._count_update()
                return loss
        if loss is None:
            if diagnosis is None:
                loss = phase_loss(self.networks, phase, drawn.batch, is_first=is_first)
            else:
                with self.diagnostics.watching(diagnosis):
                    loss = phase_loss(self.networks, phase, drawn.batch, is_first=is_first)
            self._backward(phase, loss.total)
        if self._distributed or self.networks.max_grad_norm is not None or diagnosis is not None:
            self._average_and_clip(diagnosis)
        self._step(is_last=is_last)
        return loss

    def _backward(self, phase: Phase[Batch], loss: Tensor) -> None:
        """`manual_backward` without DDP's own averaging, which refuses networks that are used twice or not at all."""
        for parameter in self.parameters:
            parameter.grad = None
        options: dict[str, list[nn.Parameter]] = {}
        if phase.trains is not None:
            options["inputs"] = [parameter for parameter in self.trained_by[phase] if parameter.requires_grad]
            if not options["inputs"]:
                return
        if not self._calls_hooks:
            torch.autograd.backward(loss, inputs=options.get("inputs"))
            return
        agent = self._trainer.lightning_module
        precision = self._trainer.precision_plugin
        loss = precision.pre_backward(loss, agent)
        agent.backward(loss, **options)
        precision.post_backward(loss, agent)

    def _average_and_clip(self, diagnosis: dict[str, Tensor] | None) -> None:
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        if self._distributed:
            # With them go running statistics, as of batch normalisation, which would drift apart between ranks.
            buffers = (buffer for module in self._modules_with_modes for buffer in module.buffers(recurse=False))
            average_(gradients + [buffer for buffer in buffers if buffer.is_floating_point()])
        if diagnosis is not None and gradients:
            diagnosis.setdefault("grad_norm", gradient_norm(gradients))
        clip_(gradients, self.networks.max_grad_norm)

    def _step(self, *, is_last: bool) -> None:
        """The optimizer's step. `global_step` counts updates, so only that of the last phase adds to it."""
        if not self._calls_hooks:
            self.optimization.optimizer.step()
            if is_last:
                self._count_update()
        elif is_last:
            cast(LightningOptimizer, self._trainer.lightning_module.optimizers()).step()
        else:
            self._trainer.strategy.optimizer_step(self.optimization.optimizer, lambda: None)


def _detached(tensor: Tensor) -> Tensor:
    """What a graph gives is so already, and a call into torch costs more than the test."""
    return tensor.detach() if tensor.requires_grad else tensor


def _first_update_hook(trainer: L.Trainer) -> str | None:
    """The name of a user's method that Lightning calls within an update, if there is one."""
    if type(trainer.precision_plugin) not in (Precision, MixedPrecision):
        return type(trainer.precision_plugin).__name__
    for owner in (trainer.lightning_module, *callback_list(trainer)):
        stock = L.Callback if isinstance(owner, L.Callback) else L.LightningModule
        for hook in UPDATE_HOOKS:
            if hasattr(stock, hook) and getattr(getattr(owner, hook), "__func__", None) is not getattr(stock, hook):
                return f"{type(owner).__name__}.{hook}"
    return None


def phase_loss(networks: Trainable, phase: Phase[Batch], batch: Batch, *, is_first: bool) -> Loss:
    """A phase's loss, with tensors for its statistics. This is all of an agent's own code that an update runs."""
    inputs = networks.inputs
    if is_first and inputs.normalizes:
        networks.observe(batch)
    if networks.augmentation is None:
        loss = phase.loss(batch)
    else:
        with inputs.augmenting(networks.augmentation):
            loss = phase.loss(batch)
    if not isinstance(loss, Loss):
        raise ConfigError(f"A loss must be returned as lit_rl.Loss(total); got a {type(loss).__name__}.")
    for name, value in loss.stats.items():
        if not isinstance(value, Tensor):
            loss = loss._replace(stats={**loss.stats, name: loss.total.new_full((), value)})
    return loss


def clip_(gradients: list[Tensor], max_norm: float | None, *, traced: bool = False) -> None:
    """Scale the gradients down in place, so that their norm is at most `max_norm`."""
    if max_norm is None or not gradients:
        return
    if traced:  # the compiler fuses these sums, while one by one they cost more than a copy
        squared = torch.stack([gradient.square().sum() for gradient in gradients]).sum()
    else:
        flat = torch.cat([gradient.ravel() for gradient in gradients])
        squared = flat.dot(flat)
    multiply_each_(gradients, squared.rsqrt().mul_(max_norm).clamp_max_(1.0))
