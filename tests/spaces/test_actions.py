"""Codecs, exploration and action sequences."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import lit_rl
from lit_rl.policies.exploration import Moment
from lit_rl.spaces import ActionLayout
from lit_rl.spaces.codecs import make_codec


def box(low, high):
    return ActionLayout(spaces.Box(np.float32(low), np.float32(high)))


def test_a_grid_includes_its_end_points():
    codec = lit_rl.GriddedBox(5).bind(box([-2] * 3, [2] * 3))
    indices = torch.tensor([[0, 2, 4], [4, 1, 0]])
    assert codec.decode(indices).tolist() == [[-2, 0, 2], [2, -1, -2]]
    assert torch.equal(codec.encode(codec.decode(indices)), indices)


def test_a_grid_takes_a_count_for_each_dimension():
    codec = lit_rl.GriddedBox([2, 3]).bind(box([0, 0], [1, 10]))
    assert codec.legal(None).tolist() == [[True, True, False], [True, True, True]]
    drawn = codec.sample(np.random.default_rng(0), 200, None)
    assert (set(drawn[:, 0]), set(drawn[:, 1])) == ({0, 1}, {0, 5, 10})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lit_rl.GriddedBox(1), "at least 2"),
        (lambda: lit_rl.GriddedBox([3, 3]).bind(box([0], [1])), "2 entries for 1"),
        (lambda: lit_rl.CoarseToFine().bind(box([0], [np.inf])), "finite"),
        (lambda: lit_rl.CoarseToFine(levels=12).bind(box([-1], [1])), "float32"),
        (lambda: lit_rl.CoarseToFine(levels=5).bind(box([1e4], [1e4 + 1])), "float32"),
        (lambda: lit_rl.CoarseToFine().bind(ActionLayout(spaces.Discrete(2))), "DQN"),
        (lambda: make_codec(None, box([0], [1]), "DQN"), "CQN or SAC"),
    ],
)
def test_impossible_codecs_are_refused(make, message):
    with pytest.raises(lit_rl.ConfigError, match=message):
        make()


@pytest.mark.parametrize(
    ("action", "high", "levels", "message"),
    [(np.nan, 1.0, 3, "NaN"), (0.0, np.inf, 3, "finite"), (0.0, 1.0, 0, "levels"), (0.0, 1.0, 28, "float32")],
)
def test_what_cannot_be_encoded_is_refused(action, high, levels, message):
    with pytest.raises(ValueError, match=message):
        lit_rl.functional.encode_bins(torch.tensor([action]), torch.zeros(1), torch.tensor([high]), levels, 5)


@pytest.mark.parametrize("options", [lit_rl.CoarseToFine(), lit_rl.GriddedBox(7)])
def test_snapping_agrees_with_the_codec_and_keeps_a_fixed_dimension(options):
    codec = options.bind(box([-1, 3, 10], [5, 3, 11]))
    actions = np.random.default_rng(0).uniform([-2, 2, 9], [6, 4, 12], (500, 3)).astype(np.float32)
    np.testing.assert_allclose(codec.snap(actions), codec.decode(codec.encode(torch.tensor(actions))), atol=1e-5)
    assert (codec.snap(actions)[:, 1] == 3).all()


def test_epsilon_follows_its_schedule_and_never_picks_an_illegal_action():
    codec, rng = make_codec(None, ActionLayout(spaces.Discrete(3)), "DQN"), np.random.default_rng(0)
    greedy, mask = np.zeros((4000, 1), np.int64), np.tile([True, False, True], (4000, 1))
    for step, epsilon in [(0, 1), (50, 0.6), (100, 0.2), (999, 0.2)]:
        actions = lit_rl.EpsilonGreedy(1, 0.2, 100).perturb(greedy, mask, codec, Moment(step, rng), {})
        assert set(actions.flat) == {0, 2}
        assert (actions == 2).mean() == pytest.approx(epsilon / 2, abs=0.03)


def test_a_random_action_is_held_until_it_turns_illegal():
    codec, now = make_codec(None, ActionLayout(spaces.Discrete(3)), "DQN"), Moment(0, np.random.default_rng(0))
    exploration = lit_rl.EpsilonZGreedy(1, 0, 1)
    greedy, state = np.zeros((4000, 1), np.int64), exploration.initial_state(4000, codec)
    first = exploration.perturb(greedy, np.tile([False, True, True], (4000, 1)), codec, now, state)
    second = exploration.perturb(
        greedy, np.tile([True, False, True], (4000, 1)), codec, now._replace(env_steps=1), state
    )
    assert set(first.flat) == {1, 2} and not second[first == 1].any()
    assert (second[first == 2] == 2).mean() == pytest.approx(1 - 6 / np.pi**2, abs=0.04)


def test_gaussian_noise_scales_with_the_bounds():
    codec = lit_rl.CoarseToFine().bind(box([-1, 0], [1, 100]))
    greedy = np.tile(np.float32([0, 50]), (4000, 1))
    noisy = lit_rl.GaussianNoise(0.1).perturb(greedy, None, codec, Moment(0, np.random.default_rng(0)), {})
    assert noisy.std(0) == pytest.approx([0.1, 5], rel=0.05)


def followed(sequence, plans):
    state, actions = {k: torch.tensor(v) for k, v in sequence.initial_state(1, 1).items()}, []
    for plan in plans:
        action, state = sequence.follow(torch.tensor(plan).float().reshape(1, -1, 1), state)
        actions.append(action.item())
    return actions


def test_the_temporal_ensemble_favours_the_oldest_plan_and_counts_zeros():
    plans = [[1, 0, 3], [6, 9, 0], [5, 7, 7], [0, 0, 0]]
    wanted = [1, (0 + 6 / 2) / 1.5, (3 + 9 / 2 + 5 / 4) / 1.75, (0 + 7 / 2 + 0) / 1.75]
    assert followed(lit_rl.ActionSequence(3, decay=np.log(2)), plans) == pytest.approx(wanted)


def test_without_the_ensemble_a_plan_is_followed_to_its_end():
    plans = [[1, 2], [3, 4], [5, 6], [7, 8]]
    assert followed(lit_rl.ActionSequence(2, temporal_ensemble=False), plans) == [1, 2, 5, 6]
