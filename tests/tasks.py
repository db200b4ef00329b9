"""Tiny tasks with known answers. A config reaches them as `tasks:<Name>-v0`."""

import copy
import ctypes
import json
import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

ZERO = np.zeros(1, np.float32)


class Counter(gym.Env):
    """Observes its step index, in one array that it changes in place, and pays 1 a step."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=5, terminates=False, truncates=True, offset=0.0, scale=1.0):
        self.length, self.flags, self.offset, self.scale = length, (terminates, truncates), offset, scale
        self.obs, self.steps = ZERO.copy(), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.obs[0] = 0, self.offset
        return self.obs, {}

    def step(self, action):
        self.steps += 1
        self.obs[0] = self.offset + self.scale * self.steps
        over = self.steps >= self.length
        return self.obs, 1.0, over and self.flags[0], over and self.flags[1], {}


class Bandit(gym.Env):
    """One step, paid by `pay(action, rng)`."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, action_space, pay):
        self.action_space, self.pay = action_space, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return ZERO, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return ZERO, float(self.pay(action, self.np_random)), True, False, {}


class Corridor(gym.Env):
    """Two steps. The second pays 1, 100 or 2 by action, but the middle one is illegal there."""

    action_space = spaces.Discrete(3)
    MASKS = np.array([[1, 1, 1], [1, 0, 1], [0, 0, 0]], np.int8)

    def __init__(self, source="info"):
        self.source, self.position = source, 0
        self.observation_space = spaces.Discrete(3)
        if source == "observation":
            self.observation_space = spaces.Dict(position=spaces.Discrete(3), action_mask=spaces.MultiBinary(3))
        if source == "method":
            self.action_masks = lambda: self.MASKS[self.position]

    def view(self, position):
        mask = self.MASKS[position]
        obs = {"position": position, "action_mask": mask} if self.source == "observation" else position
        return obs, {"action_mask": mask} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.view(0)

    def step(self, action):
        assert self.MASKS[self.position][action], "an illegal action"
        reward = [1.0, 100.0, 2.0][action] if self.position else 0.0
        self.position += 1
        obs, info = self.view(self.position)
        return obs, reward, self.position == 2, False, info


class Noise(gym.Env):
    """Random observations, rewards, masks and episode lengths in any spaces. It refuses illegal actions."""

    def __init__(self, observation_space=None, action_space=None, masked=False):
        self.observation_space = copy.deepcopy(observation_space or spaces.Box(-1, 1, (3,)))
        self.action_space, self.masked, self.mask = action_space or spaces.Discrete(3), masked, None

    def view(self):
        if not self.masked:
            return self.observation_space.sample(), {}
        counts = np.ravel(getattr(self.action_space, "nvec", None) if self.action_space.shape else self.action_space.n)
        self.mask = [np.arange(count) != self.np_random.integers(count) for count in counts]
        return self.observation_space.sample(), {"action_mask": np.concatenate(self.mask)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.view()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert not self.masked or all(mask[a] for mask, a in zip(self.mask, np.ravel(action), strict=True))
        obs, info = self.view()
        chance = self.np_random.random()
        return obs, self.np_random.normal(), chance < 0.1, chance > 0.9, info


class Faulty(Counter):
    """Goes wrong at its `after`-th step, counted over all episodes."""

    def __init__(self, fault, after=3):
        super().__init__()
        self.fault, self.left = fault, after

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], {"action_mask": [1, 1]}

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        self.left -= 1
        fault = self.fault if self.left <= 0 else None
        if fault == "raise":
            raise ZeroDivisionError("the simulator broke")
        if fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        reward = {"reward": np.nan, "huge": 1e30}.get(fault, reward)
        mask = [0, 0] if fault == "mask" else [1, 1]
        return (
            obs * np.nan if fault == "observation" else obs,
            reward,
            terminated,
            truncated,
            {"action_mask": mask},
        )


class UnevenRanks(Counter):
    """Episodes last 3 steps on rank 0 and 50 on the others, and observe a random number."""

    def __init__(self):
        super().__init__(length=50 if int(os.environ.get("RANK", os.environ.get("LOCAL_RANK", 0))) else 3)

    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.offset = self.np_random.random()
        self.obs[0] = self.offset
        return self.obs, {}


class Reacher(gym.Env):
    """Point at a spot that only a 16×16 picture shows. Guessing the middle scores about −0.8."""

    observation_space = spaces.Box(0, 255, (16, 16, 1), np.uint8)
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.corner = self.np_random.integers(13, size=2)
        return self.render(), {}

    def render(self):
        picture = np.zeros((16, 16, 1), np.uint8)
        picture[self.corner[0] : self.corner[0] + 4, self.corner[1] : self.corner[1] + 4] = 255
        return picture

    def step(self, action):
        return self.render(), -float(np.linalg.norm(action - (self.corner / 6 - 1))), True, False, {}


