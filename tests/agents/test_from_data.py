"""Demonstrations and offline agents learn what their data says."""

import functools
import math

import lightning as L
import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from helpers import SMALL, all_transitions, fit, learn, make_data, make_trainer
from lit_rl.callbacks import RunCheckpoint

import lit_rl
from lit_rl import functional as maths

HEADS = [
    lit_rl.MeanHead(),
    lit_rl.CategoricalHead(21, -5, 5),
    lit_rl.QuantileHead(4),
    lit_rl.ImplicitQuantileHead(4, samples=4),
    lit_rl.LearnedFractionHead(4),
]


def pulls(actions, rewards, **more):
    """One-step episodes of a bandit."""
    count = len(rewards)
    return {
        "observations": np.zeros((count, 1)),
        "actions": actions,
        "rewards": rewards,
        "terminals": [1] * count,
        **more,
    }


def offline(agent, dataset, updates=200, **options):
    make_trainer().fit(agent, lit_rl.OfflineDataModule(dataset, updates, batch_size=64, seed=0, **options))
    return agent


def batches_of(agent, env, steps, **options):
    seen = []
    keep = L.pytorch.callbacks.LambdaCallback(
        on_train_batch_start=lambda trainer, _, batch, __: seen.append((trainer.datamodule.env_steps, batch))
    )
    return fit(agent, env, steps, [keep], **options), seen


def test_the_losses_on_hand_worked_values():
    values, action, mask = torch.tensor([[1.0, 3, 0.5]]), torch.tensor([0]), torch.tensor([[True, False, True]])
    assert maths.margin_loss(values, action, 0.1).item() == pytest.approx((0.1 + 2.1 + 0) / 3)
    assert maths.margin_loss(values, action, 1, mask).item() == pytest.approx((1 + 0.5) / 2)
    assert maths.conservative_loss(values, action).item() == pytest.approx(
        math.log(math.e + math.e**3 + math.e**0.5) - 1
    )
    assert maths.conservative_loss(values, action, mask).item() == pytest.approx(math.log(1 + math.e**-0.5))
    chances = torch.tensor([[[0.5, 0.5, 0], [0, 0.25, 0.75], [1, 0, 0]]])
    assert maths.dominance_loss(chances, action).item() == pytest.approx((0.5 + 0.75) / 3)
    assert maths.dominance_loss(chances, action, mask) == 0 == maths.dominance_loss(chances, torch.tensor([1]))


@pytest.mark.parametrize("make", [lit_rl.Rainbow, lit_rl.SAC, lit_rl.R2D2])
@pytest.mark.filterwarnings("ignore:.*outside the categorical")
def test_demonstrations_fill_their_share_after_pretraining_and_are_never_evicted(make):
    shown = {"observations": np.full((3, 1), 77), "actions": [0, 1], "rewards": [0, 0], "terminals": [0, 1]}
    mixed = lit_rl.Demonstrations(shown, share=0.25, pretrain_updates=3)
    data, seen = batches_of(make(**SMALL), tasks.Counter, 200, demonstrations=mixed, capacity=30)
    assert [steps for steps, _ in seen[:4]] == [0, 0, 0, 44] and len(seen) == 3 + 40 and data.storage.oldest > 100
    for number, (_, batch) in enumerate(seen):
        assert batch.demonstrated.sum() == (16 if number < 3 else 4)
        assert torch.equal((batch.obs == 77).flatten(1).all(1), batch.demonstrated.flatten())
        assert make is not lit_rl.R2D2 or not batch.bootstrap[batch.demonstrated.flatten()].any()


@pytest.mark.parametrize("criterion", [{}, {"success_return": 1}])
def test_only_successful_episodes_are_relabelled(criterion):
    shown = {"observations": np.full((2, 2), 0.7), "actions": [0], "rewards": [1], "terminals": [1]}
    options = lit_rl.Demonstrations(shown, relabel=True, **criterion)
    data, seen = batches_of(lit_rl.DQN(**SMALL), functools.partial(tasks.Cue, 3), 120, demonstrations=options)
    replay, kept = (all_transitions(x, n_step=3) for x in (data, data.store._shards[1].storage))
    torch.testing.assert_close(
        *({k: v.sort(0).values for k, v in x.flat_dict().items()} for x in (kept, replay[replay.reward > 0]))
    )
    last = seen[-1][1]
    assert 0 < len(kept) < len(replay) and (last.reward[last.demonstrated] > 0).all()
    assert (last.obs[last.demonstrated] != 0.7).any()


def test_action_bounds_come_from_the_demonstrations_and_stay_with_the_agent():
    env = functools.partial(tasks.Bandit, spaces.Box(-9, 9, (2,)), lambda action, _: action.sum())
    options = lit_rl.Demonstrations(pulls([[1, -5], [2, 8]], [0, 0]), narrow_actions=True)
    data = fit(lit_rl.CQN(**SMALL), env, 200, [RunCheckpoint("run")], demonstrations=options)
    layout, taken = lit_rl.load("run/last.ckpt").spaces.actions, all_transitions(data).action.numpy()
    assert [*layout.low, *layout.high] == pytest.approx([0.8, -6, 2.4, 9])
    assert (taken >= layout.low).all() and (taken <= layout.high).all()
    with pytest.raises(lit_rl.ConfigError, match="outside action_range"):
        fit(lit_rl.CQN(**SMALL), env, demonstrations=options, action_range=[-0.5, 0.5])


