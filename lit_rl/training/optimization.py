"""An agent's optimizer and learning-rate schedule, and what a resumed run may change about them."""

import functools
import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import lightning as L
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from lit_rl.backend.devices import can_fuse
from lit_rl.backend.torch_internals import nested_schedulers
from lit_rl.errors import ConfigError, check_number, did_you_mean
from lit_rl.networks.encoders import picture_convolutions
from lit_rl.runs.layout import AGENT_KEY
from lit_rl.runs.options.recipes import Recipe, to_factory, to_plain
from lit_rl.training.adam import Adam, is_plain_adam
from lit_rl.training.decay import LinearDecay

_SCHEDULED = ("params", "lr", "initial_lr")
# These move each weight by about the rate. Other optimizers' rates have other units.
_LIKE_ADAM = ("Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop")


class Optimization:
    """One optimizer, with a parameter group for each module that learns at a multiple of the rate."""

    optimizer: Optimizer
    scheduler: LRScheduler | None = None
    _updates_behind = 0  # of a schedule that a resume has made anew
    _has_other_groups = False  # of parameters, than the saved optimizer had
    _regrouped_state: dict[int, dict[str, Tensor]] | None = None  # by the numbers that the saved groups gave

    def __init__(
        self, lr: float, optimizer: Recipe, scheduler: Recipe | None, max_convolution_lr: float | None
    ) -> None:
        self.lr = lr
        self._max_convolution_lr = max_convolution_lr
        self._optimizer_recipe = optimizer
        self._scheduler_recipe = scheduler
        self._fresh_groups: list[dict[str, Any]] = []

    def configure(self, networks: nn.Module, lr_scales: Mapping[str, float]) -> OptimizerLRScheduler:
        """The value for `configure_optimizers`. `lr_scales` adds to the `lr_scale` attributes of modules."""
        scaled = _parameter_groups(networks, lr_scales, self._convolution_scale())
        self._scales = [scale for _, scale in scaled]
        groups = [{"params": members, "lr": self.lr * scale} for members, scale in scaled]
        make = to_factory(self._optimizer_recipe, Optimizer, "optimizer", "torch.optim")
        _check_numbers(make, "optimizer")
        given = getattr(make, "keywords", {})
        if "lr" in given:
            raise ConfigError("Give the learning rate as the agent's lr, not among the optimizer's arguments.")
        fuses = "fused" in inspect.signature(make).parameters and not {"fused", "foreach"} & set(given)
        fuses &= all(can_fuse(getattr(make, "func", make), parameter.device) for parameter in networks.parameters())
        try:
            self.optimizer = make(groups, fused=True) if fuses else make(groups)
            if fuses and is_plain_adam(self.optimizer):
                self.optimizer = Adam(self.optimizer.param_groups, fused=True)
            self.scheduler = self._make_scheduler()
        except ConfigError:
            raise
        except (TypeError, ValueError) as error:
            raise ConfigError(f"optimizer or lr_scheduler: {error}") from error
        if isinstance(self.optimizer, torch.optim.LBFGS):
            raise ConfigError("LBFGS evaluates the loss several times a step. Use a first-order optimizer.")
        self._load_regrouped_state(networks, lr_scales)
        self._scale_rates()
        self._fresh_groups = [dict(group) for group in self.optimizer.param_groups]
        if self.scheduler is None:
            return self.optimizer
        return [self.optimizer], [self.scheduler]

    def parameters(self) -> list[nn.Parameter]:
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    def check_in_use(self, trainer: L.Trainer) -> None:
        """Refuse what an override of `configure_optimizers` has put in the place of ours, or beside it."""
        given = [*trainer.optimizers, *(config.scheduler for config in trainer.lr_scheduler_configs)]
        if not given or given != [part for part in (getattr(self, "optimizer", None), self.scheduler) if part]:
            raise ConfigError(
                "An agent makes its own optimizer, so configure_optimizers cannot be replaced. Pass `optimizer` and "
                "`lr_scheduler` to the agent, define `lr_scales` for other rates, or `phases` for separate losses."
            )

    def step_schedule(self) -> None:
        if self.scheduler is not None:
            self.scheduler.step()
            self._scale_rates()

    def follow_progress(self, progress: float) -> None:
        if isinstance(self.scheduler, LinearDecay):
            self.scheduler.follow(progress)

    def current_lr(self) -> float:
        return float(self.optimizer.param_groups[0]["lr"])

    def to_plain(self) -> dict[str, Any]:
        recipes = {"optimizer": self._optimizer_recipe, "scheduler": self._scheduler_recipe}
        return {"lr": self.lr, "slows_convolutions": self._convolution_scale() is not None, **to_plain(recipes)}

    def drop_replaced(self, checkpoint: dict[str, Any], networks: nn.Module, *, other_parameters: bool) -> None:
        """Keep Lightning from loading the state of an optimizer or schedule that has been replaced."""
        saved = checkpoint[AGENT_KEY]["optimization"]
        regroups = self._regroups(networks, saved)
        self._has_other_groups = other_parameters or regroups
        if regroups and not other_parameters and self._has_same_class(saved):
            self._regrouped_state = checkpoint["optimizer_states"][0]["state"]
        replaced = self._replaced(saved)
        if "optimizer" in replaced:
            checkpoint["optimizer_states"] = []
        if replaced:
            same_kind = _class_name(saved["scheduler"]) == _class_name(self.to_plain()["scheduler"])
            if same_kind and checkpoint.get("lr_schedulers"):
                self._updates_behind = checkpoint["lr_schedulers"][0].get("last_epoch", 0)
            checkpoint["lr_schedulers"] = []

    def apply_changes(self, saved: dict[str, Any]) -> None:
        """Let this run's options win over those that came back with the optimizer's state."""
        ratio = self.lr / saved["lr"]
        replaced = self._replaced(saved)
        changed = saved["optimizer"] != self.to_plain()["optimizer"]
        for group, fresh in zip(self.optimizer.param_groups, self._fresh_groups, strict=True):
            if changed:
                group.update({name: value for name, value in fresh.items() if name not in _SCHEDULED})
            if group.get("fused") and not fresh.get("fused"):  # it was saved on a device that has the kernel
                group["fused"] = fresh.get("fused")
            for name in {"lr", "initial_lr"} & set(fresh):
                group[name] = fresh[name] if replaced else group[name] * ratio
        self._scale_rates()
        self._catch_up()
        if self.scheduler is not None and not replaced:
            for scheduler in (self.scheduler, *nested_schedulers(self.scheduler)):
                if hasattr(scheduler, "base_lrs"):
                    scheduler.base_lrs = [lr * ratio for lr in scheduler.base_lrs]

    def _convolution_scale(self) -> float | None:
        """The share of `lr` that convolutions over pictures get, unless they get all of it."""
        limit = self._max_convolution_lr
        if limit is None or self.lr <= limit or _class_name(to_plain(self._optimizer_recipe)) not in _LIKE_ADAM:
            return None
        return limit / self.lr

    def _regroups(self, networks: nn.Module, saved: dict[str, Any]) -> bool:
        """Whether convolutions had a parameter group of their own and now have none, or the other way round."""
        slows = self._convolution_scale() is not None
        return slows != saved.get("slows_convolutions", False) and bool(picture_convolutions(networks))

    def _has_same_class(self, saved: dict[str, Any]) -> bool:
        return _class_name(saved["optimizer"]) == _class_name(self.to_plain()["optimizer"])

    def _load_regrouped_state(self, networks: nn.Module, lr_scales: Mapping[str, float]) -> None:
        """Give each parameter its saved state, such as Adam's averages, though its number has changed."""
        saved = self._regrouped_state
        if saved is None:
            return
        self._regrouped_state = None
        # The saved run grouped the other way. Only the order of its parameters matters here, so any scale will do.
        other_scale = 1.0 if self._convolution_scale() is None else None
        saved_groups = _parameter_groups(networks, lr_scales, other_scale)
        saved_order = [parameter for members, _ in saved_groups for parameter in members]
        number_of = {parameter: number for number, parameter in enumerate(self.parameters())}
        state = {number_of[saved_order[number]]: values for number, values in saved.items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})

    def _catch_up(self) -> None:
        """A schedule with new arguments goes on from where it would be if the run had always had them."""
        updates = self._updates_behind
        self._updates_behind = 0
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            try:
                for _ in range(updates):
                    self.step_schedule()
            except ValueError as error:
                raise ConfigError(f"lr_scheduler ends before the {updates:,} updates made so far: {error}") from error

    def _scale_rates(self) -> None:
        """Give each group its multiple of the rate. Schedules such as OneCycleLR would give all the same."""
        groups = self.optimizer.param_groups
        for group, scale in zip(groups[1:], self._scales[1:], strict=False):
            group["lr"] = groups[0]["lr"] * scale

    def _replaced(self, saved: dict[str, Any]) -> set[str]:
        """Which of the optimizer and the schedule cannot go on from their saved state."""
        replaced = set()
        if self._has_other_groups or not self._has_same_class(saved):
            replaced.add("optimizer")
        if saved["scheduler"] != self.to_plain()["scheduler"]:
            replaced.add("scheduler")
        return replaced

    def _make_scheduler(self) -> LRScheduler | None:
        if self._scheduler_recipe is None:
            return None
        plain = to_plain(self._scheduler_recipe)
        if _class_name(plain) == LinearDecay.__name__ and "total_iters" in _arguments(plain):
            raise ConfigError("lr_scheduler: LinearDecay follows the run's length, so drop total_iters.")
        make = to_factory(self._scheduler_recipe, LRScheduler, "lr_scheduler", "lit_rl", "torch.optim.lr_scheduler")
        _check_numbers(make, "lr_scheduler")
        scheduler = make(self.optimizer)
        if isinstance(scheduler, ReduceLROnPlateau):
            raise ConfigError("ReduceLROnPlateau needs a metric, but schedules here are stepped once an update.")
        return scheduler


