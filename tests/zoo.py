"""Tiny PettingZoo environments with known answers."""

import numpy as np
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
