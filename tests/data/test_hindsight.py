"""Relabelled batches against a twin that replays each episode with its new goal."""

import collections
import functools
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tasks
import torch
from helpers import SMALL, TINY_RUN, all_transitions, fit, keeping, learn, make_trainer, refuse, succeed
from hypothesis import given, settings
from hypothesis import strategies as st

import lit_rl
from lit_rl.data.replay import episodes
from lit_rl.data.replay.hindsight import GoalTask
from lit_rl.data.replay.storage import Storage
from lit_rl.data.replay.windows import make_windows
from lit_rl.envs.factory import EnvFactory
from lit_rl.spaces import Spaces
from lit_rl.types.needs import Needs


@settings(max_examples=40, deadline=None)
@given(st.integers(0, 2**31), st.integers(12, 60), st.sampled_from([3, 17, 4096]))
def test_the_index_finds_the_rows_of_an_episode_like_a_naive_twin(seed, capacity, most_recent):
    rng, storage = (
        np.random.default_rng(seed),
        Storage(Spaces(tasks.Counter.observation_space, tasks.Line.action_space), capacity, 1, 3),
    )
    index, rows_of, running = episodes.EpisodeIndex(storage), [], [[], [], []]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(episodes, "MAX_RECENT", most_recent)
        for step in range(150):
            if rng.random() < [0, 0.1, 0.4][step % 3]:  # the first copy's episode outlasts the ring
                running[step % 3] = []
            own = running[step % 3]
            storage.append({**dict.fromkeys(storage.columns, 0), "back": np.array([step - own[-1] if own else 0])})
            own.append(step)
            rows_of.append(own)
            if rng.random() < 0.8:
                continue
            index.catch_up()
            ids = np.array([row for row in range(storage.oldest, step + 1) if rows_of[row][-1] > row], int)
            shares = np.where(rng.random(len(ids)) < 0.2, 1, rng.random(len(ids)))
            for earliest in (ids, np.full(len(ids), storage.oldest)):
                options = [
                    [row for row in rows_of[id] if row >= first][1:] for id, first in zip(ids, earliest, strict=True)
                ]
                wanted = [
                    own[min(int(share * len(own)), len(own) - 1)] for own, share in zip(options, shares, strict=True)
                ]
                assert storage.ids_of(index.row_after(ids % capacity, earliest, shares)).tolist() == wanted


def played(options, task=tasks.Line, **data):
    """A storage of random play, a GoalTask's factory, and each episode's cells and goal by its name."""
    env = functools.partial(task, **options)
    storage = fit(lit_rl.DQN(**SMALL), env, 200, warmup_steps=200, **data).storage
    cells, goals = collections.defaultdict(list), {}
    for row in range(storage.written):
        name = float(storage.leaves["time"][row, 0])
        cells[name].append(int(storage.leaves["achieved_goal"][row, 0]))
        goals[name] = int(storage.leaves["desired_goal"][row, 0])
    return storage, EnvFactory(env, frame_stack=data.get("frame_stack", 1)).open(1), cells, goals


def relabelled(storage, envs, needs, repeats=1, **options):
    windows = make_windows(storage, needs, GoalTask(lit_rl.Hindsight(**options), envs, needs))
    slots = np.arange(storage.written)
    return windows.batch(slots[storage.can_start(slots)].repeat(repeats), rng=np.random.default_rng(0))


def window(cells, goal, ends_at_goal):
    """The reward, length and termination of up to three steps into `cells`, at γ = 0.5."""
    reward = 0
    for length, cell in enumerate(cells[:3], start=1):
        reward -= (cell != goal) * 0.5 ** (length - 1)
        if ended := (cell == goal and ends_at_goal) or cell < 0:
            break
    return reward, length, ended


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
@pytest.mark.parametrize(("ends_at_goal", "tells_ends"), [(True, True), (True, False), (False, True), (False, False)])
def test_rewards_and_ends_are_those_of_the_new_goal_along_the_window(strategy, ends_at_goal, tells_ends):
    storage, envs, cells, _ = played({"ends_at_goal": ends_at_goal, "tells_ends": tells_ends, "has_cliff": True})
    batch = relabelled(storage, envs, Needs(gamma=0.5, n_step=3), 3, strategy=strategy, share=1)
    from_the_past = 0
    for row in batch:
        (name, step), goal = row.obs["time"].tolist(), row.obs["desired_goal"].item()
        ahead = cells[name][int(step) + 1 :]
        assert goal in {"future": ahead, "final": ahead[-1:], "episode": cells[name][1:]}[strategy]
        reward, length, ended = window(ahead, goal, ends_at_goal)
        assert (row.reward, row.terminated, row.discount) == (reward, ended, 0.5**length * (not ended))
        assert row.next_obs["time"][1] == step + length and row.next_obs["desired_goal"] == goal
        from_the_past += goal not in ahead
    assert bool(from_the_past) == (strategy == "episode") and 0 < batch.terminated.sum() < len(batch)