def _parameter_groups(
    networks: nn.Module, lr_scales: Mapping[str, float], convolution_scale: float | None
) -> list[tuple[list[nn.Parameter], float]]:
    """The parameters that learn, in groups, each with its multiple of the rate. The first has the rate itself."""
    scaled = _scaled_modules(networks, lr_scales)
    if convolution_scale is not None:
        covered = {inner for module in scaled for inner in module.modules()}  # these keep the rate that they are given
        slowed = [layers for layers in picture_convolutions(networks) if _learns(layers) and layers not in covered]
        scaled = dict.fromkeys(slowed, convolution_scale) | scaled
    owner = {parameter: module for module in scaled for parameter in module.parameters()}  # the innermost wins
    trainable = [parameter for parameter in networks.parameters() if parameter.requires_grad]
    groups = []
    for module, scale in [(None, 1.0), *scaled.items()]:
        members = [parameter for parameter in trainable if owner.get(parameter) is module]
        groups.append((members, scale))
    return groups


def _scaled_modules(networks: nn.Module, lr_scales: Mapping[str, float]) -> dict[nn.Module, float]:
    named = dict(networks.named_modules())
    unknown = sorted(set(lr_scales) - set(named))
    if unknown:
        raise ConfigError(f"lr_scales: the agent has no module {unknown[0]}.{did_you_mean(unknown[0], named)}")
    scales = {name: lr_scales.get(name, getattr(module, "lr_scale", None)) for name, module in named.items()}
    return {
        named[name]: check_number(f"lr_scales: {name}", scale, "[0, inf)")
        for name, scale in scales.items()
        if scale is not None and _learns(named[name])
    }


def _learns(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def _check_numbers(make: object, option: str) -> None:
    """Refuse text in a number's place. Torch's schedules would fail on it only once they are stepped."""
    if not isinstance(make, functools.partial):
        return
    parameters = inspect.signature(make.func).parameters
    for name, value in make.keywords.items():
        kind = str(getattr(parameters.get(name), "annotation", ""))
        if isinstance(value, str) and ("int" in kind or "float" in kind) and "str" not in kind:
            raise ConfigError(f"{option}: {name} must be a number, or a list such as [0.9, 0.99]; got {value!r}.")


def _arguments(plain: object) -> Mapping[str, object]:
    return (plain.get("init_args") if isinstance(plain, dict) else None) or {}


def _class_name(plain: object) -> str:
    return str(plain.get("class_path") if isinstance(plain, dict) else plain).rpartition(".")[2]
