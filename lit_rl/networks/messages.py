"""Messages between the players of a team, and the ways in which a listener joins them."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from lit_rl.backend.modules import Module
from lit_rl.errors import ConfigError
from lit_rl.metrics import probe
from lit_rl.networks.teams import Teams
from lit_rl.spaces import Spaces
from lit_rl.types.protocols import ABSENT, MESSAGE_MASK, TALKING


class Messages(Module):
    """Tells each player what it hears of the hidden features of the others. A subclass says how it joins them.

    A silent player neither sends nor receives. The rounds of a step take turns with the `layers`.

    Attributes:
        muted: Nobody hears anybody else.
    """

    by_name: ClassVar[dict[str, type["Messages"]]] = {}
    parts = 1  # vectors of `message_size` that a layer gives
    columns: Tensor | None  # in a group: its players' entries of a message mask

    def __init_subclass__(cls, name: str) -> None:
        super().__init_subclass__()
        Messages.by_name[name] = cls

    def __init__(
        self, spaces: Spaces, size: int, message_size: int, *, layers: int, gated: bool, heads: int = 1
    ) -> None:
        super().__init__()
        self.team_size = spaces.team_size
        self.gated = gated
        self.heads = heads
        self.muted = False
        self.layers = nn.ModuleList(nn.Linear(size, self.parts * message_size) for _ in range(layers))
        self.register_buffer("columns", _mask_columns(spaces), persistent=False)

    def teams(self, state: dict[str, Tensor]) -> Teams:
        """The teams that a policy's state tells of, whose entries have a row for each place."""
        present = state[ABSENT].reshape(-1, self.team_size) == 0
        talking = present
        if self.gated:
            talking = present & (state[TALKING].reshape(-1, self.team_size) != 0)
        in_range = state.get(MESSAGE_MASK)
        if in_range is None:
            return Teams(present, talking)
        if self.columns is not None:
            in_range = in_range.index_select(-1, self.columns)
        return Teams(present, talking, in_range.reshape(-1, self.team_size, self.team_size) != 0)

    def forward(self, hidden: Tensor, teams: Teams, round_number: int) -> Tensor:
        """What each player hears, `[N, message_size]`, for `hidden [N, size]`."""
        if self.muted:
            teams = teams.silenced()
        return self.join(hidden, teams, self._layer(round_number))

    def listening(self, hidden: Tensor, teams: Teams, round_number: int) -> Tensor:
        """`[E, P, P]`, the share that the second player has in what the first hears in this call of `forward`."""
        if self.muted:
            teams = teams.silenced()
        return self.shares(hidden, teams, self._layer(round_number))

    def join(self, hidden: Tensor, teams: Teams, layer: nn.Module) -> Tensor:
        raise NotImplementedError

    def shares(self, hidden: Tensor, teams: Teams, layer: nn.Module) -> Tensor:
        raise NotImplementedError

    def _layer(self, round_number: int) -> nn.Module:
        return self.layers[round_number % len(self.layers)]


class Sum(Messages, name="sum"):
    """A linear function of the sum of the others' features (Sukhbaatar et al., 2016)."""

    pure = True
    ignores_mode = True
    averages = False

    def join(self, hidden: Tensor, teams: Teams, layer: nn.Module) -> Tensor:
        hidden = teams.by_team(hidden)
        if teams.in_range is None:  # all but one's own, which needs no product of P × P
            talking = teams.talking.unsqueeze(-1)
            sent = hidden * talking
            total = (sent.sum(1, keepdim=True) - sent) * talking
        else:
            total = teams.links().to(hidden.dtype) @ hidden
        if self.averages:
            total = total / teams.neighbours().clamp(min=1).unsqueeze(-1)
        heard: Tensor = layer(teams.by_row(total))
        return heard

    def shares(self, hidden: Tensor, teams: Teams, layer: nn.Module) -> Tensor:
        links = teams.links()
        return links / links.sum(2, keepdim=True).clamp(min=1)


