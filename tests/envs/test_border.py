"""What environments return is converted without loss, or refused with the field, the value and the fix."""

import functools
import warnings

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import tasks
import torch
import vector_tasks
import zoo
from gymnasium import spaces
from helpers import SMALL, all_transitions, fit, in_turn, make_trainer
from hypothesis import given
from hypothesis import strategies as st
from lit_rl.callbacks import Evaluation

import lit_rl
from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.suites import extra_for
from lit_rl.spaces import ActionLayout
from lit_rl.spaces.values import MisfitError, to_dtype

BYTES, FLOATS = spaces.Box(0, 255, (1,), np.uint8), spaces.Box(-9, 9, (1,))
TWO_DIMENSIONS = spaces.MultiDiscrete([2, 3])


class Says(gym.Env):
    """Episodes of three steps, which return what they are told to. Any array is good until the first step."""

    def __init__(self, space=FLOATS, actions=spaces.Discrete(3), obs=None, reward=1.0, flag=True, info=None):
        self.observation_space, self.action_space, self.taken = space, actions, []
        self.first = gym.vector.utils.create_empty_array(space, 1)
        self.first = next(iter(gym.vector.utils.iterate(gym.vector.utils.batch_space(space, 1), self.first)))
        self.obs, self.reward, self.flag, self.info = self.first if obs is None else obs, reward, flag, info or {}

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.first, self.info

    def step(self, action):
        self.steps += 1
        return self.obs, self.reward, self.steps == 3 and self.flag, False, self.info


def collect(env, agent=None, **options):
    agent = agent or lit_rl.DQN(**SMALL)
    data = fit(agent, env, 12, warmup_steps=12, **options)
    return all_transitions(data), agent.trainer.callback_metrics


FAULTS = {
    "fraction": ({"space": BYTES, "obs": [0.9]}, "value 0.9, which uint8 cannot hold"),
    "overflow": ({"space": BYTES, "obs": np.array([256])}, "value 256, which uint8 cannot hold"),
    "negative": ({"space": BYTES, "obs": [-1]}, "value -1, which uint8"),
    "leaf": (
        {"space": spaces.Dict(a=FLOATS, b=BYTES), "obs": {"a": [1], "b": [0.5]}},
        "observation b with the value 0.5",
    ),
    "lacking": ({"space": spaces.Dict(a=FLOATS, b=BYTES), "obs": {"a": [1]}}, "lacks a part"),
    "state": ({"space": spaces.Discrete(3), "obs": 1.5}, "value 1.5"),
    "bit": ({"space": spaces.MultiBinary(2), "obs": [0, 2]}, "outside MultiBinary"),
    "text": ({"obs": ["1.5"]}, "not made of real numbers"),
    "complex": ({"obs": [1j]}, "not made of real numbers"),
    "huge": ({"obs": np.array([1e39])}, "infinity"),
    "huge float64": ({"space": spaces.Box(-9, 9, (1,), np.float64), "obs": np.array([1e39])}, "infinity"),
    "vector reward": ({"reward": np.ones(2)}, "vector.*TransformReward"),
    "text reward": ({"reward": "1"}, "reward '1'"),
    "no reward": ({"reward": None}, "reward None"),
    "huge reward": ({"reward": 1e39}, "reward 1e"),
    "half a flag": ({"flag": 0.5}, "terminated with the value 0.5"),
    "text flag": ({"flag": "False"}, "terminated 'False'"),
    "two flags": ({"flag": [True, False]}, "terminated of shape"),
    "logits": ({"info": {"action_mask": [0, -np.inf, 0]}}, "mask with the value -inf.*not logits"),
    "indices": ({"info": {"action_mask": [0, 1, 2]}}, "mask with the value 2"),
    "swapped parts": ({"actions": TWO_DIMENSIONS, "info": {"action_mask": [[1, 1, 0], [1, 0]]}}, "3 entries.*needs 2"),
    "half a success": ({"info": {"is_success": 0.5}}, "is_success.*0.5.*success_key"),
}


@pytest.mark.parametrize(("says", "message"), FAULTS.values(), ids=FAULTS)
def test_a_value_that_would_change_is_refused(says, message):
    with pytest.raises(lit_rl.EnvError, match=message):
        collect(lambda: Says(**says))


@pytest.mark.parametrize("reward", [np.array([0.5]), torch.tensor([0.5]), np.float16(0.5), [0.5]], ids=repr)
def test_a_single_number_may_come_in_any_form(reward):
    batch, logged = collect(lambda: Says(BYTES, obs=[7.0], reward=reward, flag=np.array([1])))
    assert set(batch.reward.tolist()) == {0.5} and set(batch.next_obs.ravel().tolist()) == {7}
    assert batch.terminated.sum() == 4 and logged["train/return_mean"] == 1.5


