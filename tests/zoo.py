"""Tiny PettingZoo environments with known answers."""

import random

import numpy as np
import pettingzoo
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Scripted(AECEnv):
    """Two players alternate for four moves, seeing the move's number. `pay(move, action)` gives both rewards."""

    possible_agents = ("a", "b")
    metadata = {}  # noqa: RUF012

    def __init__(self, pay):
        self.pay = pay

    def observation_space(self, agent):
        return spaces.Discrete(5)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.move, self.agent_selection = list(self.possible_agents), 0, "a"
        self.rewards, self._cumulative_rewards = dict.fromkeys("ab", 0), dict.fromkeys("ab", 0)
        self.terminations, self.truncations = dict.fromkeys("ab", False), dict.fromkeys("ab", False)
        self.infos = {name: {"action_mask": [1, 1, 0]} for name in "ab"}

    def observe(self, agent):
        return self.move

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        assert action in (0, 1), "an illegal move"
        self.rewards = dict(zip("ab", self.pay(self.move, action), strict=True))
        self.move += 1
        self.agent_selection, self.terminations = "ab"[self.move % 2], dict.fromkeys("ab", self.move == 4)


class Table(Scripted):
    """Each seat moves once. `pay(move)` gives all rewards, and `sides` go into the infos."""

    def __init__(self, pay, sides=None):
        self.pay, self.sides, self.possible_agents = pay, sides, list("abcd"[: len(pay(0))])

    def reset(self, seed=None, options=None):
        self.agents, self.move, self.agent_selection = list(self.possible_agents), 0, "a"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {name: {"side": self.sides[at]} if self.sides else {} for at, name in enumerate(self.agents)}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.rewards = dict(zip(self.agents, self.pay(self.move), strict=True))
        self.move += 1
        self.agent_selection = self.agents[self.move % len(self.agents)]
        self.terminations = dict.fromkeys(self.agents, self.move == len(self.agents))


class Skipped(Scripted):
    """Both earn 1 a move. `a` is terminated by its first move and stays in `agents`, and `b` makes three more."""

    def __init__(self, passes_turn=True):
        self.passes_turn = passes_turn

    def step(self, action):
        if action is None:
            return
        self.move += 1
        self.rewards, self.terminations = {"a": 1, "b": 1}, {"a": True, "b": self.move >= 4}
        self.agent_selection = "b" if self.passes_turn else "a"


class Dice(Scripted):
    """A die from the global generator says which one move is legal. It keeps data under the names of methods."""

    def __init__(self):
        self.state, self.close, self.render = {"rolls": 0}, [1.0], False

    def reset(self, seed=None, options=None):
        super().reset()
        self.roll()

    def roll(self):
        self.die = random.randrange(3)
        self.infos = {name: {"action_mask": np.eye(3, dtype=np.int8)[self.die]} for name in "ab"}

    def observe(self, agent):
        return self.die

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        if action != self.die:
            raise ValueError("an illegal move")
        self.move += 1
        self.agent_selection, self.terminations = "ab"[self.move % 2], dict.fromkeys("ab", self.move == 100)
        self.roll()


class Together(ParallelEnv):
    possible_agents = ("a", "b")
    metadata = {}  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)


class Signal(Together):
    """Only `a` sees a coin. Both earn 1 if `b` names it at the third step."""

    def reset(self, seed=None, options=None):
        self.agents, self.coin, self.time = list(self.possible_agents), np.random.default_rng(seed).integers(2), 0
        self.obs = {"a": np.float32([1, 2 * self.coin - 1]), "b": np.float32([-1, 0])}
        return self.obs, self.each({})

    def step(self, actions):
        self.time += 1
        over = self.time == 3
        self.agents = [] if over else self.agents
        return self.obs, self.each(float(over and actions["b"] == self.coin)), self.each(over), self.each(False), {}


class Shares(Together):
    """One step. Both earn 1 for `a`'s action 1, plus 2 for `b`'s."""

    def reset(self, seed=None, options=None):
        self.agents, self.obs = list(self.possible_agents), {"a": np.float32([1, 0]), "b": np.float32([0, 1])}
        return self.obs, self.each({})

    def step(self, actions):
        self.agents = []
        return self.obs, self.each(actions["a"] + 2.0 * actions["b"]), self.each(True), self.each(False), {}


