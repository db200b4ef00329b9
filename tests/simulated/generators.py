"""The device's random generators. As on a GPU, they do not take the state of a CPU's."""

import weakref

import torch

from simulated.rules import NAME, RULES

HostGenerator = torch.Generator
_MARK = torch.full((8,), 7, dtype=torch.uint8)
_alive = weakref.WeakValueDictionary()  # by address, since a kernel gets a new Python object for each


class DeviceGenerator(HostGenerator):
    device = property(lambda _: torch.device(NAME, 0))

    is_capturing = False

    def __init__(self):
        _alive[self._cdata] = self

    def get_state(self):
        return torch.cat([super().get_state(), _MARK])

    def set_state(self, state):
        if not state.is_cpu or len(state) != len(self.get_state()):
            raise RuntimeError("RNG state is wrong size, or is not a CPU tensor")
        return super().set_state(state[: -len(_MARK)].clone())

    def clone_state(self):
        return DeviceGenerator().set_state(self.get_state())

    def graphsafe_set_state(self, other):
        self.set_state(other.get_state())
        self.is_capturing = other.is_capturing


class _ByDevice(type(HostGenerator)):
    def __call__(cls, device="cpu"):
        return DeviceGenerator() if torch.device(device).type == NAME else HostGenerator(device)

    def __instancecheck__(cls, instance):
        return isinstance(instance, HostGenerator)


class Generator(HostGenerator, metaclass=_ByDevice):
    """Stands in for `torch.Generator`, which only C++ can teach a new device."""


DEFAULT = DeviceGenerator()


def draw(op, args, kwargs):
    """Run a random kernel of the CPU on a generator of the device."""
    if given := [value for value in (*args, *kwargs.values()) if isinstance(value, HostGenerator)]:
        if given[0]._cdata not in _alive:
            raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")
        return op(*args, **kwargs)
    if DEFAULT.is_capturing and RULES.recording is None:
        raise RuntimeError("Offset increment outside graph capture encountered unexpectedly.")
    host = torch.get_rng_state()
    torch.set_rng_state(HostGenerator.get_state(DEFAULT))
    try:
        return op(*args, **kwargs)
    finally:
        HostGenerator.set_state(DEFAULT, torch.get_rng_state())
        torch.set_rng_state(host)