class Cue(gym.Env):
    """Shows −1 or 1 at first and nothing after. The last of `length` steps pays 1 for naming it."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, length=4, continuous=False):
        self.length, self.action_space = length, spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.choice([-1, 1]), 0
        return np.float32([self.cue, 0]), {}

    def step(self, action):
        self.steps += 1
        over, right = self.steps == self.length, (np.sum(action) > 0) == (self.cue > 0)
        return np.float32([0, self.steps / self.length]), float(over and right), over, False, {"is_success": right}


class Secret(gym.Env):
    """Two steps. The second pays a hidden number, and 1 more for a positive action."""

    observation_space = spaces.Dict(time=spaces.Box(0, 2, (1,)), hidden=spaces.Dict(number=spaces.Box(-2, 2, (1,))))

    def __init__(self, continuous=True):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def look(self):
        return {"time": np.float32([self.steps]), "hidden": {"number": np.float32([self.number])}}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number, self.steps = self.np_random.choice([-2.0, 2.0]), 0
        return self.look(), {}

    def step(self, action):
        self.steps += 1
        over = self.steps == 2
        return self.look(), float(over * (self.number + (np.sum(action) > 0))), over, False, {}


class Crashes(Bandit):
    """Ends its process without a word, as the kernel does when memory runs out."""

    def __init__(self):
        super().__init__(spaces.Discrete(2), lambda *_: os.kill(os.getpid(), 9))


class Placed(Bandit):
    """Writes down where its process may run."""

    def __init__(self):
        super().__init__(spaces.Discrete(2), lambda *_: 0)
        place = [os.environ["CUDA_VISIBLE_DEVICES"], sorted(os.sched_getaffinity(0))]
        Path(f"placed-{os.getpid()}").write_text(json.dumps(place))


class Peak(Bandit):
    """Pays most at a `height` of 0.3, whatever the agent does."""

    def __init__(self, height=1.0):
        super().__init__(spaces.Discrete(2), lambda *_: -abs(height - 0.3))


for task in (Cue, Secret, Crashes, Placed, Peak, Counter, Corridor, Noise, Faulty, UnevenRanks, Reacher):
    gym.register(f"{task.__name__}-v0", task)


class Keeps(gym.Wrapper):
    """Remembers the arguments that it was last made with."""

    def __init__(self, env, **arguments):
        super().__init__(env)
        Keeps.arguments = arguments


class Sampled(gym.Env):
    """Random values of the spaces that a test has set. It remembers its arguments too."""

    def __init__(self, **arguments):
        Sampled.arguments = arguments

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), 0.1, False, False, {}


Sampled.observation_space, Sampled.action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)
gym.register("Sampled-v0", Sampled, max_episode_steps=3)


class Hangs(Counter):
    """Its third step writes its process's id to `hanging-<id>`, and never returns."""

    def __init__(self, holds_gil=False):
        super().__init__()
        self.holds_gil = holds_gil

    def step(self, action):
        if self.steps == 2:
            open(f"hanging-{os.getpid()}", "w").close()
            ctypes.PyDLL(None).sleep(600) if self.holds_gil else time.sleep(600)
        return super().step(action)


gym.register("Hangs-v0", Hangs)


class Line(gym.Env):
    """Walks left, nowhere or right among `size` cells, and pays −1 off the goal. Left of cell 0 may be a cliff."""

    action_space = spaces.Discrete(3)

    def __init__(self, size=6, length=7, ends_at_goal=True, has_cliff=False, tells_ends=True):
        cell = spaces.Box(-1, size, (1,))
        self.observation_space = spaces.Dict(time=spaces.Box(0, 99, (2,)), achieved_goal=cell, desired_goal=cell)
        self.size, self.length, self.ends_at_goal, self.has_cliff = size, length, ends_at_goal, has_cliff
        if tells_ends:  # one answer for a whole batch, as PointMaze gives
            self.compute_terminated = lambda achieved, goal, info: ends_at_goal and bool((achieved == goal).all())

    def compute_reward(self, achieved, goal, info):
        return (achieved == goal).all(-1) - 1.0

    def view(self):
        cells = {"achieved_goal": np.float32([self.cell]), "desired_goal": np.float32([self.goal])}
        return {"time": np.float32([self.name, self.steps]), **cells}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.goal = self.np_random.choice(self.size, 2, replace=False)
        self.steps, self.name = 0, self.np_random.random()
        return self.view(), {}

    def step(self, action):
        self.steps += 1
        self.cell = np.clip(self.cell + action - 1, -self.has_cliff, self.size - 1)
        met = bool(self.cell == self.goal)
        terminated = bool((met and self.ends_at_goal) or self.cell < 0)
        return self.view(), met - 1.0, terminated, self.steps == self.length, {"is_success": met}


GRIPPER = spaces.Dict(arm=spaces.Box(-2, 2, (2,)), grip=spaces.Discrete(3, start=1), wrist=spaces.Box(0, 4, (1,)))

gym.register("Line-v0", Line)
gym.register("Gripper-v0", lambda: Noise(None, GRIPPER))
gym.register("Pushes-v0", lambda: Noise(spaces.Box(-9, 9, (4,)), spaces.Box(-1, 1, (1,))))
gym.register("Screen-v0", lambda: Noise(spaces.Box(0, 255, (3, 36, 36), np.uint8), spaces.Discrete(2)))