def test_the_other_rows_and_the_storage_stay_as_they_were():
    storage, envs, *_ = played({"size": 1000, "ends_at_goal": False})
    before = all_transitions(storage)
    batch = relabelled(storage, envs, Needs(gamma=0.5), 10, share=0.3)
    kept = (batch.obs["desired_goal"] == before.obs["desired_goal"].repeat_interleave(10, 0)).squeeze(1)
    assert kept.float().mean() == pytest.approx(0.7, abs=0.03) and (batch.reward[kept] == -1).all()
    torch.testing.assert_close(all_transitions(storage).flat_dict(), before.flat_dict())


def test_sequences_of_stacked_frames_have_one_goal_from_the_burn_in_on():
    storage, envs, cells, _ = played({}, frame_stack=2)
    storage.columns["opens"] = np.ones(storage.capacity, bool)
    past = ("last_reward", "started")
    needs = Needs(gamma=0.5, n_step=3, sequences=True, sequence_length=4, context=2, stored_state=past)
    for row in relabelled(storage, envs, needs, share=1):
        obs = row.obs.apply(lambda leaf: leaf[:, 0])
        (name, step), [goal] = obs["time"][2, -1].tolist(), obs["desired_goal"].unique().tolist()
        ahead = cells[name][int(step) + 1 :][: row.valid[2:].sum()]
        missed = (obs["achieved_goal"][:, -1, 0] != goal).float()
        assert row.state["last_reward"].flatten().tolist() == (row.state["started"].flatten() * -missed).tolist()
        for at in range(len(ahead)):
            reward, length, ended = window(ahead[at:], goal, True)
            found = row.n_step_reward[2 + at], row.ahead[2 + at], row.bootstrap[2 + at]
            assert found == (reward, at + length, not ended)
            assert row.terminated[2 + at] == (ahead[at] == goal)


def values_in(agent, cell, goal):
    cells = {"achieved_goal": np.float32([cell]), "desired_goal": np.float32([goal])}
    return agent.q_values({"time": np.float32([0.5, 2]), **cells})


class Unreachable(tasks.Line):
    """Its own goal lies off the line, so only hindsight can teach anything."""

    def view(self):
        self.goal = self.size
        return super().view()


OPTIONS = {"gamma": 0.5, "n_step": 1, "hidden_sizes": [64, 64], "exploration": lit_rl.EpsilonGreedy(1, 1)}


def test_values_of_goals_that_were_never_set_are_learned_with_priorities():
    data = {"hindsight": lit_rl.Hindsight("episode"), "observation_keys": ["achieved_goal", "desired_goal"]}
    agent = learn(lit_rl.DQN, functools.partial(Unreachable, 3), 400, data=data, prioritized=True, **OPTIONS)
    np.testing.assert_allclose(values_in(agent, 0, 2), [-1.5, -1.5, -1], atol=0.1)
    np.testing.assert_allclose(values_in(agent, 2, 1), [0, -1, -1], atol=0.1)


def batches_of(env, **options):
    seen = []
    watch = keeping(seen)
    fit(lit_rl.DQN(**SMALL), env, 60, [watch], hindsight={"share": 1}, **options)
    return seen


def recorded(env):
    batch = all_transitions(fit(lit_rl.DQN(**SMALL), env, 600, warmup_steps=600, num_envs=1))
    arrays = {"observations": dict(batch.obs), "next_observations": dict(batch.next_obs), "actions": batch.action}
    return {**arrays, "rewards": batch.reward, "terminals": batch.terminated}


