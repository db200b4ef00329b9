"""Adam with little Python around its fused kernel, and Adam as plain operations for the compiler."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.backend import torch_internals as internals


class Adam(torch.optim.Adam):
    """The arithmetic and state of `Adam(fused=True)`. For small networks torch's bookkeeping costs more."""

    @internals.runs_its_own_hooks
    def step(self, closure: Callable[[], object] | None = None) -> None:  # type: ignore[override]
        if any(internals.step_hook_tables(self)):
            self.profile_hook_step(Adam._step)(self, closure)
        else:
            self._step(closure)

    def _step(self, closure: Callable[[], object] | None) -> None:
        if closure is not None:
            with torch.enable_grad():
                closure()
        with torch.no_grad():
            for group in self.param_groups:
                self._step_group(group)

    def _step_group(self, group: dict[str, Any]) -> None:
        parameters = []
        gradients = []
        means = []
        squares = []
        steps = []
        for parameter in group["params"]:
            gradient = parameter.grad
            if gradient is not None:
                state = self.state.get(parameter) or start_state(self, parameter)
                parameters.append(parameter)
                gradients.append(gradient)
                means.append(state["exp_avg"])
                squares.append(state["exp_avg_sq"])
                steps.append(state["step"])
        if not parameters:
            return
        if steps[0].is_cpu:  # torch would go through them one by one, and several times more slowly
            for step in steps:
                step.numpy()[()] += 1
        else:
            internals.add_to_each_(steps, 1)
        kernel = internals.fused_adamw_ if group["decoupled_weight_decay"] else internals.fused_adam_
        kernel(
            parameters,
            gradients,
            means,
            squares,
            [],
            steps,
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )


def is_plain_adam(optimizer: torch.optim.Optimizer) -> bool:
    extras = any(group.get("amsgrad") or group.get("maximize") for group in optimizer.param_groups)
    return type(optimizer) in (torch.optim.Adam, torch.optim.AdamW, Adam) and not extras


def start_state(optimizer: torch.optim.Optimizer, parameter: Tensor) -> dict[str, Tensor]:
    state: dict[str, Tensor] = optimizer.state[parameter]
    state["step"] = state.get("step", torch.zeros((), device=parameter.device)).to(parameter.device, torch.float32)
    for name in ("exp_avg", "exp_avg_sq"):
        state.setdefault(name, torch.zeros_like(parameter))
    return state


@dataclass
class _Cohort:
    """The parameters of one group that one phase trains. They have all had the same number of steps."""

    group: dict[str, Any]
    phase: Hashable
    parameters: list[Tensor]
    steps: int = 0


class TracedAdam:
    """Adam's step in plain tensor operations, on the real optimizer's state, so that checkpoints interchange.

    All that changes from step to step is worked out on the host and read from a tensor. So schedules need no new
    graph, and the compiled loop over the weights holds no powers.
    """

    def __init__(
        self, optimizer: torch.optim.Optimizer, trained_by: Mapping[Any, list[nn.Parameter]], device: torch.device
    ) -> None:
        """`trained_by` has the parameters of each phase, which no two share."""
        self.optimizer = optimizer
        phase_of = {parameter: phase for phase, parameters in trained_by.items() for parameter in parameters}
        self._cohorts: list[_Cohort] = []
        for group in optimizer.param_groups:
            by_phase: dict[Hashable, _Cohort] = {}
            for parameter in group["params"]:
                phase = phase_of.get(parameter)
                cohort = by_phase.setdefault(phase, _Cohort(group, phase, []))
                cohort.parameters.append(parameter)
                cohort.steps = max(cohort.steps, int(start_state(optimizer, parameter)["step"]))
            self._cohorts += by_phase.values()
        self.schedule = torch.zeros(len(self._cohorts), 5, device=device)
        self._schedule_on_host = self.schedule.numpy() if self.schedule.is_cpu else None

    def state(self) -> list[Tensor]:
        return [self.schedule, *(tensor for state in self.optimizer.state.values() for tensor in state.values())]

    def fixed_options(self) -> list[object]:
        """What a traced step holds as constants."""
        options = [(group["eps"], group["weight_decay"], len(group["params"])) for group in self.optimizer.param_groups]
        return [*options, *map(id, self.optimizer.state.values())]

    def prepare_step(self, phase: Hashable) -> None:
        """Write the rates and the bias corrections for a phase's next step into `schedule`."""
        rows = []
        for cohort in self._cohorts:
            if cohort.phase is phase:
                cohort.steps += 1
            lr = float(cohort.group["lr"])
            beta1, beta2 = cohort.group["betas"]
            steps = cohort.steps or 1
            rows.append((lr, 1 - beta1, 1 - beta2, lr / (1 - beta1**steps), (1 - beta2**steps) ** -0.5))
        if self._schedule_on_host is None:
            self.schedule.copy_(torch.tensor(rows, pin_memory=True), non_blocking=True)
        else:
            self._schedule_on_host[:] = rows

    def step(self, gradients: dict[Tensor, Tensor]) -> None:
        for cohort, (lr, rate1, rate2, step_size, correction) in zip(self._cohorts, self.schedule, strict=True):
            decay = cohort.group["weight_decay"]
            for parameter in cohort.parameters:
                if parameter not in gradients:
                    continue
                gradient = gradients[parameter]
                if decay and cohort.group["decoupled_weight_decay"]:
                    parameter.mul_(1 - lr * decay)
                elif decay:
                    gradient = gradient + decay * parameter
                state = self.optimizer.state[parameter]
                state["step"].add_(1)
                mean = state["exp_avg"].add_(rate1 * (gradient - state["exp_avg"]))
                square = state["exp_avg_sq"].add_(rate2 * (gradient * gradient - state["exp_avg_sq"]))
                parameter.sub_(step_size * mean / (square.sqrt() * correction + cohort.group["eps"]))
