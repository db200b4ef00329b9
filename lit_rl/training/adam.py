"""Adam with little Python around its fused kernel, and Adam as plain operations for the compiler."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from lit_rl.backend import torch_internals as internals


class Adam(torch.optim.Adam):
    """The arithmetic and state of `Adam(fused=True)`. For small networks torch's bookkeeping costs more."""

    @internals.runs_its_own_hooks
    def step(self, closure: Callable[[], object] | None = None) -> None:  # type: ignore[override]
        hooked = any(internals.step_hook_tables(self))
        (self.profile_hook_step(Adam._step) if hooked else Adam._step)(self, closure)

    @torch.no_grad()
    def _step(self, closure: Callable[[], object] | None) -> None:
        if closure is not None:
            with torch.enable_grad():
                closure()
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            if not parameters:
                continue
            states = [self.state.get(parameter) or start_state(self, parameter) for parameter in parameters]
            steps = [state["step"] for state in states]
            if steps[0].is_cpu:  # torch would go through them one by one, and several times more slowly
                for step in steps:
                    step.numpy()[()] += 1
            else:
                internals.add_to_each_(steps, 1)
            (internals.fused_adamw_ if group["decoupled_weight_decay"] else internals.fused_adam_)(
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


def is_plain_adam(optimizer: torch.optim.Optimizer) -> bool:
    extras = any(group.get("amsgrad") or group.get("maximize") for group in optimizer.param_groups)
    return type(optimizer) in (torch.optim.Adam, torch.optim.AdamW, Adam) and not extras


def start_state(optimizer: torch.optim.Optimizer, parameter: Tensor) -> dict[str, Tensor]:
    state: dict[str, Tensor] = optimizer.state[parameter]
    state["step"] = state.get("step", torch.zeros((), device=parameter.device)).to(parameter.device, torch.float32)
    for name in ("exp_avg", "exp_avg_sq"):
        state.setdefault(name, torch.zeros_like(parameter))
    return state


class TracedAdam:
    """Adam's step in plain tensor operations, on the real optimizer's state, so that checkpoints interchange.

    All that changes from step to step is worked out on the host and read from a tensor. So schedules need no new
    graph, and the compiled loop over the weights holds no powers.
    """

    def __init__(
        self, optimizer: torch.optim.Optimizer, phases: Sequence[list[nn.Parameter]], device: torch.device
    ) -> None:
        """`phases` has the parameters of each, which no two share. Those of a group and a phase count as one."""
        self.optimizer = optimizer
        phase_of = {parameter: phase for phase, own in enumerate(phases) for parameter in own}
        cohorts: dict[tuple[int, int | None], list[Tensor]] = {}
        for number, group in enumerate(optimizer.param_groups):
            for parameter in group["params"]:
                cohorts.setdefault((number, phase_of.get(parameter)), []).append(parameter)
        self._cohorts = [(optimizer.param_groups[number], members) for (number, _), members in cohorts.items()]
        self._steps = [max(int(start_state(optimizer, p)["step"]) for p in members) for members in cohorts.values()]
        self._phases = [phase for _, phase in cohorts]
        self.schedule = torch.zeros(len(cohorts), 5, device=device)
        self._shared = self.schedule.numpy() if self.schedule.is_cpu else None

    def state(self) -> list[Tensor]:
        return [self.schedule, *(tensor for state in self.optimizer.state.values() for tensor in state.values())]

    def fixed_options(self) -> list[object]:
        """What a traced step holds as constants."""
        groups, states = self.optimizer.param_groups, self.optimizer.state.values()
        return [*((group["eps"], group["weight_decay"], len(group["params"])) for group in groups), *map(id, states)]

    def prepare_step(self, phase: int) -> None:
        rows = []
        for cohort, (group, _) in enumerate(self._cohorts):
            self._steps[cohort] += self._phases[cohort] == phase
            lr, (beta1, beta2), steps = float(group["lr"]), group["betas"], self._steps[cohort] or 1
            rows.append((lr, 1 - beta1, 1 - beta2, lr / (1 - beta1**steps), (1 - beta2**steps) ** -0.5))
        if self._shared is None:
            self.schedule.copy_(torch.tensor(rows, pin_memory=True), non_blocking=True)
        else:
            self._shared[:] = rows

    def step(self, gradients: dict[Tensor, Tensor]) -> None:
        for (group, members), (lr, rate1, rate2, size, scale) in zip(self._cohorts, self.schedule, strict=True):
            for parameter in filter(gradients.__contains__, members):
                gradient, state, decay = gradients[parameter], self.optimizer.state[parameter], group["weight_decay"]
                if decay and group["decoupled_weight_decay"]:
                    parameter.mul_(1 - lr * decay)
                elif decay:
                    gradient = gradient + decay * parameter
                state["step"].add_(1)
                mean = state["exp_avg"].add_(rate1 * (gradient - state["exp_avg"]))
                square = state["exp_avg_sq"].add_(rate2 * (gradient * gradient - state["exp_avg_sq"]))
                parameter.sub_(size * mean / (square.sqrt() * scale + group["eps"]))
