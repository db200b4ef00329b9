"""From sampled rows to a batch of n-step transitions on the agent's device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_rl.data.storage import Storage
from lit_rl.data.transition import Transition, from_fields
from lit_rl.protocols import DataNeeds

DEVICE_MEMORY_SHARE = 0.7


class DeviceMirror:
    """A copy of the stored observations on an accelerator, so that a batch sends only its small fields."""

    def __init__(self, storage: Storage, device: torch.device) -> None:
        self.storage, self._copied = storage, 0
        self._sources = {name: torch.from_numpy(column) for name, column in storage.leaves.items()}
        self.leaves = {name: torch.empty_like(source, device=device) for name, source in self._sources.items()}

    @staticmethod
    def fits(storage: Storage, device: torch.device) -> bool:
        needed = sum(column.nbytes for column in storage.leaves.values())
        return device.type == "cuda" and needed < DEVICE_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]

    def gather(self, slots: Tensor) -> dict[str, Tensor]:
        for _, _, new in self.storage.spans(self._copied, self.storage.capacity):
            for name, source in self._sources.items():
                self.leaves[name][new] = source[new]
        self._copied = self.storage.written
        return {name: leaf[slots] for name, leaf in self.leaves.items()}


class Windows:
    """A window ends after n steps, with its episode, or at the newest row, whichever comes first."""

    def __init__(self, storage: Storage, needs: DataNeeds, device: torch.device) -> None:
        self.storage, self.needs, self.device = storage, needs, device
        self.mirror = DeviceMirror(storage, device) if needs.on_device and DeviceMirror.fits(storage, device) else None
        self._tensor: Any = torch.from_numpy if device.type == "cpu" else self._transfer
        self._powers = (needs.gamma ** np.arange(needs.n_step + 1)).astype(np.float32)
        self._depth = max(needs.n_step, needs.action_sequence or 1)

    def batch(self, slots: np.ndarray, weight: np.ndarray | None = None) -> Transition:
        """The transitions that start at `slots [B]`, each of which must have a successor."""
        columns, tensor = self.storage.columns, self._tensor
        chain = np.empty((self._depth + 1, len(slots)), np.intp)
        chain[0] = slots
        for step in range(self._depth):
            chain[step + 1] = self.storage.successor.take(chain[step])
        last, reward, discount = self._sum_rewards(chain)
        terminated = columns["terminated"].take(last)
        # Past the end of a chain the last action repeats.
        acted = chain[1 : self.needs.action_sequence + 1].T if self.needs.action_sequence else chain[1]
        fields = {
            "obs": self._observations(slots),
            "action": tensor(columns["action"].take(acted, 0).astype(self.storage.spaces.actions.dtype, copy=False)),
            "reward": tensor(reward),
            "discount": tensor(discount * ~terminated),
            "next_obs": self._observations(last),
            "terminated": tensor(terminated),
        }
        if weight is not None:
            fields["weight"] = tensor(weight)
        if "mask" in columns:
            fields["mask"], fields["next_mask"] = (tensor(columns["mask"].take(rows, 0)) for rows in (slots, last))
        return from_fields(fields)

    def _sum_rewards(self, chain: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
        """Each window's last slot, its discounted reward, and γ to its length."""
        n, columns = self.needs.n_step, self.storage.columns
        if n == 1:
            return chain[1], columns["reward"].take(chain[1]), self._powers[1]
        arrivals = chain[1 : n + 1]
        inside = arrivals != chain[:n]
        # A chain can go on after a termination, as when Atari loses a life.
        inside[1:] &= ~np.logical_or.accumulate(columns["terminated"].take(arrivals[:-1]))
        length = np.add.reduce(inside)
        reward = self._powers[:n] @ (columns["reward"].take(arrivals) * inside)
        return chain[length, np.arange(len(length))], reward, self._powers.take(length)

    def _observations(self, slots: np.ndarray) -> Any:
        storage = self.storage
        if storage.frame_stack > 1:
            slots = storage.frames(slots)
        if self.mirror is not None:
            leaves = self.mirror.gather(self._tensor(slots))
        else:
            leaves = {name: self._tensor(column.take(slots, 0)) for name, column in storage.leaves.items()}
        return storage.spaces.observations.pack(leaves)

    def _transfer(self, array: np.ndarray) -> Tensor:
        if self.device.type == "cuda":
            return torch.from_numpy(array).pin_memory().to(self.device, non_blocking=True)
        return torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array).to(self.device)
