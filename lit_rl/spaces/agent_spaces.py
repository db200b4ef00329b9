"""The spaces of an environment as an agent sees them: observations, actions, players and groups."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from lit_rl.backend.arrays import Array, arrays_of
from lit_rl.errors import ConfigError
from lit_rl.spaces.actions import ActionLayout
from lit_rl.spaces.description import describe, leaf_name, rebuild, walk, with_leaves
from lit_rl.spaces.images import UNCHANGED, Framing, Resize
from lit_rl.spaces.observations import ObservationLayout

TASK = "task"  # the entry of an observation that says which of several tasks is to be done
CRITIC = "/critic/"  # before the name of a leaf that only a critic reads
MIN_SHARING_PLAYERS = 8  # a smaller team repeats its state for each player, which takes fewer operations on arrays


class Group(NamedTuple):
    """Players who share a network, with the spaces of one of them."""

    name: str
    players: tuple[str, ...]
    observation_space: gym.Space
    action_space: gym.Space
    scripted: bool = False  # the environment moves them


@dataclass(frozen=True)
class Spaces:
    """What an agent must know of an environment to size its networks. In a team, these are one player's.

    With `groups`, a player's row has room for the observations and actions of each group, and uses its own.
    """

    observation_space: gym.Space
    action_space: gym.Space
    masked: bool = False
    players: tuple[str, ...] = ()  # the names in a team
    can_pass: bool = False  # the last action was added for players who wait for their turn
    action_bounds: tuple[list[float], list[float]] | None = None  # narrower than those of the Box
    critic_space: gym.Space | None = None  # what a critic reads in training, and the policy never does
    groups: tuple[Group, ...] = ()  # in the order of `players`
    # The critic reads the team's state, of which each player's row holds only one share. It is not stored.
    shares_state: bool = False
    samples: bool = False  # it is learned against itself in a game with secrets, where greedy play can be exploited
    listed_players: tuple[str, ...] = ()  # with groups, and within one: all players, in the environment's own order
    framing: Framing = UNCHANGED  # `observation_space` has the cameras' own frames, and the agent sees them so
    frame_stack: int = 1  # above 1, the first axis of every leaf is time
    tasks: tuple[str, ...] = ()  # what each value of the observation's `task` stands for, if a data set has said

    @cached_property
    def observations(self) -> ObservationLayout:
        return ObservationLayout(self.observation_space)

    @cached_property
    def resizes(self) -> dict[str, Resize]:
        """For each camera whose frames the agent sees at another size."""
        resizes = self.framing.resizes(self.observations.leaves)
        return {name: resize for name, resize in resizes.items() if resize.size != resize.camera}

    @cached_property
    def seen(self) -> ObservationLayout:
        """The observations once their frames have been resized, which is how they are stored."""
        if not self.resizes:
            return self.observations
        leaves = []
        for path, leaf in walk(self.observation_space):
            resize = self.resizes.get(leaf_name(path))
            leaves.append(leaf if resize is None else resize.space_of(leaf))
        return ObservationLayout(with_leaves(self.observation_space, iter(leaves)))

    @cached_property
    def actions(self) -> ActionLayout:
        return ActionLayout(self.action_space, self.action_bounds)

    @cached_property
    def critic(self) -> ObservationLayout | None:
        return None if self.critic_space is None else ObservationLayout(self.critic_space)

    @cached_property
    def leaves(self) -> dict[str, Any]:
        """The spaces of all that is recorded of a row: the policy's leaves, then the critic's."""
        leaves = dict(self.seen.leaves)
        if self.critic is not None:
            leaves |= {CRITIC + name: leaf for name, leaf in self.critic.leaves.items()}
        return leaves

    @cached_property
    def whole_leaves(self) -> dict[str, Any]:
        """The leaves of which a row holds all, and not a share."""
        return self.seen.leaves if self.shares_state else self.leaves

    @cached_property
    def shared_leaves(self) -> dict[str, Any]:
        return {name: leaf for name, leaf in self.leaves.items() if name not in self.whole_leaves}

    def shape_in_row(self, name: str) -> tuple[int, ...]:
        """The shape of what one row holds of a leaf: all of it, or a flat share."""
        shape: tuple[int, ...] = self.leaves[name].shape
        if name in self.shared_leaves:
            return (math.ceil(math.prod(shape) / self.team_size),)
        return shape

    def shares_of(self, name: str, states: np.ndarray) -> np.ndarray:
        """The rows `[E × P, share]` that hold a leaf of E teams' `states`."""
        (share,) = self.shape_in_row(name)
        flat = states.reshape(len(states), -1)
        padded = np.pad(flat, [(0, 0), (0, share * self.team_size - flat.shape[1])])
        return padded.reshape(-1, share)

    def states_of(self, name: str, shares: Array) -> Array:
        """The inverse of `shares_of`, for the rows of whole teams with any leading axes."""
        shape = self.leaves[name].shape
        flat = shares.reshape(-1, self.team_size * shares.shape[-1])
        return flat[:, : math.prod(shape)].reshape(-1, *shape)

    def split(self, obs: Any) -> list[Any]:
        """The `leaves` of an observation that holds the critic's entries too."""
        if self.critic is None:
            return self.observations.split(obs)
        return self.observations.split(obs) + self.critic.split(obs)

    def critic_part(self, leaves: dict[str, Any]) -> Any:
        """The critic's observation, in the form that networks take."""
        assert self.critic is not None
        return self.critic.pack({name: leaves[CRITIC + name] for name in self.critic.leaves})

    def with_state(self, space: gym.Space) -> "Spaces":
        """These spaces with a critic that reads a state, which is the same for all players of a team."""
        return dataclasses.replace(self, critic_space=space, shares_state=self.team_size >= MIN_SHARING_PLAYERS)

    def with_joined_observations(self) -> "Spaces":
        """These spaces with a critic that reads all players' observations, for an environment without a state."""
        joined = (_stacked(leaf, self.team_size) for leaf in self.observations.leaves.values())
        return self.with_state(gym.spaces.Tuple(joined))

    def all_leaves(self, shown: dict[str, Array], *, repeated: bool = False) -> dict[str, Array]:
        """What an environment has shown `[R, ...]`, and the joined observations if they are wanted.

        `repeated` gives every row the whole of a state that is shared.
        """
        if len(shown) < len(self.leaves):  # a player's own observation is its share of the joined ones
            states = {f"{CRITIC}{at}": leaf.reshape(len(leaf), -1) for at, leaf in enumerate(shown.values())}
        elif self.shares_state:
            states = {name: shown[name] for name in self.shared_leaves}
        else:
            return shown
        if repeated or not self.shares_state:
            for name, shares in states.items():
                states[name] = arrays_of(shares).repeat(self.states_of(name, shares), self.team_size)
        return {**shown, **states}

    @property
    def has_tasks(self) -> bool:
        """Whether one player's observation says which of several tasks it is to do."""
        return isinstance(self.observations.leaves.get(TASK), gym.spaces.Discrete) and not self.players

    @property
    def team_size(self) -> int:
        """Rows for each environment."""
        return len(self.players) or 1

    def within(self, action_range: Sequence[float] | None) -> "Spaces":
        """These spaces with every dimension of a Box action kept between a low and a high end."""
        if action_range is None:
            return self
        layout = self.actions
        if layout.discrete:
            raise ConfigError(f"action_range needs Box actions, not {self.action_space}.")
        low = layout.low.clip(min=action_range[0])
        high = layout.high.clip(max=action_range[1])
        if ((low > high) & ~layout.is_choice).any():
            raise ConfigError(f"action_range {list(action_range)} lies outside {self.action_space}.")
        return dataclasses.replace(self, action_bounds=(low.tolist(), high.tolist()))

    def to_plain(self) -> dict[str, Any]:
        groups = [
            [name, list(players), describe(observations), describe(actions), scripted]
            for name, players, observations, actions, scripted in self.groups
        ]
        return {
            "observation": describe(self.observation_space),
            "action": describe(self.action_space),
            "masked": self.masked,
            "players": list(self.players),
            "can_pass": self.can_pass,
            "action_bounds": self.action_bounds and list(self.action_bounds),
            "critic": None if self.critic_space is None else describe(self.critic_space),
            "groups": groups,
            "listed_players": list(self.listed_players),
            "samples": self.samples,
            "framing": [self.framing.size, self.framing.crop],
            "frame_stack": self.frame_stack,
            "tasks": list(self.tasks),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Spaces":
        groups = tuple(
            Group(name, tuple(players), rebuild(observations), rebuild(actions), scripted)
            for name, players, observations, actions, scripted in plain["groups"]
        )
        return cls(
            observation_space=rebuild(plain["observation"]),
            action_space=rebuild(plain["action"]),
            masked=plain["masked"],
            players=tuple(plain["players"]),
            can_pass=plain["can_pass"],
            action_bounds=plain["action_bounds"] and tuple(plain["action_bounds"]),
            critic_space=None if plain["critic"] is None else rebuild(plain["critic"]),
            groups=groups,
            samples=plain["samples"],
            listed_players=tuple(plain["listed_players"]),
            framing=Framing.checked(*plain["framing"]),
            frame_stack=plain["frame_stack"],
            tasks=tuple(plain["tasks"]),
        )

    def matches(self, other: "Spaces") -> bool:
        """Whether both are equal, but for the order of a team's players and for who has stacked the frames."""
        alike = dataclasses.replace(other, listed_players=self.listed_players, frame_stack=self.frame_stack)
        return self.to_plain() == alike.to_plain()

    def suits(self, env: "Spaces") -> bool:
        """Whether an agent with these spaces can act in an environment. Its Boxes may have other bounds."""
        if self.players != env.players or self.can_pass != env.can_pass or len(self.groups) != len(env.groups):
            return False
        if self.masked and not env.masked:  # one that learned without masks can still heed them
            return False
        for ours, theirs in zip(self.groups, env.groups, strict=True):
            if ours.name != theirs.name or ours.players != theirs.players or (ours.scripted and not theirs.scripted):
                return False
        if _outline(self.observations.leaves) != _outline(env.observations.leaves):
            return False
        if _outline(dict(walk(self.action_space))) != _outline(dict(walk(env.action_space))):
            return False
        if self.actions.discrete:
            return True
        return bool((self.actions.low >= env.actions.low).all() and (self.actions.high <= env.actions.high).all())

    def trains_in(self, env: "Spaces") -> bool:
        """Whether an agent with these spaces can also learn there, where its critic must find what it reads."""
        return self.suits(env) and self.resizes == env.resizes and _outline(self.leaves) == _outline(env.leaves)

    def __str__(self) -> str:
        text = f"observations {self.observation_space} and actions {self.action_space}"
        if self.masked:
            text += " with masks"
        if self.resizes:
            text += f", with images {self.framing}"
        if self.action_bounds:
            text += f" within {self.action_bounds}"
        if self.players:
            text += f" for {len(self.players)} players"
        if self.groups:
            names = [f"{group.name} (scripted)" if group.scripted else group.name for group in self.groups]
            text += f" in the groups {', '.join(names)}"
        if self.critic_space is not None:
            text += f", with {self.critic_space} for the critic"
        return text


def _stacked(leaf: gym.Space, count: int) -> gym.Space:
    if isinstance(leaf, gym.spaces.MultiDiscrete):  # Gymnasium would make a Box of it
        return gym.spaces.MultiDiscrete(np.stack([leaf.nvec] * count), leaf.dtype, start=np.stack([leaf.start] * count))
    return batch_space(leaf, count)


def _outline(leaves: dict[Any, Any]) -> dict[Any, Any]:
    """What must be equal for a network to fit: of a Box its shape, and of any other leaf everything."""
    return {name: leaf.shape if isinstance(leaf, gym.spaces.Box) else describe(leaf) for name, leaf in leaves.items()}
