"""An agent's optimizer and learning-rate schedule, and what a resumed run may change about them."""

import functools
import inspect
import warnings
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from lit_rl.core.errors import ConfigError
from lit_rl.core.recipes import to_factory, to_plain
from lit_rl.learning.adam import Adam, is_plain_adam

_SCHEDULED = ("params", "lr", "initial_lr")


class Optimization:
    """One optimizer. A module with an `lr_scale` attribute learns at that multiple of the rate."""

    optimizer: Optimizer
    scheduler: LRScheduler | None = None
    _updates_behind = 0  # of a schedule that a resume has made anew

    def __init__(self, lr: float, optimizer: Any, scheduler: Any) -> None:
        self.lr, self._optimizer_recipe, self._scheduler_recipe = lr, optimizer, scheduler
        self._fresh_groups: list[dict[str, Any]] = []

    def configure(self, agent: nn.Module) -> Any:
        """The value for `configure_optimizers`."""
        scaled: list[Any] = [module for module in agent.modules() if hasattr(module, "lr_scale")]
        scaled = [module for module in scaled if any(parameter.requires_grad for parameter in module.parameters())]
        apart = {parameter for module in scaled for parameter in module.parameters()}
        members = [[p for p in agent.parameters() if p not in apart], *(module.parameters() for module in scaled)]
        self._scales = [1.0, *(module.lr_scale for module in scaled)]
        groups = [
            {"params": [p for p in group if p.requires_grad], "lr": self.lr * scale}
            for group, scale in zip(members, self._scales, strict=True)
        ]
        make = to_factory(self._optimizer_recipe, Optimizer, "optimizer", "torch.optim")
        _check_numbers(make, "optimizer")
        given = make.keywords if isinstance(make, functools.partial) else {}
        if "lr" in given:
            raise ConfigError("Give the learning rate as the agent's lr, not among the optimizer's arguments.")
        can_fuse = "fused" in inspect.signature(make).parameters and not {"fused", "foreach"} & set(given)
        try:
            self.optimizer = make(groups, **({"fused": True} if can_fuse else {}))
            if can_fuse and is_plain_adam(self.optimizer):
                self.optimizer = Adam(self.optimizer.param_groups, fused=True)
            self.scheduler = self._make_scheduler()
        except ConfigError:
            raise
        except (TypeError, ValueError) as error:
            raise ConfigError(f"optimizer or lr_scheduler: {error}") from error
        if isinstance(self.optimizer, torch.optim.LBFGS):
            raise ConfigError("LBFGS evaluates the loss several times a step. Use a first-order optimizer.")
        self._scale_rates()
        self._fresh_groups = [dict(group) for group in self.optimizer.param_groups]
        return self.optimizer if self.scheduler is None else ([self.optimizer], [self.scheduler])

    def step_schedule(self) -> None:
        if self.scheduler is not None:
            self.scheduler.step()
            self._scale_rates()

    def current_lr(self) -> float:
        return float(self.optimizer.param_groups[0]["lr"])

    def to_plain(self) -> dict[str, Any]:
        return to_plain({"lr": self.lr, "optimizer": self._optimizer_recipe, "scheduler": self._scheduler_recipe})

    def drop_replaced(self, checkpoint: dict[str, Any], saved: dict[str, Any]) -> None:
        """Keep Lightning from loading the state of an optimizer or schedule that has been replaced."""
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
        ratio, replaced = self.lr / saved["lr"], self._replaced(saved)
        changed = saved["optimizer"] != self.to_plain()["optimizer"]
        for group, fresh in zip(self.optimizer.param_groups, self._fresh_groups, strict=True):
            if changed:
                group.update({name: value for name, value in fresh.items() if name not in _SCHEDULED})
            for name in {"lr", "initial_lr"} & set(fresh):
                group[name] = fresh[name] if replaced else group[name] * ratio
        self._scale_rates()
        self._catch_up()
        if self.scheduler is not None and not replaced:
            for scheduler in (self.scheduler, *getattr(self.scheduler, "_schedulers", ())):
                if hasattr(scheduler, "base_lrs"):
                    scheduler.base_lrs = [lr * ratio for lr in scheduler.base_lrs]

    def _catch_up(self) -> None:
        """A schedule with new arguments goes on from where it would be if the run had always had them."""
        updates, self._updates_behind = self._updates_behind, 0
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            try:
                for _ in range(updates):
                    self.step_schedule()
            except ValueError as error:
                raise ConfigError(f"lr_scheduler ends before the {updates:,} updates made so far: {error}") from error

    def _scale_rates(self) -> None:
        """Schedules with absolute rates, such as OneCycleLR, would give every group the same."""
        groups = self.optimizer.param_groups
        for group, scale in zip(groups[1:], self._scales[1:], strict=False):
            group["lr"] = groups[0]["lr"] * scale

    def _replaced(self, saved: dict[str, Any]) -> set[str]:
        now = self.to_plain()
        same = {
            "optimizer": _class_name(saved["optimizer"]) == _class_name(now["optimizer"]),
            "scheduler": saved["scheduler"] == now["scheduler"],
        }
        return {name for name, is_same in same.items() if not is_same}

    def _make_scheduler(self) -> LRScheduler | None:
        if self._scheduler_recipe is None:
            return None
        make = to_factory(self._scheduler_recipe, LRScheduler, "lr_scheduler", torch.optim.lr_scheduler.__name__)
        _check_numbers(make, "lr_scheduler")
        scheduler = make(self.optimizer)
        if isinstance(scheduler, ReduceLROnPlateau):
            raise ConfigError("ReduceLROnPlateau needs a metric, but schedules here are stepped once an update.")
        return scheduler


def _check_numbers(make: Any, option: str) -> None:
    """Torch's schedules would fail on text only once they are stepped."""
    if not isinstance(make, functools.partial):
        return
    parameters = inspect.signature(make.func).parameters
    for name, value in make.keywords.items():
        kind = str(getattr(parameters.get(name), "annotation", ""))
        if isinstance(value, str) and ("int" in kind or "float" in kind) and "str" not in kind:
            raise ConfigError(f"{option}: {name} must be a number, or a list such as [0.9, 0.99]; got {value!r}.")


def _class_name(plain: Any) -> str:
    return str(plain.get("class_path") if isinstance(plain, dict) else plain).rpartition(".")[2]
