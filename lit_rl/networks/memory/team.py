"""The memory of players who may pass their hidden states to one another."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.networks.memory.base import History, Memory, TensorState, by_player
from lit_rl.networks.messages import Messages
from lit_rl.networks.teams import Teams
from lit_rl.types.batches import Rollout, Trajectory
from lit_rl.types.protocols import ABSENT, MESSAGE_MASK, TALKING, PolicyState


class Packing(NamedTuple):
    """An order of N steps of whole teams: by time, and so that the episodes at a time are the first of the one before.

    Attributes:
        episodes: `[N]`, the episode of each step.
        times: `[N]`, its time.
        counts: The number of steps at each time.
        is_padded: Whether it has the steps after an episode's end too, so that its shapes depend on no data.
    """

    episodes: Tensor
    times: Tensor
    counts: list[int]
    is_padded: bool

    @classmethod
    def of_running(cls, running: Tensor) -> "Packing":
        """The steps that are True in `running [E, T]`."""
        longest_first = running.sum(1).argsort(descending=True, stable=True)
        times, ranks = running[longest_first].T.nonzero().unbind(1)
        return cls(longest_first[ranks], times, times.bincount().tolist(), is_padded=False)

    @classmethod
    def of_all(cls, episodes: int, length: int, device: torch.device) -> "Packing":
        steps = torch.arange(episodes * length, device=device)
        return cls(steps % episodes, steps // episodes, [episodes] * length, is_padded=True)


class TeamMemory(Memory):
    """IC3Net's LSTM, or a dense layer in its place, which runs once for each round of `messages` within a step.

    Rows are `[E × P, ...]`, with the players of each of E teams side by side. It learns from whole episodes.
    """

    pure = True
    ignores_mode = True

    def __init__(
        self, size: int, team_size: int, *, recurrent: bool, rounds: int, layers: int, backprop_steps: int | None
    ) -> None:
        """The rounds take turns with the dense `layers`. The gradient through time is cut after `backprop_steps`."""
        super().__init__(size)
        self.team_size = team_size
        self.rounds = rounds
        self.backprop_steps = backprop_steps
        self.cell = nn.LSTMCell(size, size) if recurrent else None
        self.dense = nn.ModuleList(nn.Linear(size, size) for _ in range(0 if recurrent else layers))
        self.messages: Messages | None = None
        self._carried = ("hidden", "cell") if recurrent else ()

    def initial_state(self, batch_size: int) -> PolicyState:
        widths = dict.fromkeys(self._carried, self.size)
        if self.messages is not None:
            widths |= {TALKING: 1, ABSENT: 1}
        return {name: np.zeros((batch_size, width), np.float32) for name, width in widths.items()}

    def step(self, features: Tensor, state: TensorState) -> tuple[Tensor, TensorState]:
        teams = None if self.messages is None else self.messages.teams(state)
        hidden, carried = self(features, teams, [state[name] for name in self._carried])
        return hidden, {**state, **dict(zip(self._carried, carried, strict=True))}

    def history(self, trajectory: Trajectory) -> History:
        """Who is absent, talks and is in range at each step. A gate is the last entry of the player's choice before."""
        assert isinstance(trajectory, Rollout)
        present = trajectory.valid & trajectory.running
        ended = trajectory.ended | ~present
        talking = (~ended * trajectory.choice[..., -1]).float().roll(1, 1)
        talking[:, 0] = 0
        state = {TALKING: talking, ABSENT: (~present).float()}
        state = {name: by_player(flags).unsqueeze(-1) for name, flags in state.items()}
        if not isinstance(trajectory.obs, Tensor) and MESSAGE_MASK in trajectory.obs:
            state[MESSAGE_MASK] = by_player(trajectory.obs[MESSAGE_MASK])
        return History(state, ended=by_player(ended))

    def unroll(self, features: Tensor, history: History, *, time_first: bool = False) -> Tensor:
        if not time_first:
            features = features.transpose(0, 1)
        length, rows = features.shape[:2]
        packing = Packing.of_all(rows // self.team_size, length, features.device)
        outputs = self.unroll_packed(features.flatten(0, 1), history, packing).unflatten(0, (length, rows))
        return outputs if time_first else outputs.transpose(0, 1)

    def unroll_packed(self, features: Tensor, history: History, packing: Packing) -> Tensor:
        """`unroll` for the `features [N × P, size]` of some steps, so that no work goes into padding."""
        episodes, times, counts, is_padded = packing

        def of_teams(entry: Tensor, times: Tensor) -> Tensor:
            """`[N, P, ...]` from `[E × P, T, ...]`."""
            return entry.unflatten(0, (-1, self.team_size))[episodes, :, times]

        teams: Sequence[Teams | None] = [None] * len(counts)
        if self.messages is not None:
            state = {name: of_teams(entry, times) for name, entry in history.state.items()}
            teams = self.messages.teams(state).split(counts)
        assert history.ended is not None
        stays = (~of_teams(history.ended, times - 1) & (times > 0).unsqueeze(1)).float()
        has_turnover = is_padded or not stays[counts[0] :].all()

        sizes = [count * self.team_size for count in counts]
        carried = [features.new_zeros(sizes[0], self.size).float() for _ in self._carried]
        outputs = []
        for time, (inputs, kept) in enumerate(
            zip(features.split(sizes), stays.reshape(-1, 1).split(sizes), strict=True)
        ):
            if self.backprop_steps and time % self.backprop_steps == 0:
                carried = [part.detach() for part in carried]
            if time and sizes[time] < sizes[time - 1]:
                carried = [part[: sizes[time]] for part in carried]
            if has_turnover:
                carried = [part * kept for part in carried]
            hidden, carried = self(inputs, teams[time], carried)
            outputs.append(hidden)
        return torch.cat(outputs)

    def forward(self, features: Tensor, teams: Teams | None, carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The hidden features after all rounds of one step, and the LSTM's state."""
        if self.cell is None:
            features = features.tanh()
        hidden = features if self.cell is None else carried[0]
        for number in range(self.rounds):
            inputs = features
            if self.messages is not None:
                inputs = inputs + self.messages(hidden, teams, number)
            if self.cell is None:
                hidden = (inputs + self.dense[number % len(self.dense)](hidden)).tanh()
            else:
                carried = [part.float() for part in self.cell(inputs, (carried[0], carried[1]))]
                hidden = carried[0]
        return hidden, carried