class Mean(Sum, name="mean"):
    """The same, divided by the number of others who are in range, be they silent or not (Singh et al., 2019)."""

    averages = True


class Maximum(Messages, name="max"):
    """The largest of each entry of the messages, with one's own. One player's news is not drowned by the others."""

    pure = True
    ignores_mode = True

    def join(self, hidden: Tensor, teams: Teams, layer: nn.Module) -> Tensor:
        sent = teams.by_team(layer(hidden))
        if teams.in_range is not None:
            return teams.by_row(_as_heard(sent, teams).amax(2))
        talking = teams.talking.unsqueeze(-1)
        largest = sent.masked_fill(~talking, _lowest(sent)).amax(1, keepdim=True)
        return teams.by_row(torch.where(talking, largest, sent))

    def shares(self, hidden: Tensor, teams: Teams, layer: nn.Module) -> Tensor:
        heard = _as_heard(teams.by_team(layer(hidden)), teams)
        is_largest = heard == heard.amax(2, keepdim=True)
        return (is_largest / is_largest.sum(2, keepdim=True)).mean(-1)


class Attention(Messages, name="attention"):
    """A mean of the messages, with one's own, that each listener weighs by its query (Das et al., 2019)."""

    pure = True
    ignores_mode = True
    parts = 3  # queries, keys and values

    def join(self, hidden: Tensor, teams: Teams, layer: nn.Module) -> Tensor:
        weights, values = self._attend(hidden, teams, layer)
        probe.note("attention_entropy", lambda: _mean_entropy(weights, teams.present))
        return teams.by_row((weights @ values).transpose(1, 2)).flatten(1)

    def shares(self, hidden: Tensor, teams: Teams, layer: nn.Module) -> Tensor:
        weights, _ = self._attend(hidden, teams, layer)
        return weights.mean(1)

    def _attend(self, hidden: Tensor, teams: Teams, layer: nn.Module) -> tuple[Tensor, Tensor]:
        """The weights `[E, heads, P, P]`, and the values `[E, heads, P, width]`."""
        sent = teams.by_team(layer(hidden)).unflatten(-1, (self.parts, self.heads, -1))
        queries, keys, values = sent.permute(2, 0, 3, 1, 4).contiguous().unbind(0)
        products = queries @ keys.transpose(2, 3)
        is_heard = (teams.links() | teams.itself()).unsqueeze(1)
        bias = torch.where(is_heard, 0.0, _lowest(products))
        logits = bias.add(products, alpha=1 / math.sqrt(keys.shape[-1]))
        return logits.softmax(-1), values


def _lowest(like: Tensor) -> float:
    """Stands for a message that is not heard. Unlike −∞, it gives no gradient that is NaN."""
    return torch.finfo(like.dtype).min


def _as_heard(sent: Tensor, teams: Teams) -> Tensor:
    """The messages `[E, P, size]` for each listener, `[E, P, P, size]`."""
    is_heard = (teams.links() | teams.itself()).unsqueeze(-1)
    return torch.where(is_heard, sent.unsqueeze(1), _lowest(sent))


def _mean_entropy(weights: Tensor, present: Tensor) -> Tensor:
    entropy = torch.special.entr(weights).sum(-1).mean(1)
    return (entropy * present).sum() / present.sum().clamp(min=1)


def _mask_columns(spaces: Spaces) -> Tensor | None:
    """Check any message mask. In a group, returns the entries that stand for its own players."""
    leaves = spaces.observations.leaves
    if MESSAGE_MASK not in leaves:
        return None
    listed = spaces.listed_players or spaces.players
    if leaves[MESSAGE_MASK].shape != (len(listed),) or len(leaves) == 1:
        raise ConfigError(
            f"An observation's {MESSAGE_MASK} must have an entry for each of the {len(listed)} players, as "
            f"MultiBinary({len(listed)}) has, and stand beside what the player sees. Got {spaces.observation_space}."
        )
    if listed == spaces.players:
        return None
    return torch.tensor([listed.index(player) for player in spaces.players])
