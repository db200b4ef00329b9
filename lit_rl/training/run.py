"""One `fit` of an agent: what exists only while it trains, and what a checkpoint needs to continue it."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Never

import lightning as L
import torch
from torch import Tensor
from torchmetrics import Metric

from lit_rl.backend.distributed import Stream, derive_seed
from lit_rl.backend.lightning_internals import HOOK_NAME, logging_levels
from lit_rl.callbacks.batching import first_batch_hook
from lit_rl.callbacks.loop import is_small
from lit_rl.data.base import run_data
from lit_rl.errors import ConfigError
from lit_rl.metrics.logbook import Logbook
from lit_rl.policies.actor import Actor
from lit_rl.runs.checkpoints import SavedRun
from lit_rl.runs.generators import global_generators, restore_global_generators, seed_global_generators
from lit_rl.training.compile.choice import Fast, reason_not_to_compile
from lit_rl.training.learner import Learner, Trainable
from lit_rl.training.optimization import Optimization
from lit_rl.training.phases import Phase
from lit_rl.training.statistics import Statistics
from lit_rl.types.clock import Clock
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import as_agent

if TYPE_CHECKING:
    from lit_rl.training.compile.fast_path import FastPath


class FitState:
    """The learner, the fast path and the logged values of one `fit`."""

    learner: Learner

    def __init__(self, trainer: L.Trainer, clock: Clock, optimization: Optimization, statistics: Statistics) -> None:
        self.trainer = trainer
        self.clock = clock
        self.optimization = optimization
        self.statistics = statistics
        self.logbook = Logbook()
        self.fast_path: FastPath | None = None
        self.has_started = False
        self.has_ended = False
        self._resumed: SavedRun | None = None
        self._for_progress_bar: dict[str, Tensor] = {}  # on a device, they are read with the next row

    def resume(self, saved: SavedRun, updates: int) -> None:
        self._resumed = saved
        self.clock.updates = updates
        self.statistics.resume(saved["statistics"], self.trainer.global_rank)
        self.logbook.load_state_dict(saved["logbook"], self.trainer.global_rank)

    def make_learner(self, networks: Trainable, phases: Sequence[Phase[Never]]) -> None:
        self.optimization.check_in_use(self.trainer)
        self.learner = Learner(networks, phases, self.optimization, self.statistics, self.clock, self.trainer)

    def start(self, actor: Actor, fast: Fast, needs: Needs) -> None:
        trainer = self.trainer
        resumed = self._resumed
        if resumed is not None:
            self.optimization.apply_changes(resumed["optimization"])
        if fast == "auto":
            self._compile_if_it_pays(actor, needs)
        elif fast:
            self._compile(actor, needs)
        if resumed is not None and len(resumed["generators"]) == trainer.world_size:
            restore_global_generators(resumed["generators"][trainer.global_rank], actor.device)
        elif trainer.world_size > 1:
            seed = derive_seed(torch.initial_seed(), Stream.TORCH, trainer.global_rank, trainer.global_step)
            seed_global_generators(seed)
        self.has_started = True

    def end(self) -> None:
        self.has_ended = True
        if self.fast_path is not None:
            self.fast_path.stop()

    def take_metrics(self) -> dict[str, float]:
        """The updates' statistics since the last call. All ranks must call this."""
        for name, number in self._for_progress_bar.items():
            self.trainer.progress_bar_metrics[name] = float(number)
        self._for_progress_bar.clear()
        return self.statistics.take()

    def state_dict(self) -> SavedRun:
        """What a checkpoint needs to continue the run. All ranks must call this."""
        return {
            "optimization": self.optimization.to_plain(),
            "statistics": self.statistics.pending(),
            "generators": global_generators(self.trainer.strategy.root_device),
            "logbook": self.logbook.state_dict(),
            "compiles": self.fast_path is not None and self.fast_path.is_on,
            "stale": self.fast_path.stale_because if self.fast_path else None,
        }

    def log(
        self,
        name: str,
        value: Metric | Tensor | float,
        prog_bar: bool = False,
        logger: bool | None = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        reduce_fx: str | Callable[[Tensor], Tensor] = "mean",
        enable_graph: bool = False,
        sync_dist: bool = False,
        *_: object,
        batch_size: int | None = None,
        rank_zero_only: bool = False,
        **__: object,
    ) -> None:
        """`LightningModule.log`, with its arguments, into our rows."""
        trainer = self.trainer
        on_step, on_epoch = logging_levels(trainer.lightning_module, on_step, on_epoch)
        for_loggers = logger is not False
        logbook = self.logbook
        if getattr(trainer.lightning_module, HOOK_NAME) == "on_train_epoch_end" and not self.clock.at_boundary:
            logbook = Logbook()  # an epoch that is cut short has no row, and a resumed run comes to its true end
        step_key = epoch_key = name
        if on_step and on_epoch:
            step_key = f"{name}_step"
            epoch_key = f"{name}_epoch"
        if isinstance(value, Metric):
            logbook.add_metric(epoch_key, value, for_loggers=for_loggers)
            return
        number = _as_scalar(name, value)
        reduction = getattr(reduce_fx, "__name__", str(reduce_fx)).replace("avg", "mean")
        for key, is_wanted, by_epoch in ((step_key, on_step, False), (epoch_key, on_epoch, True)):
            if not is_wanted:
                continue
            so_far = logbook.add(
                key, number, by_epoch=by_epoch, reduction=reduction, weight=batch_size or 1, for_loggers=for_loggers
            )
            if sync_dist and not rank_zero_only and trainer.world_size > 1:
                on_device = so_far.to(trainer.strategy.root_device, copy=True)
                so_far = trainer.strategy.reduce(on_device, reduce_op=reduction)
            trainer.callback_metrics.update({key: so_far, name: so_far})
        if prog_bar and number.is_cpu:
            trainer.progress_bar_metrics[name] = float(number)
        elif prog_bar:
            self._for_progress_bar[name] = number

    def _compile_if_it_pays(self, actor: Actor, needs: Needs) -> None:
        """Choose a path and say which. A resumed run keeps its own, unless it was uncompiled and has become longer."""
        resumed = self._resumed
        workload = run_data(self.trainer).workload()
        if resumed is not None and resumed["compiles"] and not workload.holds_up_hardware:
            reason = self._compile(actor, needs)
        elif vars(self.trainer)["fast_dev_run"]:
            reason = "this is a fast_dev_run"
        elif resumed is not None and self.clock.total <= resumed["total_steps"]:
            reason = "the run was saved without it"
        else:
            agent = as_agent(self.trainer.lightning_module, self)
            reason = reason_not_to_compile(workload, actor.device, is_small=is_small(agent))
            reason = reason or self._compile(actor, needs, warn=False)
        if self.trainer.is_global_zero:
            print("Fast path: on." if reason is None else f"Fast path: off, as {reason}.", file=sys.stderr)

    def _compile(self, actor: Actor, needs: Needs, *, warn: bool = True) -> str | None:
        """Start the fast path, or return what stands in its way."""
        from lit_rl.training.compile.fast_path import FastPath  # importing the tracer takes a second

        stale_because = None if self._resumed is None else self._resumed["stale"]
        self.fast_path = FastPath(self.learner, actor, self.trainer, self.logbook, stale_because)
        obstacle = self.fast_path.obstacle()
        if obstacle is None:
            is_watched = self.learner.work_changes_agent or first_batch_hook(self.trainer) is not None
            self.fast_path.start(needs, leaves_gradients=is_watched)
        elif warn:
            self.fast_path.fall_back(obstacle)
        return obstacle


def _as_scalar(name: str, value: Tensor | float) -> Tensor:
    if isinstance(value, Tensor) and value.numel() == 1:
        return value.detach().reshape(()).to(torch.float64 if value.is_cpu else torch.float32, copy=True)
    if isinstance(value, Tensor) or not hasattr(value, "__float__"):
        raise ConfigError(f"self.log({name!r}, ...) takes one number; got {value!r:.80}. Log its mean.")
    return torch.tensor(float(value), dtype=torch.float64)