@pytest.mark.parametrize("mask", [[[0, 1], [0, 0, 1]], ([0, 1], np.int8([0, 0, 1])), [0, 1.0, 0, 0, 1]], ids=repr)
def test_a_mask_may_have_a_part_for_each_dimension(mask):
    batch, _ = collect(lambda: Says(actions=TWO_DIMENSIONS, info={"action_mask": mask}))
    assert batch.action.unique(dim=0).tolist() == [[1, 2]]


@given(
    st.sampled_from(["bool", "uint8", "int8", "uint16", "int32", "int64"]),
    st.integers(-70_000, 70_000) | st.floats(-300, 300),
)
def test_a_cast_keeps_the_value_or_is_refused(dtype, value):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if value == int(value) and low <= value <= high:
        assert to_dtype([value], dtype, "it").tolist() == [value]
    else:
        with pytest.raises(MisfitError):
            to_dtype([value], dtype, "it")


class Spoiled(vector_tasks.TensorTallies):
    def __init__(self, num_envs, spoil, space=None):
        super().__init__(num_envs)
        self.spoil, self.single_observation_space = spoil, space or self.single_observation_space

    def step(self, actions):
        return self.spoil(*super().step(actions))


VECTOR_FAULTS = {
    "fraction": (lambda o, *rest: ({"policy": o["policy"] / 2}, *rest), "policy with the value 0.5, which uint8"),
    "logits": (lambda *step: (*step[:4], {"action_mask": step[4]["action_mask"].log()}), "mask with the value -inf"),
    "flag": (lambda o, r, t, *rest: (o, r, t + 0.5, *rest), "flags with the value 0.5"),
    "vector reward": (lambda o, r, *rest: (o, r.expand(2, 2), *rest), "TransformReward"),
    "one count for all": (
        lambda *step: (*step[:4], {"action_mask": step[4]["action_mask"], "success": 2}),
        "success.*Give one for each",
    ),
    "old": (lambda *step: step[:4], "old Gym API"),
}


@pytest.mark.parametrize(("spoil", "message"), VECTOR_FAULTS.values(), ids=VECTOR_FAULTS)
def test_a_vector_environment_has_the_same_border(spoil, message):
    with pytest.raises(lit_rl.EnvError, match=message):
        collect(lambda num_envs: Spoiled(num_envs, spoil, spaces.Dict(policy=BYTES)))


@pytest.mark.parametrize(("reward", "message"), [(np.ones(2), "vector"), ("1", "real numbers")])
def test_games_have_the_same_border(reward, message):
    class Pays(zoo.Signal):
        def step(self, actions):
            obs, _, *rest = super().step(actions)
            return obs, self.each(reward), *rest

    scripted = functools.partial(zoo.Scripted, lambda *_: (reward, 0))
    for env, options in ((Pays, {}), (scripted, {}), (scripted, {"cooperative": True})):
        with pytest.raises(lit_rl.EnvError, match=message):
            collect(env, **options)


class OldStep(Says):
    def step(self, action):
        return self.first, 0.0, False, {}


class OldReset(Says):
    def reset(self, **options):
        return np.zeros(2)


class OlderReset(Says):
    def reset(self):
        return self.first


@pytest.mark.parametrize("cls", [OldStep, OldReset, OlderReset])
@pytest.mark.parametrize("wrappers", [[], [functools.partial(gym.wrappers.TimeLimit, max_episode_steps=9)]])
def test_the_old_api_is_named_with_its_wrapper(cls, wrappers):
    with pytest.raises(lit_rl.EnvError, match=r"old Gym API.*GymV21CompatibilityV0"):
        collect(cls, wrappers=wrappers)


def test_one_environment_cannot_be_several_copies():
    env, vector = Says(), vector_tasks.TensorTallies(2)
    for make, options in (
        (lambda: env, {}),
        (lambda: gym.Wrapper(env), {"num_envs": 1, "callbacks": [Evaluation(1)]}),
        (lambda num_envs: vector, {"callbacks": [Evaluation(1)]}),
        (lambda num_envs: gym.vector.SyncVectorEnv([lambda: env] * num_envs), {}),
    ):
        with pytest.raises(lit_rl.ConfigError, match="same environment twice"):
            collect(make, **options)
    _, logged = collect(lambda: env, num_envs=1, callbacks=[Evaluation(1, share_env=True)])
    assert logged["eval/return_mean"] == 3


