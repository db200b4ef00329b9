"""Autoreset modes, wrappers within copies, and stand-ins for the simulators that the tests cannot install."""

import functools
import sys
import types

import gymnasium as gym
import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from helpers import SMALL, all_transitions, collect, fit, make_trainer
from vector_tasks import TensorTallies, gymnasium_tallies

import lit_rl
from lit_rl.envs.factory import EnvFactory


class OwnNormalizer(gym.wrappers.NormalizeObservation):
    pass


@pytest.mark.parametrize("cls", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize(
    ("wrapper", "fix"),
    [(OwnNormalizer, "normalize_obs"), (gym.wrappers.NormalizeReward, "reward_scale")],
)
def test_statistics_within_the_copies_are_refused(cls, wrapper, fix):
    envs = cls(
        [tasks.Counter, lambda: gym.wrappers.TimeLimit(wrapper(tasks.Counter()), 9)], observation_mode="different"
    )
    with pytest.raises(lit_rl.ConfigError, match=f"would not reach evaluation.*{fix}"):
        collect(gym.wrappers.vector.ClipReward(envs, 0, 1))
    envs.close()


class Undeclared(gym.vector.VectorEnv):
    """It hides the mode of Gymnasium's copies, any final observation, and all rewards but an episode's last."""

    def __init__(self, num_envs, mode, convert=np.asarray):
        self.num_envs, self.convert = num_envs, convert
        self.copies = SyncVectorEnv(
            [lambda: tasks.Counter(3, terminates=True, truncates=False)] * num_envs, autoreset_mode=mode
        )
        self.single_observation_space = self.copies.single_observation_space
        self.single_action_space = self.copies.single_action_space

    def reset(self, *, seed=None, options=None):
        return self.convert(self.copies.reset(seed=seed)[0]), {}

    def step(self, actions):
        obs, reward, terminated, truncated, _ = self.copies.step(np.asarray(actions))
        return *map(self.convert, (obs, reward * terminated, terminated, truncated)), {}


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor], ids=["arrays", "tensors"])
def test_a_mode_that_cannot_be_told_is_refused_with_the_line_that_declares_it(mode, convert):
    options = {"env_kwargs": {"mode": mode, "convert": convert}, "steps": 48}
    with pytest.raises(lit_rl.LitRLError, match=r'metadata = \{"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_'):
        collect(Undeclared, **options)
    declared = type("Declared", (Undeclared,), {"metadata": {"autoreset_mode": AutoresetMode(mode)}})
    batch = all_transitions(collect(declared, **options))
    assert batch.obs.flatten().long().bincount().tolist() == [len(batch) // 3] * 3


def test_an_undeclared_mode_is_told_where_first_steps_are_paid():
    class Dense(Undeclared):
        def step(self, actions):
            return *self.copies.step(actions)[:4], {}

    batch = all_transitions(collect(Dense, env_kwargs={"mode": "NextStep"}, steps=48))
    assert batch.obs.flatten().long().bincount().tolist() == [len(batch) // 3] * 3
    with pytest.raises(lit_rl.EnvError, match="on the step after an end, and declares no autoreset mode"):
        collect(Dense, env_kwargs={"mode": "SameStep"}, steps=48)


def test_a_task_that_pays_only_in_steps_that_are_left_out_is_refused():
    class PaysAtItsLimit(Undeclared):
        metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

        def step(self, actions):
            obs, reward, terminated, truncated, info = super().step(actions)
            return obs, reward, truncated, terminated, info

    with pytest.raises(lit_rl.EnvError, match=r"rewards only at time limits.*final_obs"):
        collect(PaysAtItsLimit(2, "SameStep"))


def test_a_list_of_infos_gives_the_rows_of_a_dictionary():
    make = functools.partial(gymnasium_tallies, mode="SameStep")
    plain, listed = (all_transitions(collect(make, wrappers=wrappers)) for wrappers in ([], ["DictInfoToList"]))
    torch.testing.assert_close(listed.flat_dict(), plain.flat_dict())


def test_what_a_simulator_draws_as_it_is_made_follows_its_seed_and_leaves_the_run_s_generators_alone():
    def make(num_envs):
        masses.append((torch.rand(1).item(), np.random.rand()))
        return TensorTallies(num_envs)

    masses = []
    before = torch.get_rng_state()
    for seed in (1, 2, 1):
        EnvFactory(make).open(2, seed=seed).close()
    assert masses[0] == masses[2] and not set(masses[0]) & set(masses[1])
    assert torch.equal(torch.get_rng_state(), before)


def test_mjlab_gets_the_seed_of_its_rank(monkeypatch):
    def load_env_cfg(task):
        return types.SimpleNamespace(scene=types.SimpleNamespace(), seed=42, auto_reset=True)

    def make(config, device, render_mode):
        seeds.append(config.seed)
        return TensorTallies(config.scene.num_envs)

    seeds = []
    registry = types.SimpleNamespace(list_tasks=lambda: ["Walk"], load_env_cfg=load_env_cfg)
    monkeypatch.setitem(sys.modules, "mjlab.tasks.registry", registry)
    monkeypatch.setitem(sys.modules, "mjlab.envs", types.SimpleNamespace(ManagerBasedRlEnv=make))
    for seed in (5, 6):
        EnvFactory("mjlab/Walk").open(2, seed=seed).close()
    assert seeds == [5, 6]
    monkeypatch.setattr("lit_rl.envs.simulators.making.world_size", lambda: 2)
    with pytest.raises(lit_rl.ConfigError, match="would share that seed"):
        EnvFactory("mjlab/Walk", {"seed": 1}).open(2)


class Pool(Undeclared):
    __module__ = "envpool"

    def __init__(self, num_envs, seed=42):
        super().__init__(num_envs, "NextStep")
        self.config = {"num_envs": num_envs, "batch_size": num_envs, "max_num_players": 1, "seed": seed}


def test_a_pool_must_take_a_seed():
    assert len({collect(Pool, seed=seed).envs.simulator.env.config["seed"] for seed in (0, 1)}) == 2
    with pytest.raises(lit_rl.ConfigError, match="takes `num_envs` and `seed`"):
        collect(lambda num_envs: Pool(num_envs))
    with pytest.raises(lit_rl.ConfigError, match="would share that seed"):
        collect("envpool/CartPole-v1", env_kwargs={"seed": 1})


def test_an_atari_vector_environment_that_may_clip_its_scores_is_refused():
    class Atari(Undeclared):
        __module__ = "ale_py"
        autoreset_mode, batch_size = AutoresetMode.NEXT_STEP, 2

    with pytest.raises(lit_rl.ConfigError, match="clips rewards"):
        collect(Atari(2, "NextStep"))


class Reach(gym.Env):
    """As ManiSkill's tasks: batched tensors, no reset by itself, and a termination at success.

    Action 1 succeeds and pays 1, and action 0 pays 0.75. So with a discount of 0.5, dawdling is worth 1.5, and
    success 1 if it terminates, but 2 if it goes on.
    """

    __module__ = "mani_skill.envs"
    single_observation_space = spaces.Box(-1, 1, (1,))
    single_action_space = spaces.Discrete(2)

    def __init__(self, num_envs=1, reward_mode="normalized_dense"):
        self.num_envs, self.reward_mode = num_envs, reward_mode
        self.observation_space = spaces.Box(-1, 1, (num_envs, 1))
        self.action_space = self.single_action_space

    def reset(self, *, seed=None, options=None):
        return torch.zeros(self.num_envs, 1), {"success": torch.zeros(self.num_envs, dtype=torch.bool)}

    def step(self, actions):
        success = torch.as_tensor(actions).reshape(-1) == 1
        return self.reset()[0], 0.75 + 0.25 * success, success, torch.zeros_like(success), {"success": success}


class ManiSkillVectorEnv(gym.vector.VectorEnv):
    def __init__(self, num_envs, auto_reset=True, **options):
        self._env, self.num_envs, self.auto_reset = Reach(num_envs, **options), num_envs, auto_reset
        self.single_observation_space = Reach.single_observation_space
        self.single_action_space = Reach.single_action_space

    @property
    def unwrapped(self):
        return self._env

    def reset(self, *, seed=None, options=None):
        assert options is None or list(options) == ["env_idx"]
        return self._env.reset()

    def step(self, actions):
        obs, reward, terminated, truncated, info = self._env.step(actions)
        if self.auto_reset and terminated.any():
            info = {**self.reset()[1], "final_observation": obs, "final_info": info}
        return obs, reward, terminated, truncated, info


class Unbatched(gym.Wrapper):
    """As ManiSkill's `CPUGymWrapper`."""

    def __init__(self, **options):
        super().__init__(Reach(**options))
        self.observation_space = Reach.single_observation_space

    def reset(self, **options):
        return tasks.ZERO, {}

    def step(self, action):
        _, reward, terminated, _, info = self.env.step(action)
        return tasks.ZERO, reward.item(), terminated.item(), False, {"success": info["success"].item()}


MANISKILL = {
    "vector": ManiSkillVectorEnv,
    "reset on request": functools.partial(ManiSkillVectorEnv, auto_reset=False),
    "one copy": lambda **options: gym.wrappers.TimeLimit(Unbatched(**options), 99),
}


@pytest.mark.parametrize("env", MANISKILL.values(), ids=MANISKILL)
@pytest.mark.parametrize(
    ("reward_mode", "option", "discount"),
    [("normalized_dense", None, 0.5), ("dense", False, 0), ("sparse", None, 0), ("sparse", True, 0.5)],
)
def test_success_is_bootstrapped_from_with_maniskill_s_dense_rewards_or_on_request(env, reward_mode, option, discount):
    data = collect(env, env_kwargs={"reward_mode": reward_mode}, bootstrap_success=option)
    batch = all_transitions(data)
    assert batch.discount[batch.action[:, 0] == 1].unique().tolist() == [discount]
    assert data.trainer.callback_metrics["train/success_rate"] == 1


@pytest.mark.parametrize(("option", "action"), [(None, 1), pytest.param(False, 0, marks=pytest.mark.exhaustive)])
def test_a_dense_task_is_solved_only_if_success_costs_nothing(option, action):
    agent = lit_rl.PQN(**SMALL, gamma=0.5, q_lambda=0, lr=0.02)
    data = lit_rl.RolloutDataModule(ManiSkillVectorEnv, 640, num_envs=16, rollout_length=4, bootstrap_success=option)
    make_trainer().fit(agent, data)
    assert agent.predict(tasks.ZERO)[0] == action


def test_what_cannot_be_bootstrapped_or_reset_is_refused():
    with pytest.raises(lit_rl.ConfigError, match="Wrap it in ManiSkillVectorEnv"):
        collect(Reach)
    with pytest.raises(lit_rl.EnvError, match="bootstrap_success needs one"):
        collect(TensorTallies, env_kwargs={"final": None}, bootstrap_success=True)
    with pytest.raises(lit_rl.ConfigError, match="for tasks with one player"):
        fit(lit_rl.DQN(**SMALL), "classic/tictactoe-v3", bootstrap_success=True)
