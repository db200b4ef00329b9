"""Adam with little Python around its fused kernel, and Adam as plain operations for the compiler."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Adam(torch.optim.Adam):
    """The arithmetic and state of `Adam(fused=True)`. For small networks torch's bookkeeping costs more."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        if closure is not None:
            closure()
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            if not parameters:
                continue
            states = [self.state.get(parameter) or start_state(self, parameter) for parameter in parameters]
            steps = [state["step"] for state in states]
            torch._foreach_add_(steps, _ONE if steps[0].is_cpu else 1)
            (torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_)(
                parameters,
                [parameter.grad for parameter in parameters],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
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

    step.hooked = True  # type: ignore[attr-defined]  # keeps torch from wrapping it in a profiler range


_ONE = torch.ones(())


def is_plain_adam(optimizer: torch.optim.Optimizer) -> bool:
    extras = any(group.get("amsgrad") or group.get("maximize") for group in optimizer.param_groups)
    return type(optimizer) in (torch.optim.Adam, torch.optim.AdamW, Adam) and not extras


def start_state(optimizer: torch.optim.Optimizer, parameter: Tensor) -> dict[str, Tensor]:
    state = optimizer.state[parameter]
    state["step"] = state.get("step", torch.zeros(())).to(parameter.device, torch.float32)
    for name in ("exp_avg", "exp_avg_sq"):
        state.setdefault(name, torch.zeros_like(parameter))
    return state


class TracedAdam:
    """Adam's step in plain tensor operations, on the real optimizer's state, so that checkpoints interchange.

    All that changes from step to step is worked out on the host and read from a tensor. So schedules need no new
    graph, and the compiled loop over the weights holds no powers.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, device: torch.device) -> None:
        self.optimizer = optimizer
        states = [start_state(optimizer, p) for group in optimizer.param_groups for p in group["params"]]
        self._steps = max(int(state["step"]) for state in states)
        self.schedule = torch.zeros(len(optimizer.param_groups), 5, device=device)
        self._shared = self.schedule.numpy() if self.schedule.is_cpu else None

    def state(self) -> list[Tensor]:
        return [self.schedule, *(tensor for state in self.optimizer.state.values() for tensor in state.values())]

    def prepare_step(self) -> None:
        self._steps += 1
        rows = []
        for group in self.optimizer.param_groups:
            lr, (beta1, beta2) = float(group["lr"]), group["betas"]
            rows.append((lr, 1 - beta1, 1 - beta2, lr / (1 - beta1**self._steps), (1 - beta2**self._steps) ** -0.5))
        if self._shared is None:
            self.schedule.copy_(torch.tensor(rows, pin_memory=True), non_blocking=True)
        else:
            self._shared[:] = rows

    def step(self, gradients: dict[Tensor, Tensor]) -> None:
        for group, (lr, rate1, rate2, size, scale) in zip(self.optimizer.param_groups, self.schedule, strict=True):
            for parameter in filter(gradients.__contains__, group["params"]):
                gradient, state, decay = gradients[parameter], self.optimizer.state[parameter], group["weight_decay"]
                if decay and group["decoupled_weight_decay"]:
                    parameter.mul_(1 - lr * decay)
                elif decay:
                    gradient = gradient + decay * parameter
                state["step"].add_(1)
                mean = state["exp_avg"].add_(rate1 * (gradient - state["exp_avg"]))
                square = state["exp_avg_sq"].add_(rate2 * (gradient * gradient - state["exp_avg_sq"]))
                parameter.sub_(size * mean / (square.sqrt() * scale + group["eps"]))