def test_a_simulator_that_allows_one_instance_is_refused_before_any_step():
    made = []

    def only_one(num_envs):
        assert not made, "the simulation is already running"
        made.append(vector_tasks.TensorTallies(num_envs))
        return made[0]

    with pytest.raises(lit_rl.EnvError, match=r"(?s)already running.*evaluation\.share_env"):
        collect(only_one, callbacks=[Evaluation(1)])
    assert not made[0].steps.any() and made[0].is_closed


@pytest.mark.parametrize(("key", "options"), [("success", {}), ("solved", {"success_key": "solved"})])
@pytest.mark.parametrize("wrappers", [[], ["SuccessReward"]])
@pytest.mark.parametrize("succeeds", [False, True])
def test_success_is_found_under_its_usual_or_its_given_key(key, options, wrappers, succeeds):
    _, logged = collect(lambda: Says(info={key: np.float32(succeeds)}), wrappers=wrappers, **options)
    assert (logged["train/success_rate"], logged["train/return_mean"]) == (succeeds, succeeds if wrappers else 3)


def test_a_success_key_that_is_not_there_is_refused():
    for env in (lambda: Says(info={"solved": True}), vector_tasks.TensorTallies):
        with pytest.raises(lit_rl.EnvError, match=r"no info\[.sloved.\]"):
            collect(env, success_key="sloved")


class WithMission(Says):
    def __init__(self):
        super().__init__(spaces.Dict(arm=spaces.Dict(angle=FLOATS, torque=FLOATS), view=BYTES))
        self.observation_space["mission"] = spaces.Text(9)
        self.first = self.obs = {
            "arm": {"angle": np.float32([2]), "torque": np.float32([3])},
            "view": np.uint8([4]),
            "mission": "go",
        }


@pytest.mark.parametrize("options", [{}, {"frame_stack": 2}, {"vector": True}], ids=str)
def test_observation_keys_leave_text_out(options):
    is_vector = options.pop("vector", False)
    env = (lambda num_envs: gym.vector.SyncVectorEnv([WithMission] * num_envs)) if is_vector else WithMission
    with pytest.raises(lit_rl.ConfigError, match=r"Leave mission.* out.*observation_keys"):
        collect(env, **options)
    with pytest.raises(lit_rl.ConfigError, match=r"no arm\.speed.*arm\.angle"):
        collect(env, observation_keys=["arm.speed"], **options)
    batch, _ = collect(env, agent := lit_rl.DQN(**SMALL), observation_keys=["view", "arm.angle"], **options)
    assert {name: leaf.unique().item() for name, leaf in batch.obs.items()} == {"arm.angle": 2, "view": 4}
    assert lit_rl.evaluate(agent, None if options else WithMission(), episodes=1).returns == [3]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_largest_float_is_no_bound(dtype):
    with warnings.catch_warnings(action="ignore"):
        space = spaces.Box(np.finfo(dtype).min, np.finfo(dtype).max, (1,), dtype)
    with pytest.raises(lit_rl.ConfigError, match="action_range"):
        collect(lambda: Says(actions=space), lit_rl.SAC(**SMALL))
    assert collect(lambda: Says(actions=space), lit_rl.SAC(**SMALL), action_range=[-2, 2])[0].action.abs().max() <= 2
    agent = lit_rl.PPO(**SMALL)
    make_trainer().fit(agent, lit_rl.RolloutDataModule(lambda: Says(actions=space), 16, num_envs=2, rollout_length=8))
    assert abs(agent.predict(tasks.ZERO, deterministic=False)[0]) < 10


def test_integer_actions_never_wrap_around():
    space = spaces.Box(0, 2**31 - 1, (1,), np.int32)
    assert ActionLayout(space).to_env(np.float32([2**31])).tolist() == [2**31 - 1]


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("pixels", "actions"), [("uint16", "int16"), ("int16", "uint16"), ("uint32", "int8"), ("float16", "float16")]
)
def test_unusual_dtypes_train_with_shifts_and_export(pixels, actions):
    space = spaces.Box(0, 1000, (1, 8, 8), pixels)
    env = functools.partial(Says, space, spaces.Box(2, 9, (2,), actions), np.full(space.shape, 999))
    agent = lit_rl.SAC(**SMALL, augmentation=lit_rl.RandomShift(1))
    fit(agent, env, 60)
    lit_rl.export(agent, "policy.onnx")
    obs = np.full((1, *space.shape), 999, pixels)
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": obs})
    assert exported.dtype == actions and exported == pytest.approx(agent.predict(obs)[0], abs=0.01)