class Shifts(Together):
    """`a` acts at times 0 and 1 and terminates; `b` joins for 1 to 3 and is truncated. They earn 1 and 10 a step."""

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["a"], 0
        return {"a": np.float32([0, 0])}, {"a": {}}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        self.agents = [["a", "b"], ["b"], ["b"], []][self.time - 1]
        obs = {name: np.float32([self.time, name == "b"]) for name in {*actions, *self.agents}}
        rewards = {name: 1.0 if name == "a" else 10.0 for name in actions}
        return obs, rewards, {"a": self.time == 2}, {"b": self.time == 4}, {}


class TwoStep(Together):
    """Rashid et al.'s game. `a`'s first action picks a state that always pays 7, or one that pays by `PAYOFFS`."""

    PAYOFFS = ((0, 1), (1, 8))

    def observation_space(self, agent):
        return spaces.MultiDiscrete([3, 2])

    def state(self):
        return np.eye(3, dtype=np.float32)[self.stage]

    def look(self):
        return {"a": np.array([self.stage, 0]), "b": np.array([self.stage, 1])}

    def reset(self, seed=None, options=None):
        self.agents, self.stage = list(self.possible_agents), 0
        return self.look(), self.each({})

    def step(self, actions):
        over = self.stage > 0
        reward = [0, 7, self.PAYOFFS[actions["a"]][actions["b"]]][self.stage]
        self.agents, self.stage = ([], self.stage) if over else (self.agents, 1 + actions["a"])
        return self.look(), self.each(reward), self.each(over), self.each(False), {}


class Leaves(Together):
    """`a` earns 1 a step and is gone after two, by termination or `cut`. `b` earns 10 and terminates after four."""

    def __init__(self, cut=False):
        self.cut = cut

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["a", "b"], 0
        return {name: np.float32([0, name == "b"]) for name in "ab"}, self.each({})

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        self.agents = [["a", "b"], ["b"], ["b"], []][self.time - 1]
        obs = {name: np.float32([self.time, name == "b"]) for name in actions}
        rewards, gone = {name: 1.0 if name == "a" else 10.0 for name in actions}, self.time == 2
        return obs, rewards, {"a": gone and not self.cut, "b": self.time == 4}, {"a": gone and self.cut}, {}


class Lingers(Together):
    """All earn 1 a step, and nobody leaves `agents`. `flags(time)` gives the terminations and the truncations."""

    def __init__(self, flags=lambda time: ({"a": time == 1}, {"b": time == 3})):
        self.flags, self.state = flags, {"time": 0}
        self.observation_space, self.action_space = spaces.Box(-9, 9, (2,)), self.each(spaces.Discrete(2))

    def look(self):
        return {name: np.float32([self.state["time"], name == "b"]) for name in "ab"}

    def reset(self, seed=None, options=None):
        self.agents, self.state = ["a", "b"], {"time": 0}
        return self.look(), self.each({})

    def step(self, actions):
        assert list(actions) == self.agents
        self.state["time"] += 1
        return self.look(), self.each(1.0), *self.flags(self.state["time"]), {}


class Unlike(ParallelEnv):
    """Two steps. Each guard earns 1 for naming a die, and the runner up to 10 for steering to a point that it sees."""

    possible_agents = ("guard_0", "runner_0", "guard_1")
    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012

    def __init__(self, steers=True, render_mode=None):
        self.steers, self.log = steers, []

    def observation_space(self, agent):
        return spaces.Discrete(3, start=1) if "guard" in agent else spaces.Dict(aim=spaces.Box(-1, 1, (2,)))

    def action_space(self, agent):
        if "guard" in agent:
            return spaces.Discrete(3, start=1)
        return spaces.Box(-1, 1, (2,)) if self.steers else spaces.MultiDiscrete([2, 2], start=[0, 0])

    def look(self):
        self.obs = {name: int(self.rng.integers(1, 4)) for name in ("guard_0", "guard_1")}
        self.obs["runner_0"] = {"aim": np.float32(self.rng.choice([-0.5, 0.5], 2))}
        legal = {} if self.steers else {"action_mask": np.int8([1, 1, 0])}
        return self.obs, {"guard_0": legal, "guard_1": legal, "runner_0": {}}

    def reset(self, seed=None, options=None):
        self.agents, self.rng, self.time = list(self.possible_agents), np.random.default_rng(seed), 0
        return self.look()

    def step(self, actions):
        assert all(self.action_space(name).contains(action) for name, action in actions.items()), actions
        assert self.steers or 3 not in (actions["guard_0"], actions["guard_1"]), "an illegal move"
        rewards = {name: float(actions[name] == self.obs[name]) for name in ("guard_0", "guard_1")}
        steered = actions["runner_0"] if self.steers else actions["runner_0"] - 0.5
        rewards["runner_0"] = 10 - 10 * float(np.square(steered - self.obs["runner_0"]["aim"]).mean())
        self.time += 1
        self.agents, (obs, infos) = self.agents if self.time < 2 else [], self.look()
        return obs, rewards, dict.fromkeys(obs, self.time == 2), dict.fromkeys(obs, False), infos

    def render(self):
        return f"time {self.time}"


