"""Lets a loss or a layer report on an update that is being diagnosed, at no cost to any other."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import torch
from torch import Tensor

_FOUND: ContextVar[dict[str, Tensor] | None] = ContextVar("found", default=None)


@contextlib.contextmanager
def probing() -> Iterator[dict[str, Tensor]]:
    """Gathers what is noted within it. Of several notes with one name, the first counts."""
    found: dict[str, Tensor] = {}
    token = _FOUND.set(found)
    try:
        yield found
    finally:
        _FOUND.reset(token)


@contextlib.contextmanager
def named(prefix: str) -> Iterator[None]:
    """What is noted within it gets this before its name."""
    outer = _FOUND.get()
    if outer is None:
        yield
        return
    with probing() as found:
        yield
    for name, value in found.items():
        outer.setdefault(prefix + name, value)


def note(name: str, measure: Callable[[], Tensor]) -> None:
    """Note the mean of what `measure` gives. It is called only while an update is diagnosed."""
    found = _FOUND.get()
    if found is not None and name not in found:
        with torch.no_grad():
            found[name] = measure().detach().float().mean()


def note_fit(pair: Callable[[], tuple[Tensor, Tensor]], weight: Tensor | None) -> None:
    """Note the explained variance. `pair` gives the values and their targets, `[..., B]` both."""
    note("explained_variance", lambda: explained_variance(*pair(), weight))


def explained_variance(values: Tensor, targets: Tensor, weight: Tensor | None = None) -> Tensor:
    """`1 − Var(targets − values) / Var(targets)` over the last axis, without the rows of weight 0.

    It is 0 where the targets do not vary.
    """
    shares = torch.ones_like(targets) if weight is None else (weight > 0).float().expand_as(targets)
    shares = shares / shares.sum(-1, keepdim=True).clamp(min=1)

    def variance(x: Tensor) -> Tensor:
        return (shares * (x - (shares * x).sum(-1, keepdim=True)).square()).sum(-1)

    spread = variance(targets.float())
    return torch.where(spread > 1e-12, 1 - variance((targets - values).float()) / spread, 0.0)