def test_offline_data_and_demonstrations_are_relabelled_too():
    env, agent = functools.partial(Unreachable, 3), lit_rl.BC(lr=1e-2, **SMALL)
    make_trainer().fit(agent, lit_rl.OfflineDataModule(arrays := recorded(env), 200, env=env, hindsight={"share": 1}))
    goals = {"time": np.float32([[0.5, 2]] * 2), "achieved_goal": np.ones((2, 1)), "desired_goal": [[0], [2]]}
    assert agent.predict(goals)[0].tolist() == [0, 2]
    batch = batches_of(env, demonstrations={"dataset": arrays, "pretrain_updates": 1})[0]
    assert batch.demonstrated.all() and (batch.obs["desired_goal"] < 3).all() and batch.terminated.any()


class TorchRules(Unreachable):
    def __init__(self):
        super().__init__()
        self.compute_terminated = lambda achieved, goal, info: torch.eq(achieved, goal).all(-1)

    def compute_reward(self, achieved, goal, info):
        return torch.eq(achieved, goal).all(dim=-1).float().requires_grad_() - 1


def in_sync(num_envs):
    return gym.vector.SyncVectorEnv([Unreachable] * num_envs)


def in_workers(num_envs):
    return gym.vector.AsyncVectorEnv([TorchRules] * num_envs)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Unreachable, {"vectorization": "async"}),
        (TorchRules, {}),
        (in_sync, {}),
        (in_sync, {"frame_stack": 3}),
        (in_workers, {"frame_stack": 2}),
    ],
)
def test_the_rules_are_found_in_workers_and_in_vector_environments(env, options):
    batch = torch.cat(batches_of(env, n_step=1, **options))
    achieved, goal = (batch.next_obs[key].flatten(1)[:, -1] for key in ("achieved_goal", "desired_goal"))
    assert (goal < 6).all() and batch.terminated.any()
    assert batch.terminated.equal(achieved == goal) and batch.reward.equal(-1.0 * (achieved != goal))


def faulty(reward):
    return type("Faulty", (tasks.Line,), {"compute_reward": reward})


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (faulty(property()), "but it has none"),
        (faulty(lambda self, a, b, info: -float(np.linalg.norm(a - b) > 0.1)), "gave 1 value.* for 5 rows"),
        (faulty(lambda self, a, b, info: 0 if a == b else -1), "fails on a batch"),
        (faulty(lambda self, a, b, info: info["distance"]), "empty infos"),
        (faulty(lambda self, a, b, info: np.full(len(a), -np.linalg.norm(a - b))), "within a batch than alone"),
        ("CartPole-v1", "needs a Dict observation"),
    ],
)
def test_what_cannot_be_relabelled_is_refused_before_the_first_step(env, message):
    agent = lit_rl.DQN(**SMALL)
    with pytest.raises(lit_rl.ConfigError, match=message):
        fit(agent, env, hindsight=lit_rl.Hindsight())
    assert agent.env_steps == 0


class Costly(tasks.Line):
    """Each move costs 0.25 and the cliff 5, of which `compute_reward` knows nothing."""

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward - 0.25 * (action != 1) - 5 * (self.cell < 0), *rest


COSTLY = functools.partial(Costly, 4, has_cliff=True)


def assert_costs_are_kept(batch):
    cell, goal = (batch.next_obs[key][:, 0] for key in ("achieved_goal", "desired_goal"))
    assert batch.reward.equal(-1.0 * (cell != goal) - 0.25 * (batch.action[:, 0] != 1) - 5 * (cell < 0))
    assert batch.terminated.equal((cell == goal) | (cell < 0)) and (cell < 0).any()


def test_a_crash_penalty_and_an_action_cost_hold_for_any_goal_online_in_demonstrations_and_offline():
    arrays = recorded(COSTLY)
    mixed = torch.cat(batches_of(COSTLY, demonstrations={"dataset": arrays}, batch_size=64, n_step=1))
    assert_costs_are_kept(mixed[mixed.demonstrated])
    assert_costs_are_kept(mixed[~mixed.demonstrated])
    data, seen = lit_rl.OfflineDataModule(arrays, 3, n_step=1, env=COSTLY, hindsight={"strategy": "episode"}), []
    make_trainer(keeping(seen)).fit(lit_rl.DQN(**SMALL), data)
    assert_costs_are_kept(torch.cat(seen))


