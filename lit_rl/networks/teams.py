"""Who takes part in a step's messages, and where each player's row lies."""

from typing import NamedTuple

import torch
from torch import Tensor

from lit_rl.backend.torch_internals import is_being_traced

MOST_PRESENT_TO_PACK = 0.8  # with a greater share of players, picking their rows out costs more than it saves


class Teams(NamedTuple):
    """E teams with P places each, whose players are N rows: one for each place in turn, unless they are `packed`.

    Attributes:
        present: `[E, P]`, whether a place holds a player.
        talking: `[E, P]`, whether it holds one who sends and receives.
        in_range: `[E, P, P]`, whether the first player can hear the second. None if all can.
        rows: Once packed: `[N]`, the rows that were kept.
        places: Once packed: `[N]`, where these lie among the E × P places.
    """

    present: Tensor
    talking: Tensor
    in_range: Tensor | None = None
    rows: Tensor | None = None
    places: Tensor | None = None

    def packed(self) -> "Teams":
        """The same without the absent players, where that pays.

        A graph has fixed shapes, and an accelerator would make the host wait to learn who is present.
        """
        if not self.present.is_cpu or is_being_traced() or torch.compiler.is_exporting():
            return self
        counts = self.present.sum(1)
        if not 0 < counts.sum() <= MOST_PRESENT_TO_PACK * self.present.numel():
            return self
        order = self.present.argsort(dim=1, descending=True, stable=True)[:, : int(counts.max())]
        present = self.present.gather(1, order)
        in_range = self.in_range
        if in_range is not None:
            teams = torch.arange(len(order)).view(-1, 1, 1)
            in_range = in_range[teams, order.unsqueeze(2), order.unsqueeze(1)]
        return Teams(present, self.talking.gather(1, order), in_range, _where(self.present), _where(present))

    def kept(self, tensor: Tensor) -> Tensor:
        """The rows `[N, ...]` that packing has kept of all."""
        return tensor if self.rows is None else tensor.index_select(0, self.rows)

    def restored(self, tensor: Tensor, count: int) -> Tensor:
        """The inverse of `kept`: all `count` rows, with zeros for the absent."""
        return _scattered(tensor, self.rows, count)

    def by_team(self, tensor: Tensor) -> Tensor:
        """`[E, P, ...]` from the rows `[N, ...]`."""
        return _scattered(tensor, self.places, self.present.numel()).unflatten(0, self.present.shape)

    def by_row(self, tensor: Tensor) -> Tensor:
        """`[N, ...]` from `[E, P, ...]`."""
        rows = tensor.flatten(0, 1)
        return rows if self.places is None else rows.index_select(0, self.places)

    def silenced(self) -> "Teams":
        return self._replace(talking=torch.zeros_like(self.talking))

    def split(self, counts: list[int]) -> list["Teams"]:
        """So many teams at a time, of teams that are not packed."""
        in_range = [None] * len(counts) if self.in_range is None else self.in_range.split(counts)
        parts = zip(self.present.split(counts), self.talking.split(counts), in_range, strict=True)
        return [Teams(*part) for part in parts]

    def itself(self) -> Tensor:
        """`[P, P]`, True on the diagonal."""
        players = torch.arange(self.present.shape[1], device=self.present.device)
        return players.unsqueeze(1) == players

    def links(self) -> Tensor:
        """`[E, P, P]`, whether the first player gets the message of the second, who is another."""
        links = self.talking.unsqueeze(2) & self.talking.unsqueeze(1) & ~self.itself()
        return links if self.in_range is None else links & self.in_range

    def neighbours(self) -> Tensor:
        """`[E, P]` or `[E, 1]`: how many others a player would hear if all talked."""
        if self.in_range is None:
            return self.present.sum(1, keepdim=True) - 1
        return (self.in_range & self.present.unsqueeze(1) & ~self.itself()).sum(2)


def _where(flags: Tensor) -> Tensor:
    return flags.flatten().nonzero().squeeze(1)


def _scattered(tensor: Tensor, rows: Tensor | None, count: int) -> Tensor:
    if rows is None:
        return tensor
    return tensor.new_zeros(count, *tensor.shape[1:]).index_copy_(0, rows, tensor)
