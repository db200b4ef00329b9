"""Vector environments with known rows."""

import functools

import gymnasium as gym
import numpy as np
import tasks
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode


class Tally(tasks.Counter):
    """Copy i observes 100 i plus its step, and is paid that. Even copies terminate, and succeed.

    The mask allows only the action that equals the step's parity.
    """

    def __init__(self, copy):
        super().__init__(3 + copy % 3, terminates=copy % 2 == 0, truncates=copy % 2 == 1, offset=100.0 * copy)

    def reset(self, **options):
        return super().reset(**options)[0].copy(), {"action_mask": np.int8([1, 0])}

    def step(self, action):
        assert action == self.steps % 2, "an illegal action"
        obs, _, terminated, truncated, _ = super().step(action)
        info = {"action_mask": np.int8(np.arange(2) == self.steps % 2), "is_success": terminated}
        return obs.copy(), float(obs[0]), terminated, truncated, info


def gymnasium_tallies(num_envs, mode="NextStep", declared=None, asynchronous=False):
    cls = gym.vector.AsyncVectorEnv if asynchronous else gym.vector.SyncVectorEnv
    envs = cls([functools.partial(Tally, copy) for copy in range(num_envs)], copy=False, autoreset_mode=mode)
    envs.metadata = {"autoreset_mode": AutoresetMode(declared or mode)}
    return envs


class TensorTallies:
    """`Tally` in the manner of Isaac Lab: tensors in buffers that every step overwrites, and a reset on the same step.

    With `final="dense"` its info has a final observation for every copy, which is stale where none ended.
    """

    single_observation_space = spaces.Dict(policy=spaces.Box(0, np.inf, (1,)), critic=spaces.Box(0, 1, (5,)))
    single_action_space = spaces.Discrete(2)
    instances = 0

    def __init__(self, num_envs, device="cpu", final="dense", masked=True):
        self.num_envs, self.device, self.final, self.masked = num_envs, torch.device(device), final, masked
        self.copies = torch.arange(num_envs, device=device)
        self.steps, self.obs = torch.zeros_like(self.copies), torch.zeros(num_envs, 1, device=device)
        self.reward, self.last = torch.zeros(num_envs, device=device), torch.full_like(self.obs, torch.nan)
        self.is_closed = False
        type(self).instances += 1

    def view(self):
        self.obs.copy_((100 * self.copies + self.steps).unsqueeze(1))
        mask = torch.arange(2, device=self.device) == self.steps.unsqueeze(1) % 2
        return {"policy": self.obs, "critic": None}, {"action_mask": mask} if self.masked else {}

    def reset(self, seed=None):
        self.steps.zero_()
        return self.view()

    def step(self, actions):
        assert actions.device == self.obs.device and len(actions) == self.num_envs
        self.steps += 1
        _, last_info = self.view()
        self.reward.copy_(self.obs[:, 0])
        over, even = self.steps >= 3 + self.copies % 3, self.copies % 2 == 0
        self.last.copy_(torch.where(over.unsqueeze(1), self.obs, self.last))
        self.steps *= ~over
        obs, info = self.view()
        if self.final == "dense":
            info.update(final_obs={"policy": self.last, "critic": None}, final_info=last_info)
        return obs, self.reward, over & even, over & ~even, {**info, "success": over & even}

    def close(self):
        self.is_closed = True


class TensorTarget:
    """Episodes of two steps, each paid by how near its action, of any size, comes to 3."""

    single_observation_space = spaces.Box(0, 1, (1,))
    single_action_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, num_envs, device="cpu"):
        self.num_envs, self.device, self.obs = num_envs, device, torch.zeros(num_envs, 1, device=device)

    def reset(self, seed=None):
        return self.obs.zero_(), {}

    def step(self, actions):
        over = self.obs[:, 0] > 0
        self.obs = 1 - self.obs
        return self.obs, -(actions[:, 0] - 3).abs(), over, torch.zeros_like(over), {}


def broken(num_envs, fault):
    class Broken(gym.vector.VectorWrapper):
        def step(self, actions):
            obs, reward, *rest = self.env.step(actions)
            obs = {"copies": obs[1:], "space": obs.repeat(2, 1), "nan": obs * np.nan}.get(fault, obs)
            return obs, reward[1:] if fault == "rewards" else reward, *rest

    return Broken(gymnasium_tallies(num_envs))
