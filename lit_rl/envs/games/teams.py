"""PettingZoo environments in which the agent moves a team."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from lit_rl.envs.base import Episode
from lit_rl.envs.games.opponents import Opponent
from lit_rl.envs.games.players import (
    EVERYBODY,
    check_names,
    is_done,
    retire,
    shared_spaces,
    spaces_by_player,
    state_space,
    zoo_layers,
)
from lit_rl.envs.games.scripts import PlayerView, ScriptedGroup
from lit_rl.envs.gym.adapter import EnvAdapter, PlayerStep, raw_mask
from lit_rl.envs.interventions import INTERVENTION_KEY
from lit_rl.envs.keys import Keys
from lit_rl.errors import ConfigError
from lit_rl.spaces import Spaces
from lit_rl.spaces.groups import Grouping, GroupLayout, group_layouts, team_spaces
from lit_rl.spaces.values import MisfitError, to_flag, to_info, to_reward


class _Seat(NamedTuple):
    """A player, and the part of a row that is its own."""

    name: Any
    spaces: Spaces
    leaves: slice = slice(None)
    dims: slice = slice(None)
    choices: slice = slice(None)


class ParallelAdapter(EnvAdapter):
    """A game of simultaneous moves, with one row for each possible player, whether present or not.

    A player who is terminated or truncated has left, even if its name stays in `agents`.

    A name that is reused says so in its info: `alive` is False while no player holds it, and `new_agent` is True
    in the step in which one takes it.
    """

    def __init__(self, env: Any, keys: Keys, grouping: Grouping | None, opponents: Mapping[str, Opponent]) -> None:
        by_player = spaces_by_player(env, keys)
        first = next(iter(by_player.values()))
        team = team_spaces(by_player, grouping, opponents)
        if any(player.critic_space != first.critic_space for player in by_player.values()):
            raise ConfigError("critic_keys must name entries that are alike for all players. Use critic_state.")
        self._state_space = state_space(env) if keys.state else None
        team = dataclasses.replace(team, critic_space=first.critic_space)
        if self._state_space is not None:
            team = team.with_state(self._state_space)
        super().__init__(env, team, zoo_layers(env), keys)
        names = {str(name): name for name in env.possible_agents}
        self._names = [names[name] for name in team.players]
        self._groups = group_layouts(team)
        self._seats = [_Seat(name, first) for name in self._names]
        for layout in self._groups:
            of_group = by_player[layout.group.players[0]]
            leaves = _leaves_at(layout, team)
            self._seats[layout.players] = [
                _Seat(name, of_group, leaves, layout.dims, layout.choices) for name in self._names[layout.players]
            ]
        self._scripts = [
            ScriptedGroup(opponents[layout.name], layout) for layout in self._groups if layout.group.scripted
        ]
        scripted = {name for script in self._scripts for name in self._names[script.layout.players]}
        self._scored = set(self._names) - scripted or scripted
        self._blank = list(self._observations.blank().values())
        self._blank_critic = list(first.critic.blank().values()) if first.critic else []
        self._masked = any(seat.spaces.observations.holds_mask for seat in self._seats)

    def begin(self, seed: int) -> list[PlayerStep]:
        obs, infos = self.env.reset(seed=seed)
        self._done: set[Any] = set()  # those who have left, and are still in `agents`
        self._alive = self._find_alive(infos)
        self._totals = dict.fromkeys(self._names, 0.0)
        self._masked |= any(self._mask_of(seat, obs, infos) is not None for seat in self._seats)
        if self._masked and not self._actions.discrete:
            raise ConfigError(f"Action masks need discrete actions in all groups, not {self._actions.space}.")
        for script in self._scripts:
            script.begin(seed)
        nobody = [False] * len(self._names)
        return self._rows(obs, infos, rewards=[0.0] * len(nobody), terminated=nobody, left=nobody, stayed=nobody)

    def move(self, action: list[Any]) -> list[PlayerStep]:
        obs, rewards, terminations, truncations, infos = self.env.step(self._joint_action(action))
        for what, values in (("a reward", rewards), ("a termination", terminations), ("a truncation", truncations)):
            check_names(values, self._totals.keys(), what)
        for row, seat in enumerate(self._seats):
            if INTERVENTION_KEY in to_info(infos.get(seat.name, {})) and self._alive[row] and seat.name in self._scored:
                self.read_intervention(infos[seat.name], seat.spaces.actions, row, seat.dims)
        if self._done:
            self._done = {name for name in self._done if not _flag(to_info(infos.get(name, {})), "new_agent")}
        rewards = {name: to_reward(reward) for name, reward in rewards.items() if name not in self._done}
        terminal = self._flagged(terminations, "terminations")
        timed_out = self._flagged(truncations, "truncations")
        if terminal or timed_out or self._done:
            self._note_who_is_done(terminal | timed_out, infos)
        self._score += sum(reward for name, reward in rewards.items() if name in self._scored) / len(self._scored)
        self._info.add(infos.values())
        acted = self._alive
        self._alive = self._find_alive(infos)
        earned = []
        terminated = []
        left = []
        for name, was_alive, alive in zip(self._names, acted, self._alive, strict=True):
            info = infos.get(name, {})
            replaced = was_alive and _flag(info, "new_agent")
            left.append(was_alive and (replaced or not alive))
            cut = name in timed_out and _flag(info, "alive", True) and not replaced
            terminated.append((name in terminal or not cut) and left[-1])
            earned.append(0.0 if replaced else rewards.get(name, 0.0))  # it would be the newcomer's
            self._totals[name] += rewards.get(name, 0.0)
        over = self._done.issuperset(self.env.agents)
        episode = self.ended_episode(list(infos.values())) if over else None
        stayed = [was_alive and not gone for was_alive, gone in zip(acted, left, strict=True)]
        return self._rows(obs, infos, rewards=earned, terminated=terminated, left=left, stayed=stayed, episode=episode)

    def extras(self) -> dict[str, float]:
        totals = list(self._totals.values())
        scores = {f"{layout.name}/return": float(np.mean(totals[layout.players])) for layout in self._groups}
        return {**scores, **super().extras()}

    def _joint_action(self, action: list[Any]) -> dict[Any, Any]:
        """The action of each player who is present, with the opponents' in the groups that they move."""
        moves = [row[seat.dims] for seat, row in zip(self._seats, action, strict=True)]
        for script in self._scripts:
            moves[script.layout.players] = script.moves(self._views[script.layout.players])
        chosen = {seat.name: (seat, move) for seat, move in zip(self._seats, moves, strict=True)}
        present = set(self.env.agents)
        return {name: _to_env(*chosen[name]) for name in self.env.possible_agents if name in present}

    def _flagged(self, flags: Mapping[Any, Any], what: str) -> set[Any]:
        """The players whose flag is set."""
        flagged = {name for name, flag in flags.items() if flag is not False and to_flag(flag, what)}
        return set(self._names) if EVERYBODY in flagged else flagged

    def _note_who_is_done(self, flagged: set[Any], infos: dict[Any, Any]) -> None:
        """Add these to those who have left. A reused name's flags are for its last holder, unless they end all."""
        present = set(self.env.agents)
        if not flagged >= present:
            flagged = {name for name in flagged if "new_agent" not in to_info(infos.get(name, {}))}
        self._done = (self._done | flagged) & present

    def _find_alive(self, infos: dict[Any, Any]) -> list[bool]:
        present = set(self.env.agents) - self._done
        return [name in present and _flag(to_info(infos.get(name, {})), "alive", True) for name in self._names]

    def _rows(
        self,
        obs: dict[Any, Any],
        infos: dict[Any, Any],
        *,
        rewards: list[float],
        terminated: list[bool],
        left: list[bool],
        stayed: list[bool],
        episode: Episode | None = None,
    ) -> list[PlayerStep]:
        critic = self.spaces.critic
        state = None if critic is None or self._state_space is None else critic.split(self.env.state())
        rows = []
        self._views: list[PlayerView | None] = []
        for row, (seat, alive) in enumerate(zip(self._seats, self._alive, strict=True)):
            if alive and seat.name not in obs:
                raise MisfitError(f"no observation for {seat.name}", "Give one for each player in `agents`")
            mask = self._mask_of(seat, obs, infos)
            leaves = list(self._blank)
            critic_leaves = self._blank_critic
            if seat.name in obs:
                leaves[seat.leaves] = seat.spaces.observations.split(obs[seat.name])
                if seat.spaces.critic:
                    critic_leaves = seat.spaces.critic.split(obs[seat.name])
            leaves += state or critic_leaves
            team_mask = self._team_mask(seat, mask, alive=alive)
            reward = rewards[row]
            rows.append(
                PlayerStep(leaves, team_mask, reward, terminated[row], episode, None, alive, left[row], stayed[row])
            )
            is_shown = alive and self._scripts
            self._views.append(PlayerView(obs[seat.name], mask, reward, not stayed[row]) if is_shown else None)
        return rows

    def _mask_of(self, seat: _Seat, obs: dict[Any, Any], infos: dict[Any, Any]) -> np.ndarray | None:
        if seat.name not in obs:
            return None
        mask = raw_mask(seat.spaces.observations, obs[seat.name], infos.get(seat.name, {}))
        return None if mask is None else seat.spaces.actions.flatten_mask(mask)

    def _team_mask(self, seat: _Seat, mask: np.ndarray | None, *, alive: bool) -> np.ndarray | None:
        """A player's mask over the team's actions. All is legal for one who is absent, and in other groups' parts."""
        if not self._masked or (alive and not self._groups):
            return mask
        team_mask = np.ones(self._actions.mask_size, bool)
        if mask is not None and (alive or seat.spaces.actions.has_legal_action(mask)):
            team_mask[seat.choices] = mask
        return team_mask


