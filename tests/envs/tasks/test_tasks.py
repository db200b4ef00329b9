"""The rules of Predator-Prey and Traffic Junction."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test, parallel_seed_test

from lit_rl.envs import PredatorPrey, TrafficJunction
from lit_rl.envs.base import Talk
from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.tasks.drawing import RING

UP, RIGHT, DOWN, LEFT, STAY = range(5)
GAS, BRAKE = range(2)
VARIANTS = [
    *(
        (task, {"difficulty": level})
        for task in (PredatorPrey, TrafficJunction)
        for level in ("easy", "medium", "hard")
    ),
    (PredatorPrey, {"size": 2, "predators": 2, "talking_prey": True}),
    (PredatorPrey, {"mode": "competitive", "size": 3}),
    (TrafficJunction, {"cars": 2, "add_rate": 0.9, "vision": 1}),
    (PredatorPrey, {"size": 3, "vision": 1, "talking_prey": True, "indices": True}),
    (TrafficJunction, {"add_rate": 0.9, "vision": 1, "indices": True}),
]


def step(env, *actions):
    return [list(part.values()) for part in env.step(dict(zip(env.possible_agents, actions, strict=True)))]


@pytest.mark.parametrize(("task", "options"), VARIANTS)
def test_they_pass_the_pettingzoo_tests(task, options):
    parallel_api_test(task(**options), num_cycles=100)
    parallel_seed_test(functools.partial(task, **options))
    env = task(**options)
    env.reset(seed=0)
    while env.agents:
        obs = env.step({name: env.action_space(name).sample() for name in env.agents})[0]
        assert all(env.observation_space(name).contains(own) for name, own in obs.items())


@settings(max_examples=15)
@given(variant=st.sampled_from(VARIANTS), seed=st.integers(0, 1000))
def test_arrays_give_what_single_environments_give(variant, seed):
    task, options = variant
    both, rng = (
        [EnvFactory(env, options).open(3) for env in (task, lambda **given: task(**given))],
        np.random.default_rng(seed),
    )
    assert type(both[0]) is not type(both[1])
    active = [0, 1, 2]
    shown = [envs.reset(active, [seed, seed + 1, seed + 2]) for envs in both]
    while active:
        actions = both[0].spaces.actions.sample(rng, len(both[0].rows(active)))
        shown = [envs.step(actions, active) for envs in both]
        np.testing.assert_equal(*((tuple(s.reached), s.reward, s.terminated, s.ended, s.replaced) for s in shown))
        assert [*map(bool, shown[0].episodes)] == [*map(bool, shown[1].episodes)]
        for ours, theirs in zip(*(filter(None, steps.episodes) for steps in shown), strict=True):
            assert ours.score == pytest.approx(theirs.score) and ours[1:3] == theirs[1:3]
        active = [index for index, episode in zip(active, shown[0].episodes, strict=True) if not episode]


def hunt_as_one_hot(env, obs):
    count = env.size**2
    view = np.eye(count + 4)[np.where(obs["cells"] == count, count + 1, obs["cells"])]
    view[:, -2:] = np.stack([obs["prey"], obs["predators"]], 1)
    return view.ravel()


def traffic_as_one_hot(env, obs):
    view = np.c_[np.eye(env._codes)[obs["cells"]], obs["cars"]]
    return np.r_[obs["last_action"], obs["route"] / (len(env.routes) - 1), view.ravel()]


@pytest.mark.parametrize(("task", "options"), VARIANTS[:-2])
def test_indices_tell_exactly_what_one_hot_vectors_tell(task, options):
    """The vectors follow from the indices, and no two indices give one vector."""
    plain, indexed = task(**options), task(**options, indices=True)
    expand = hunt_as_one_hot if task is PredatorPrey else traffic_as_one_hot
    rng, indices_of = np.random.default_rng(0), {}
    plain.reset(seed=0)
    indexed.reset(seed=0)
    while plain.agents:
        actions = {name: rng.integers(plain.action_space(name).n) for name in plain.agents}
        (vectors, *_, infos), (indices, *_) = plain.step(actions), indexed.step(actions)
        for name in (name for name, info in infos.items() if info["alive"]):
            np.testing.assert_allclose(expand(indexed, indices[name]), vectors[name], rtol=1e-6)
            assert indices_of.setdefault(vectors[name].tobytes(), str(indices[name])) == str(indices[name])
    assert len(indices_of) > 1


def test_entries_of_the_indices_can_be_left_out_or_kept_for_the_critic():
    found = EnvFactory(PredatorPrey, {"indices": True}, observation_keys=["cells"], critic_keys=["prey"]).open(1).spaces
    assert (list(found.observations.leaves), list(found.critic.leaves)) == (["cells"], ["prey"])


def test_the_cars_that_get_through_are_counted():
    """One car at a time needs 7 steps, and the first comes after one."""
    envs = EnvFactory(TrafficJunction, {"cars": 1, "add_rate": 1}).open(2)
    envs.reset([0, 1], [0, 1])
    for _ in range(20):
        episodes = envs.step(np.array([[GAS], [BRAKE]])).episodes
    assert [episode.extras for episode in episodes] == [{"info/final_cars_through": count} for count in (2, 0)]


@pytest.mark.parametrize(
    ("mode", "one", "both"), [("mixed", 0, 0), ("cooperative", 0.05, 0.1), ("competitive", 0.05, 0.025)]
)
def test_a_hunt_worked_by_hand(mode, one, both):
    env = PredatorPrey(size=3, predators=2, mode=mode, talking_prey=True, max_episode_steps=4)
    env.reset(seed=0)
    env.world["cells"][0] = [0, 5, 4]  # a corner, the right edge, and the prey in the middle
    obs, rewards, *_ = step(env, UP, RIGHT, LEFT)  # into the walls
    assert rewards == [-0.05, -0.05, 0.05] and [own.nonzero()[0].tolist() for own in obs] == [[0, 12], [5, 12], [4, 11]]
    assert step(env, DOWN, LEFT, STAY)[1] == [-0.05, one, 0]
    obs, rewards, terminated, _, infos = step(env, RIGHT, UP, STAY)  # the second has frozen
    assert rewards == [both, both, 0] and obs[0].tolist() == [0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 2]
    assert terminated == [mode == "mixed"] * 3 and infos[0].get("is_success") == (mode == "mixed" or None)
    assert mode == "mixed" or step(env, STAY, STAY, STAY)[3] == [True] * 3


def test_a_predator_sees_its_neighbours_and_the_outside():
    env = PredatorPrey(size=3, predators=2, vision=1)
    env.reset(seed=0)
    env.world["cells"][0] = [0, 1, 4]
    seen = [cell.nonzero()[0].tolist() for cell in step(env, STAY, STAY)[0][0].reshape(9, 13)]
    assert seen == [[10], [10], [10], [10], [0, 12], [1, 12], [10], [3], [4, 11]]
    starts = np.array([env.start(np.random.default_rng(seed))["cells"] for seed in range(200)])
    assert all(len(set(cells)) == 3 for cells in starts.tolist()) and len(set(starts[:, -1])) == 9


def junction(arrivals, **options):
    """The easy map, where cars come only at the given (step, entry), each into the first free place."""
    env = TrafficJunction(**options)
    env.reset(seed=0)
    env.world["dice"][:] = [1, 0, 0]
    for time, entry in arrivals:
        env.world["dice"][0, time, entry, 0] = 0
    return env


@pytest.mark.parametrize("careful", [False, True])
def test_two_cars_meet_worked_by_hand(careful):
    env = junction([(0, 0), (0, 1)], cars=2, max_episode_steps=9)
    history = [step(env, GAS, BRAKE if careful and time == 3 else GAS) for time in range(9)]
    crash = 0 if careful else 10
    assert [rewards[0] for _, rewards, *_ in history] == pytest.approx(
        [0, -0.01, -0.02, -0.03 - crash, -0.04, -0.05, -0.06, 0, 0]
    )
    assert [infos[1]["alive"] for *_, infos in history] == [True] * (7 + careful) + [False] * (2 - careful)
    at_the_junction = history[3][0][1]
    assert at_the_junction[[0, 1, -1]].tolist() == [careful, 1, 2 - careful] and at_the_junction[2:-1].sum() == 1
    assert not history[-1][0][0].any() and history[-1][3] == [True] * 2 and history[-1][4][0]["is_success"] == careful


def test_a_car_arrives_on_an_occupied_cell_but_not_past_the_limit_and_places_are_reused():
    env = junction([(0, 0), (1, 0), (2, 1), (8, 1)], cars=2)
    step(env, GAS, GAS)
    assert step(env, BRAKE, GAS)[1] == pytest.approx([-10.01, -10])
    history = [step(env, GAS, BRAKE) for _ in range(7)]
    assert [infos[0]["new_agent"] for *_, infos in history] == [False] * 6 + [True]
    assert env.world["route"].tolist() == [[1, 0]] and env.world["age"].tolist() == [[0, 7]]


def test_the_maps():
    tasks = [TrafficJunction(level) for level in ("easy", "medium", "hard")]
    assert [task.observation_space("car_0").shape[0] for task in tasks] == [17, 61, 149]
    assert [len({(route[0], route[-1]) for route in task.routes}) for task in tasks] == [2, 12, 56]
    assert all(
        abs(np.diff(route, axis=0)).sum(1).tolist() == [1] * (len(route) - 1) for t in tasks for route in t.routes
    )
    _, medium, hard = (task.routes for task in tasks)
    assert [route[0] for route in medium[::3]] == [(0, 6), (13, 7), (7, 0), (6, 13)]
    assert [route[-1] for route in medium[:3]] == [(13, 6), (6, 0), (7, 13)]
    assert [route[-1] for route in hard[:7]] == [(17, 4), (12, 0), (13, 17), (4, 0), (5, 17), (17, 12), (0, 13)]
    assert (5, 8) in hard[5] and (5, 8) in hard[6]  # they turn at the first junction


def test_cars_come_at_the_add_rate_on_every_route():
    envs = EnvFactory(TrafficJunction, {"difficulty": "medium", "add_rate": 0.25}).open(1000)
    envs.reset(range(1000), range(1000))
    envs.step(np.zeros((10_000, 1), int))
    world = envs.state_dict()
    assert np.bincount(world["route"][world["alive"]]) == pytest.approx([1000 * 0.25 / 3] * 12, abs=30)


def test_pictures_and_text_show_who_is_talking():
    for mode, marks in (
        ("ansi", lambda text: text.count("!")),
        ("rgb_array", lambda image: (image == RING).all(-1).sum()),
    ):
        envs = EnvFactory("lit_rl/PredatorPrey-v0").open(1, render_mode=mode)
        silent, one, two = (marks(envs.render(Talk(np.arange(3) < talkers))) for talkers in range(3))
        assert silent == 0 < one and two == pytest.approx(2 * one, abs=0.1 * one)
