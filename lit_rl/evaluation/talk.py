"""Ways to study what players tell one another: mute their messages, or see who listens to whom."""

import contextlib
import copy
import functools
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor, nn

from lit_rl.errors import ConfigError
from lit_rl.networks.messages import Messages
from lit_rl.networks.teams import Teams
from lit_rl.policies.actor import Actor
from lit_rl.policies.groups import TeamActor
from lit_rl.policies.policy import Policy
from lit_rl.types.protocols import Acts

LEAST_SHARE = 0.15  # a speaker with less is not named in text


def muted(policy: Policy) -> Policy:
    """A copy of a snapshot in which no player hears another."""
    policy = copy.deepcopy(policy)
    channels = _messages_in(policy.acting)
    if not channels:
        raise ConfigError("This agent's players pass no messages, so there is nothing to mute.")
    for messages in channels:
        messages.muted = True
    return policy


class Listening:
    """Gathers who listens to whom, while a policy plays one copy of an environment."""

    def __init__(self, policy: Acts) -> None:
        self._size = policy.spaces.team_size
        self._rounds: dict[int, list[np.ndarray]] = {}  # since the last `take`, by the first player of a group
        groups = [(0, policy)]
        if isinstance(policy, TeamActor):
            groups = [(layout.players.start, actor) for layout, actor in policy.members]
        self._messages = [(first, messages) for first, actor in groups for messages in _messages_in(actor)]

    @contextlib.contextmanager
    def turned_on(self) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            for first, messages in self._messages:
                hooks.enter_context(messages.register_forward_pre_hook(functools.partial(self._note, first)))
            yield

    def take(self) -> np.ndarray | None:
        """`[P, P]`: the second player's share in what the first heard in the last step. None if they never talk."""
        if not self._messages:
            return None
        shares = np.zeros((self._size, self._size))
        for rounds in self._rounds.values():
            shares += np.mean(rounds, axis=0)
        self._rounds = {}
        return shares

    def _note(self, first: int, messages: nn.Module, arguments: tuple[Tensor, Teams, int]) -> None:
        assert isinstance(messages, Messages)
        teams = arguments[1]
        present = teams.present[0].numpy(force=True)
        (among_them,) = messages.listening(*arguments).float().numpy(force=True)
        players = first + (np.arange(len(present)) if teams.rows is None else teams.rows.numpy())
        shares = np.zeros((self._size, self._size))
        shares[np.ix_(players, players)] = among_them * present[:, None]
        self._rounds.setdefault(first, []).append(shares)


def listening_as_text(shares: np.ndarray, players: Sequence[str]) -> str:
    """A line for each player who listens closely to others, such as `car_0 hears car_3 (80%)`."""
    lines = []
    for listener, row in enumerate(shares):
        speakers = [speaker for speaker in np.argsort(-row) if speaker != listener and row[speaker] >= LEAST_SHARE]
        if speakers:
            heard = ", ".join(f"{players[speaker]} ({row[speaker]:.0%})" for speaker in speakers)
            lines.append(f"{players[listener]} hears {heard}")
    return "\n".join(lines)


def beside_listening(frame: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A frame `[H, W, C]` with a square on its right: a row for each listener, darker where it hears a speaker more."""
    height = len(frame)
    side = height - height % 2  # video encoders want an even width
    listeners = np.arange(height) * len(shares) // height
    speakers = np.arange(side) * len(shares) // side
    square = np.full((height, side, frame.shape[2]), 255, np.uint8)
    square[..., :3] = 255 * (1 - shares[np.ix_(listeners, speakers)][..., None].clip(0, 1))
    square[:, np.flatnonzero(np.diff(speakers, prepend=-1)), :3] = 200
    square[np.flatnonzero(np.diff(listeners)), :, :3] = 200
    return np.concatenate([frame, square], 1)


def _messages_in(policy: Acts) -> list[Messages]:
    if not isinstance(policy, Actor):
        return []
    return [module for module in policy.policy.modules() if isinstance(module, Messages)]
