"""Players who share one network and pass their hidden states to one another."""

import torch
from torch import Tensor, nn

from lit_rl.backend.modules import Module


class CommunicationCore(Module):
    """One step for teams. Rows are `[E × P, size]`, with a team's players side by side."""

    def __init__(self, size: int, recurrent: bool, talks: bool, passes: int, share_passes: bool) -> None:
        super().__init__()
        self.passes, copies = passes, 1 if share_passes else passes
        self.cell = nn.LSTMCell(size, size) if recurrent else None
        self.own = nn.ModuleList(nn.Linear(size, size) for _ in range(0 if recurrent else copies))
        self.heard = nn.ModuleList(nn.Linear(size, size) for _ in range(copies if talks else 0))
        self.state_names = ("hidden", "cell") if recurrent else ()

    def forward(
        self, encoded: Tensor, hearing: Tensor | None, state: tuple[Tensor, ...]
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The hidden features and the next state. `hearing [E, P, P]` weighs what each player gets from each."""
        if self.cell is None:
            encoded = encoded.tanh()
        hidden = encoded if self.cell is None else state[0]
        for number in range(self.passes):
            inputs = encoded
            if hearing is not None:
                message = torch.bmm(hearing, hidden.reshape(-1, hearing.shape[1], hidden.shape[1])).flatten(0, 1)
                inputs = inputs + self.heard[number % len(self.heard)](message)
            if self.cell is None:
                hidden = (inputs + self.own[number % len(self.own)](hidden)).tanh()
            else:
                state = tuple(part.float() for part in self.cell(inputs, (state[0], state[1])))
                hidden = state[0]
        return hidden, state
