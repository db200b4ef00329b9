"""Actions with Box and discrete parts, as an arm with a gripper has."""

import functools

import numpy as np
import onnxruntime
import pytest
import tasks
import torch
from helpers import SMALL, all_transitions, fit, learn, make_trainer
from hypothesis import given, settings
from hypothesis import strategies as st
from tasks import GRIPPER

import lit_rl
from lit_rl.networks.actors import ActionFeatures
from lit_rl.networks.policies import make_policy
from lit_rl.policies.exploration import Moment
from lit_rl.spaces import ActionLayout
from lit_rl.spaces.codecs import identity_codec

LAYOUT = ActionLayout(GRIPPER)


def pay(action, _):
    """The best is 1 at arm (1, −1), wrist 3 and the last grip. The middle grip is the worst."""
    misses = abs(np.r_[action["arm"], action["wrist"]] - [1, -1, 3]).clip(max=1.5)
    return [0.5, 0, 1][action["grip"] - 1] - misses.sum() / 2


def assert_best(action, within):
    assert action["grip"] == 3 and GRIPPER.contains(action)
    np.testing.assert_allclose([*action["arm"], *action["wrist"]], [1, -1, 3], atol=within)


@settings(max_examples=20, deadline=None)
@given(st.integers(0, 2**31), st.sampled_from([lit_rl.GriddedBox([2, 9, 5]), lit_rl.CoarseToFine(2, 4)]))
def test_codecs_keep_choices_exact_and_box_values_within_half_a_cell(seed, options):
    codec, actions = options.bind(LAYOUT), LAYOUT.sample(np.random.default_rng(seed), 50)
    decoded = codec.decode(codec.encode(torch.from_numpy(actions))).numpy()
    half_cells = [2, 0.25, 0, 0.5] if codec.levels is None else [0.125, 0.125, 0, 0.125]
    assert (abs(decoded - actions) <= np.add(half_cells, 1e-6)).all() and set(decoded[:, 2]) == {0, 1, 2}
    np.testing.assert_allclose(codec.snap(actions), decoded, atol=1e-6)
    assert codec.legal(None)[2].tolist() == [True] * 3 + [False] * (codec.bins - 3)


def test_noise_moves_the_box_and_sometimes_redraws_the_choice():
    greedy, now = np.tile(np.float32([0, 0, 2, 2]), (20_000, 1)), Moment(0, np.random.default_rng(0))
    noisy = lit_rl.GaussianNoise(0.15).perturb(greedy, None, identity_codec(LAYOUT), now, {})
    np.testing.assert_allclose(noisy[:, [0, 1, 3]].std(0), 0.3, rtol=0.03)
    np.testing.assert_allclose([np.mean(noisy[:, 2] == choice) for choice in range(3)], [0.05, 0.05, 0.9], atol=0.01)


def test_plans_average_the_box_and_never_the_choice():
    plans, is_choice = lit_rl.ActionSequence(2, decay=0), torch.tensor([False, True])
    state = {name: torch.from_numpy(zeros) for name, zeros in plans.initial_state(1, 2).items()}
    _, state = plans.follow(torch.zeros(1, 2, 2), state, is_choice)
    assert plans.follow(torch.full((1, 2, 2), 2.0), state, is_choice)[0].tolist() == [[1, 2]]


def test_a_policy_s_probability_is_the_product_of_its_parts():
    policy, hidden = make_policy(4, LAYOUT, None, 1.0, 0.5), torch.zeros(1, 4)
    choice = policy.to_choice(actions := torch.tensor([[1.0, -2, 2, 3]]))
    log_prob, entropy = policy.assess(hidden, None, choice)
    normal = torch.distributions.Normal(0, 0.5)
    assert log_prob.item() == pytest.approx(normal.log_prob(torch.tensor([0.5, -1, 0.5])).sum().item() - np.log(3))
    assert entropy.item() == pytest.approx(3 * normal.entropy().item() + np.log(3))
    assert policy.to_action(choice).equal(actions)
    assert ActionFeatures(LAYOUT)(actions).tolist() == [[0.5, -1, 0, 0, 1, 0.5]]


@pytest.mark.parametrize(
    ("cls", "options"), [(lit_rl.CQN, {"levels": 2}), (lit_rl.DQN, {"codec": lit_rl.GriddedBox(5)})]
)
def test_q_agents_find_the_best_action(cls, options):
    torch.manual_seed(0)
    exploration = lit_rl.EpsilonGreedy(1, 1)
    agent = learn(
        cls,
        functools.partial(tasks.Bandit, GRIPPER, pay),
        300 if cls is lit_rl.DQN else 600,
        exploration=exploration,
        **options,
    )
    assert_best(agent.predict(tasks.ZERO)[0], 0.5 if cls is lit_rl.CQN else 0)


def test_ppo_finds_the_best_action_and_exports_it():
    torch.manual_seed(0)
    agent, env = lit_rl.PPO(**SMALL, lr=1e-2, passes=2), functools.partial(tasks.Bandit, GRIPPER, pay)
    make_trainer().fit(agent, lit_rl.RolloutDataModule(env, 4000, num_envs=16, rollout_length=8, seed=0))
    assert_best(action := agent.predict(tasks.ZERO)[0], 0.3)
    assert lit_rl.export(agent, "policy.onnx")[1] == ["action.arm", "action.grip", "action.wrist"]
    arm, grip, _ = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": tasks.ZERO[None]})
    assert grip.tolist() == [3] and grip.dtype == np.int64 and arm[0] == pytest.approx(action["arm"], abs=1e-5)


@pytest.mark.parametrize("cls", [lit_rl.CQNAS, functools.partial(lit_rl.CQN, recurrence={"hidden_size": 4})])
def test_only_whole_choices_are_played_and_stored(cls):
    data = fit(cls(**SMALL), "tasks:Gripper-v0", action_range=[-1, 1])
    actions = all_transitions(data).action if not data.storage.needs.sequences else data.storage.columns["action"]
    assert set(actions[:, 2].tolist()) == {0, 1, 2} and abs(actions[:, [0, 1, 3]]).max() <= 1


@pytest.mark.parametrize(
    ("agent", "message"),
    [(lit_rl.SAC, "cannot mix"), (lit_rl.TD3, "cannot mix"), (functools.partial(lit_rl.CQN, bins=2), "bins to 3")],
)
def test_what_cannot_take_them_says_what_can(agent, message):
    with pytest.raises(lit_rl.ConfigError, match=message):
        fit(agent(**SMALL), "tasks:Gripper-v0")