def test_each_of_pettingzoo_s_suites_names_its_own_extra():
    ids = ("classic/go-v6", "butterfly/pistonball-v6", "sisl/pursuit-v6", "atari/pong-v3")
    assert list(map(extra_for, ids)) == ["games", "butterfly", "sisl", "atari-games"]


def test_a_game_in_both_forms_is_a_team_unless_it_has_an_opponent():
    for opponent, players, seats in ((None, 2, 1), ("random", 0, 2)):
        envs = EnvFactory("classic/rps-v2", turn_based=opponent is not None).open(1, opponent=opponent)
        assert (len(envs.spaces.players), envs.seats) == (players, seats)


def test_values_are_checked_before_frames_are_stacked():
    with pytest.raises(lit_rl.EnvError, match="value 256, which uint8 cannot hold"):
        collect(functools.partial(Says, BYTES, obs=np.uint16([256])), frame_stack=2)
    batch, _ = collect(functools.partial(Says, spaces.Dict(a=BYTES), obs={"a": np.int64([3])}), frame_stack=2)
    assert batch.next_obs["a"][:, -1].unique().tolist() == [3]


@pytest.mark.parametrize("place", [1, 2, 3])
def test_what_is_given_to_no_player_is_refused(place):
    class Misnamed(zoo.Shares):
        def step(self, actions):
            result = list(super().step(actions))
            result[place] = dict(enumerate(result[place].values()))
            return result

    with pytest.raises(lit_rl.EnvError, match="for 0, who is no player"):
        collect(Misnamed)


def copies_in(kind, *makers):
    """One copy from each maker: stepped by us, or as a vector environment in a mode, or with a list of infos."""
    if kind == "single":
        return in_turn(*makers)
    if kind == "listed":
        return lambda num_envs: gym.wrappers.vector.DictInfoToList(copies_in("SameStep", *makers)(num_envs))
    return lambda num_envs: gym.vector.SyncVectorEnv(makers, autoreset_mode=kind)


each_kind = pytest.mark.parametrize("kind", ["single", "NextStep", "SameStep", "Disabled", "listed"])


@each_kind
def test_a_mask_may_have_the_plural_name(kind):
    make = functools.partial(Says, info={"action_masks": np.int8([0, 0, 1])})
    batch, _ = collect(copies_in(kind, make, make))
    assert batch.action.unique().tolist() == [2]
    assert batch.next_mask.unique(dim=0).tolist() == [[False, False, True]]


@pytest.mark.parametrize("kind", ["single", "NextStep"])
def test_a_mask_may_be_an_attribute(kind):
    class Holds(Says):
        action_masks = np.int8([0, 1, 0])

    assert collect(copies_in(kind, Holds, Holds))[0].action.unique().tolist() == [1]


@each_kind
def test_a_count_of_successes_gives_the_share_of_episodes_with_any(kind):
    makers = [functools.partial(Says, info={"success": count}) for count in (0, 1, 2, 3)]
    assert collect(copies_in(kind, *makers), num_envs=4)[1]["train/success_rate"] == 0.75


@pytest.mark.parametrize("kind", ["single", "SameStep"])
@pytest.mark.parametrize("value", [0.5, -1, np.nan, "yes"])
def test_a_success_that_is_no_flag_and_no_count_is_refused(kind, value):
    make = functools.partial(Says, info={"success": value})
    with pytest.raises(lit_rl.EnvError, match=r"info\[.success.\]"):
        collect(copies_in(kind, make, make))


@pytest.mark.parametrize("kind", ["single", "NextStep"])
def test_a_success_of_none_says_nothing(kind):
    make = functools.partial(Says, info={"is_success": None})
    assert "train/success_rate" not in collect(copies_in(kind, make, make))[1]


@pytest.mark.parametrize("kind", ["single", "SameStep"])
def test_an_episode_without_a_flag_has_not_succeeded_where_others_have_one(kind):
    makers = [functools.partial(Says, info={"success": True}), Says]
    assert collect(copies_in(kind, *makers))[1]["train/success_rate"] == 0.5


def test_predict_reads_the_plural_name_too_and_refuses_fractions_of_bytes():
    agent = lit_rl.DQN(**SMALL)
    collect(functools.partial(Says, BYTES, info={"action_masks": np.int8([1, 1, 1])}), agent)
    assert [agent.predict([7], infos={"action_masks": mask})[0] for mask in np.eye(3)] == [0, 1, 2]
    with pytest.raises(lit_rl.ConfigError, match=r"0\.5, which uint8 cannot hold"):
        agent.predict([0.5], action_masks=[1, 1, 1])