def _leaves_at(layout: GroupLayout, team: Spaces) -> slice:
    first = list(team.observations.leaves).index(next(iter(layout.leaves.values())))
    return slice(first, first + len(layout.leaves))


def _to_env(seat: _Seat, action: list[Any]) -> Any:
    """A player's action as the game takes it. Beside a group with Box actions, indices arrive as floats."""
    layout = seat.spaces.actions
    return layout.one_to_env(list(map(int, action)) if layout.discrete else action)


class TurnsAdapter(EnvAdapter):
    """A cooperative turn-based game. Every player sees every step, and those who wait take an added pass action."""

    def __init__(self, env: Any, keys: Keys) -> None:
        shared = shared_spaces(env, keys)
        self._state_space = state_space(env) if keys.state else None
        moves = shared.action_space
        if not isinstance(moves, spaces.Discrete):
            raise ConfigError(f"A cooperative turn-based game needs Discrete actions, not {moves}.")
        self._names = list(env.possible_agents)
        with_pass = spaces.Discrete(moves.n + 1, start=moves.start)
        team = dataclasses.replace(shared, action_space=with_pass, players=tuple(map(str, self._names)), can_pass=True)
        if self._state_space is not None:
            team = team.with_state(self._state_space)
        super().__init__(env, team, zoo_layers(env), keys)
        self._rows = {name: row for row, name in enumerate(self._names)}
        self._player_spaces = shared
        self._only_pass = np.arange(moves.n + 1) == moves.n

    def begin(self, seed: int) -> list[PlayerStep]:
        self.env.reset(seed=seed)
        self._leaves: dict[Any, list[Any]] = {}
        self._done: list[Any] = []
        return self._show({}, over=False)

    def move(self, action: list[Any]) -> list[PlayerStep]:
        env = self.env
        mover = env.agent_selection
        row = self._rows[mover]
        env.step(self._actions.one_to_env(action[row]))
        self.read_intervention(env.infos.get(mover, {}), self._player_spaces.actions, row)
        check_names(env.rewards, self._rows.keys(), "a reward")
        rewards = {name: to_reward(reward) for name, reward in env.rewards.items() if name not in self._done}
        self._score += sum(rewards.values()) / len(self._names)
        self._info.add(env.infos.values())
        self._done = [name for name in self._names if is_done(env, name)]
        over = len(self._done) == len(self._names)
        while self._done and not over and is_done(env, env.agent_selection):
            retire(env, env.agent_selection)
        return self._show(rewards, over)

    def _show(self, rewards: dict[Any, float], over: bool) -> list[PlayerStep]:
        env = self.env
        critic = self.spaces.critic
        state = [] if critic is None or self._state_space is None else critic.split(env.state())
        terminated = over and not any(env.truncations.values())
        episode = self.ended_episode(list(env.infos.values())) if over else None
        goes_on = not over
        rows = []
        for name in self._names:
            mask = self._only_pass
            if name in env.agents:  # one who has dropped out keeps passing
                obs = env.observe(name)
                self._leaves[name] = self._player_spaces.split(obs)
                if name == env.agent_selection and not terminated:
                    mask = self._movers_mask(obs, env.infos.get(name, {}), over=over)
            leaves = self._leaves[name] + state
            reward = rewards.get(name, 0.0)
            rows.append(PlayerStep(leaves, mask, reward, terminated, episode, alive=goes_on, left=over, stayed=goes_on))
        return rows

    def _movers_mask(self, obs: Any, info: Mapping[str, Any], *, over: bool) -> np.ndarray:
        """The legal moves of the player whose turn it is, who may not pass."""
        legal = raw_mask(self._observations, obs, info)
        if legal is None:
            return ~self._only_pass
        mask = np.append(self._player_spaces.actions.flatten_mask(legal), False)
        return self._only_pass if over and not mask.any() else mask


def _flag(info: Mapping[str, Any], key: str, default: bool = False) -> bool:
    return to_flag(info[key], f'info["{key}"]') if key in info else default