def name_the_die(obs, mask, rng):
    return obs


pettingzoo.register("parallel", "Unlike-v0", Unlike)


class Radio(ParallelEnv):
    """Players come and go at random, and each hears a random few. Episodes end at a time limit.

    `walker_*` take Box actions if they `steer`, and so form a group of their own.
    """

    possible_agents = ("scout_0", "walker_0", "scout_1", "walker_1", "scout_2")
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, ranged=True, steer=False, turnover=0.3, render_mode=None):
        self.ranged, self.steer, self.turnover = ranged, steer, turnover

    def observation_space(self, agent):
        seen = {"place": spaces.Discrete(100), "sensors": spaces.Box(-9, 9, (2,))}
        return spaces.Dict(seen | ({"message_mask": spaces.MultiBinary(5)} if self.ranged else {}))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (2,)) if self.steer and "walker" in agent else spaces.Discrete(3)

    def look(self, new):
        obs, infos = {}, {}
        for at, name in enumerate(self.possible_agents):
            obs[name] = {"place": self.rng.integers(100), "sensors": np.float32(self.rng.uniform(-1, 1, 2))}
            if self.ranged:
                obs[name]["message_mask"] = np.int8(self.rng.random(5) < 0.7)
            infos[name] = {"alive": bool(self.alive[at]), "new_agent": bool(new[at])}
            if not self.steer:
                infos[name]["action_mask"] = np.int8([1, 1, self.rng.integers(2)])
        return obs, infos

    def reset(self, seed=None, options=None):
        self.agents, self.rng, self.time = list(self.possible_agents), np.random.default_rng(seed), 0
        self.alive = self.rng.random(5) >= self.turnover
        return self.look(new=np.zeros(5, bool))

    def step(self, actions):
        self.time += 1
        acted = dict(zip(self.possible_agents, self.alive, strict=True))
        over = self.time == 7
        changes = (self.rng.random(5) < self.turnover) & (not over)
        self.alive = np.where(changes, self.rng.random(5) < 0.5, self.alive)
        obs, infos = self.look(new=changes & self.alive)
        self.agents = [] if over else self.agents
        rewards = {name: float(np.sum(action) * acted[name]) for name, action in actions.items()}
        return obs, rewards, dict.fromkeys(obs, False), dict.fromkeys(obs, over), infos

    def render(self):
        return np.zeros((20, 30, 3), np.uint8)


class Relay(ParallelEnv):
    """Two steps. `a` sees a coin, `b` hears only `a`, and `c` hears only `b`. `b` and `c` earn 1 for naming it."""

    possible_agents = ("a", "b", "c")
    metadata = {}  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Dict(coin=spaces.Box(-1, 1, (1,)), message_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def look(self):
        self.coin = self.rng.integers(2)
        coins = np.float32([[2 * self.coin - 1], [0], [0]])
        hears = np.eye(3, k=-1, dtype=np.int8)
        return {name: {"coin": coins[at], "message_mask": hears[at]} for at, name in enumerate("abc")}

    def reset(self, seed=None, options=None):
        self.agents, self.rng, self.time = list("abc"), np.random.default_rng(seed), 0
        return self.look(), {name: {} for name in "abc"}

    def step(self, actions):
        self.time += 1
        rewards = {name: float(name != "a" and action == self.coin) for name, action in actions.items()}
        self.agents = [] if self.time == 2 else self.agents
        return self.look(), rewards, dict.fromkeys("abc", self.time == 2), dict.fromkeys("abc", False), {}


pettingzoo.register("parallel", "Radio-v0", Radio)