@pytest.mark.quick_cases(0, 3)
@pytest.mark.parametrize(
    "options",
    [
        *({"head": head, "imitation": lit_rl.Imitation(1, 10)} for head in HEADS),
        {"head": HEADS[1], "imitation": lit_rl.Imitation(0, 0, 10), "ensemble": lit_rl.Ensemble()},
    ],
)
def test_imitation_picks_the_demonstrated_one_of_equally_paid_actions(options):
    env = functools.partial(tasks.Bandit, spaces.Box(-1, 1, (2,)), lambda _, rng: rng.normal())
    shown = {"demonstrations": lit_rl.Demonstrations(pulls([[0.2, -0.9]], [0]))}
    agent = learn(lit_rl.CQN, env, 100, data=shown, levels=2, bins=3, **options)
    assert agent.predict(tasks.ZERO)[0] == pytest.approx([0.2, -0.9], abs=0.12)


@pytest.mark.quick_cases(0, 3, 6, 9)
@pytest.mark.parametrize("head", HEADS, ids=lambda head: type(head).__name__)
@pytest.mark.parametrize("preset", [lit_rl.CQL, lit_rl.BCQ])
def test_offline_agents_take_the_best_action_that_the_data_supports(preset, head):
    """Action 2 was lucky once, 3 never tried, and 4 pays most but is now illegal."""
    actions = np.repeat([0, 1, 2, 4], [30, 20, 1, 20])
    masks = np.ones((len(actions), 5))
    masks[actions != 4, 4] = 0
    dataset = pulls(actions, np.take([0, 2, 2.5, 0, 4], actions), action_masks=masks)
    agent = offline(preset(head=head, lr=0.01, **SMALL), dataset)
    assert agent.predict(tasks.ZERO, action_masks=[1, 1, 1, 1, 0])[0] == 1
    assert agent.predict(tasks.ZERO, action_masks=[1] * 5)[0] == 4


def test_without_those_terms_the_lucky_action_wins_and_bcq_bootstraps_within_the_data():
    """The second step of each episode is the bandit above."""
    actions = np.repeat([0, 1, 2], [30, 20, 2])
    episodes = [
        {
            "observations": [[1], [0.0], [0]],
            "actions": [0, action],
            "rewards": [0, [0, 2, 3][action]],
            "terminals": [0, 1],
        }
        for action in actions
    ]
    for preset, best, value in ((lit_rl.DQN, 2, 1.5), (lit_rl.BCQ, 1, 1)):
        agent = offline(preset(gamma=0.5, n_step=1, lr=0.01, target_tau=0.5, **SMALL), episodes, 300)
        assert agent.predict(tasks.ZERO)[0] == best and agent.q_values([1])[0] == pytest.approx(value, abs=0.1)


def test_cql_reaches_its_known_fixed_point():
    """With equal rewards of 0 and shares (0.8, 0.2), Q solves 2·p·Q + softmax(Q) − p = 0."""
    agent = offline(lit_rl.CQL(lr=0.002, **SMALL), pulls([0, 0, 0, 0, 1], [0] * 5), 400)
    values, shares = torch.tensor(agent.q_values(tasks.ZERO)), torch.tensor([0.8, 0.2])
    assert (2 * shares * values + values.softmax(0) - shares).tolist() == pytest.approx([0, 0], abs=0.04)
    assert values[0] - values[1] > 0.4


def test_the_conservative_term_keeps_coarse_to_fine_near_the_data():
    env = functools.partial(tasks.Bandit, spaces.Box(-1, 1, (1,)), lambda *_: 0)
    agent = lit_rl.CQN(conservative=lit_rl.Conservative(), lr=0.01, **SMALL)
    offline(agent, pulls([0.41] * 4, [-3] * 4), env=env)
    assert agent.predict(tasks.ZERO)[0] == pytest.approx([0.41], abs=0.01)


def test_a_recurrent_agent_learns_offline():
    episodes = [
        {
            "observations": [[cue], [0.0], [0], [0]],
            "actions": [0, 0, guess],
            "rewards": [0, 0, cue == 2 * guess - 1],
            "terminals": [0, 0, 1],
        }
        for cue in (-1, 1)
        for guess in (0, 1)
    ]
    agent = offline(
        lit_rl.CQL(recurrence=lit_rl.Recurrence(hidden_size=8, last_action=False), lr=0.01, **SMALL), episodes, 100
    )
    for cue in (-1, 1):
        state = agent.predict([0], agent.predict([cue])[1])[1]
        assert agent.predict([0], state)[0] == (cue > 0)


@pytest.mark.parametrize(
    ("attempt", "advice"),
    [
        (lambda: lit_rl.DQN(imitation=lit_rl.Imitation(dominance_weight=1)), "needs a CategoricalHead"),
        (lambda: lit_rl.BCQ(codec=lit_rl.CoarseToFine()), "Use conservative"),
        (lambda: fit(lit_rl.DQN(imitation=lit_rl.Imitation()), tasks.Counter), "needs demonstrations"),
        (
            lambda: fit(lit_rl.DQN(), tasks.Counter, demonstrations={"dataset": pulls([0], [0]), "relabel": True}),
            "is_success",
        ),
        (
            lambda: fit(
                lit_rl.DQN(), tasks.Counter, demonstrations={"dataset": pulls([0], [0]), "narrow_actions": True}
            ),
            "needs Box",
        ),
        (lambda: make_data(tasks.Counter, demonstrations=lit_rl.Demonstrations("x", share=1)), "share"),
        (lambda: offline(lit_rl.PPO(), pulls([0], [0])), "Use RolloutDataModule"),
    ],
)
def test_what_cannot_work_is_refused(attempt, advice):
    with pytest.raises(lit_rl.ConfigError, match=advice):
        attempt()