def test_costs_are_summed_along_a_window_unless_they_are_turned_off():
    storage, envs, *_ = played({"ends_at_goal": False, "has_cliff": True}, Costly)
    kept, dropped = (
        relabelled(storage, envs, Needs(gamma=0.5, n_step=3), share=1, keep_reward_difference=on) for on in (1, 0)
    )
    steps = all_transitions(storage)
    costs = -0.25 * (steps.action[:, 0] != 1) - 5 * (steps.next_obs["achieved_goal"][:, 0] < 0)
    cost_at = dict(zip(map(tuple, steps.obs["time"].tolist()), costs.tolist(), strict=True))
    wanted = [sum(0.5**k * cost_at.get((name, at + k), 0) for k in range(3)) for name, at in kept.obs["time"].tolist()]
    assert (kept.reward - dropped.reward).tolist() == wanted


def test_a_crash_at_the_goal_ends_the_episode_for_any_goal():
    class Trap(Costly):
        def view(self):
            self.goal = -1 if self.name < 0.5 else 1
            return super().view()

    storage, envs, *_ = played({"size": 3, "ends_at_goal": False, "has_cliff": True}, Trap)
    batch = relabelled(storage, envs, Needs(gamma=0.5), share=1)
    assert batch.terminated.equal(batch.next_obs["achieved_goal"][:, 0] < 0)


@pytest.mark.parametrize("shows_late", [False, True])
def test_a_goal_that_is_replaced_leaves_no_difference(shows_late):
    class Moving(tasks.Line):
        def step(self, action):
            obs, reward, terminated, truncated, info = super().step(action)
            self.goal = (self.goal + info["is_success"]) % self.size
            return obs if shows_late else self.view(), reward, terminated, truncated, info

    storage, envs, *_ = played({"size": 3, "ends_at_goal": False}, Moving)
    batch = relabelled(storage, envs, Needs(gamma=0.5), share=1)
    assert batch.reward.equal(-1.0 * (batch.next_obs["achieved_goal"] != batch.next_obs["desired_goal"])[:, 0])


def test_a_data_set_without_rewards_is_paid_by_compute_reward():
    arrays, seen = recorded(tasks.Line), []
    del arrays["rewards"]
    data = lit_rl.OfflineDataModule(arrays, 3, n_step=1, env=tasks.Line, hindsight={"share": 0.5})
    make_trainer(keeping(seen)).fit(lit_rl.DQN(**SMALL), data)
    batch = torch.cat(seen)
    assert batch.reward.equal(-1.0 * (batch.next_obs["achieved_goal"] != batch.next_obs["desired_goal"])[:, 0])


@pytest.mark.parametrize(
    ("change", "times"), [(lambda reward: 0.1 * reward, "0.1"), (lambda reward: reward + 9 * (reward == 0), "10")]
)
def test_a_scale_or_a_bonus_that_depends_on_the_goal_is_refused_before_the_first_update(change, times):
    def env():
        return gym.wrappers.TransformReward(tasks.Line(3), change)

    agent = lit_rl.DQN(**SMALL)
    with pytest.raises(lit_rl.ConfigError, match=f"change {times} times as much as compute_reward"):
        fit(agent, env, 60, hindsight={})
    assert agent.global_step == 0
    assert fit(agent, env, 60, hindsight={"keep_reward_difference": False}).env_steps == 60


def test_an_end_at_the_goal_that_only_a_wrapper_knows_of_is_relabelled_too():
    class EndsOnSuccess(gym.Wrapper):
        def step(self, action):
            obs, reward, _, truncated, info = self.env.step(action)
            return obs, reward, info["is_success"], truncated, info

    batch = batches_of(lambda: EndsOnSuccess(tasks.Line(3, ends_at_goal=False)))[-1]
    assert batch.terminated.any() and batch.terminated.equal(
        (batch.next_obs["achieved_goal"] == batch.next_obs["desired_goal"])[:, 0]
    )


def test_a_strategy_is_a_flag_of_its_own_and_cloning_refuses_goals_from_the_past():
    flags = ["fit", "--data.env=tasks:Line-v0", *TINY_RUN, "--data.total_steps=44"]
    succeed(*flags, "--model=DQN", "--data.hindsight=true", "--run_dir=run")
    assert "strategy: future" in Path("run/config.yaml").read_text()
    assert "earlier state" in refuse(*flags, "--model=DQN", "--model.imitation={}", "--data.hindsight=episode")
    with pytest.raises(lit_rl.ConfigError, match="earlier state"):
        fit(lit_rl.TD3BC(), tasks.Line, hindsight=lit_rl.Hindsight("episode"))
