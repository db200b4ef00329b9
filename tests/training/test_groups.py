"""Teams of unlike players."""

import functools
import json
import pickle

import lightning as L
import numpy as np
import onnxruntime
import pytest
import torch
import zoo
from helpers import ROLLOUTS, SMALL, assert_same_weights, fit, keeping, learn, metrics, refuse, succeed
from lightning.pytorch.callbacks import LambdaCallback
from lit_rl.callbacks import RunCheckpoint
from rollouts import train

import lit_rl

CHOOSING = functools.partial(zoo.Unlike, steers=False)
RUN = ["--model=PPO", "--model.passes=1", "--data.env=zoo:Unlike-v0", "--data.rollout_length=25", *ROLLOUTS]
MPE = (
    *("collect_treasure-v1", "simple-v3", "simple_adversary-v3", "simple_crypto-v3", "simple_formation-v2"),
    *("simple_line-v2", "simple_push-v3", "simple_reference-v3", "simple_speaker_listener-v4", "simple_spread-v4"),
    *("simple_tag-v4", "simple_world_comm-v3"),
)


def by_hand(agent, env, seed):
    """Each player's return, through `predict`."""
    (obs, infos), state, totals = env.reset(seed=seed), None, dict.fromkeys(env.possible_agents, 0)
    while env.agents:
        actions, state = agent.predict(obs, state, infos=infos)
        obs, rewards, _, _, infos = env.step(actions)
        totals = {name: total + rewards[name] for name, total in totals.items()}
    return totals


def test_each_group_learns_its_own_task_and_has_its_own_score():
    agent = lit_rl.PPO([16], lr=1e-2, passes=4, initial_std=0.3, gamma=0, reward_scale=0.3)
    train(agent, zoo.Unlike, 2048, rollout_length=16)
    scores = lit_rl.evaluate(agent, zoo.Unlike, 20)
    assert scores.extras == pytest.approx({"guard/return_mean": 2, "runner/return_mean": 20}, rel=0.02)
    assert scores.return_mean == pytest.approx(8, rel=0.02)
    assert by_hand(agent, zoo.Unlike(), 0) == pytest.approx({"guard_0": 2, "runner_0": 20, "guard_1": 2}, rel=0.03)
    assert agent.group("guard").predict(np.array([3, 1]))[0].tolist() == [3, 1]


def test_q_agents_learn_each_group_s_values_with_masks_and_priorities():
    agent = learn(lit_rl.DQN, CHOOSING, gamma=0, prioritized=True, exploration=lit_rl.EpsilonGreedy(1, 1))
    values = agent.group("guard").q_values(np.array([1, 2]), np.array([[1, 1, 0]] * 2))
    assert values == pytest.approx(np.array([[1, 0, -np.inf], [0, 1, -np.inf]]), abs=0.05)
    assert lit_rl.evaluate(agent, CHOOSING, 10).extras["runner/return_mean"] == 20
    with pytest.raises(lit_rl.ConfigError, match=r"agent\.group"):
        agent.q_values(1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: lit_rl.PQN(recurrence={"hidden_size": 8, "sequence_length": 3}, passes=1),
        lambda: lit_rl.IC3Net(8),
        lambda: lit_rl.MAPPO(recurrence={"hidden_size": 8, "sequence_length": 3}, passes=1, max_kl=1.0),
    ],
    ids=["PQN", "IC3Net", "MAPPO"],
)
def test_predict_and_evaluation_carry_the_same_memory(make):
    train(
        agent := make(), CHOOSING, 32, num_envs=2, **({} if isinstance(agent, lit_rl.IC3Net) else {"rollout_length": 8})
    )
    for parameter in agent.parameters():
        torch.nn.init.normal_(parameter)
    envs = agent.make_env.open(3)
    played, _ = lit_rl.evaluation.episodes.play_episodes(agent.acting, envs, range(12))
    for seed, episode in enumerate(played):
        totals = by_hand(agent, CHOOSING(), seed)
        assert episode.extras == {
            "guard/return": (totals["guard_0"] + totals["guard_1"]) / 2,
            "runner/return": totals["runner_0"],
        }


def test_one_exported_program_holds_all_groups():
    train(
        agent := lit_rl.MAPPO(recurrence={"hidden_size": 4, "cell": "gru", "last_action": False}),
        zoo.Unlike,
        8,
        rollout_length=2,
    )
    inputs, outputs = lit_rl.export(agent, "team.onnx")
    assert inputs == ["guard.obs", "guard.state.hidden", "runner.obs.aim", "runner.state.hidden"]
    guards, aim = np.array([1, 2, 3, 1]), np.float32([[0.5, -0.5]])
    given = [guards, np.zeros((4, 1, 4), np.float32), aim, np.zeros((1, 1, 4), np.float32)]
    found = dict(
        zip(
            outputs,
            onnxruntime.InferenceSession("team.onnx").run(outputs, dict(zip(inputs, given, strict=True))),
            strict=True,
        )
    )
    assert found["guard.action"].tolist() == agent.group("guard").predict(guards)[0].tolist()
    assert found["runner.action"] == pytest.approx(agent.group("runner").predict({"aim": aim})[0], abs=1e-5)


def test_a_group_is_scripted_loaded_or_frozen():
    assert "(guard " in succeed("fit", *RUN, "--run_dir=both")
    both = json.loads(succeed("evaluate", "both", "--json"))
    assert {"train/guard/entropy", "train/runner/return_mean", "eval/guard/return_mean"} <= set(metrics("both")[-1])
    assert "time 2" in succeed("play", "both")

    succeed("fit", *RUN, "--data.opponent={guard: 'zoo:name_the_die'}", "--run_dir=scripted")
    scripted = json.loads(succeed("evaluate", "scripted", "--json"))
    assert scripted["guard/return_mean"] == 2 and scripted["return_mean"] == scripted["runner/return_mean"]
    assert list(lit_rl.load("scripted").predict(zoo.Unlike().reset()[0])[0]) == ["runner_0"]
    assert "zoo:name_the_die" in refuse("evaluate", "scripted", "--untrusted")
    at_random = json.loads(succeed("evaluate", "scripted", "--json", "--opponent={guard: random}"))
    assert at_random["guard/return_mean"] == pytest.approx(2 / 3, abs=0.15)

    succeed("fit", *RUN, "--data.opponent={runner: both}", "--seed_everything=1", "--run_dir=loaded")
    loaded = json.loads(succeed("evaluate", "loaded", "--json"))
    assert loaded["runner/return_mean"] == pytest.approx(both["runner/return_mean"])
    assert "no network for runner_0" in refuse("fit", *RUN, "--data.opponent={runner: loaded}")

    for name, flag in [("frozen", "--model.frozen_groups=[guard]"), ("overruled", "--data.opponent={guard: random}")]:
        succeed("fit", "--init_from=both", flag, f"--run_dir={name}")
        succeed("fit", f"--resume={name}", "--data.total_steps=500")
        assert_same_weights(lit_rl.load("both").group("guard"), lit_rl.load(name).group("guard"))
        with pytest.raises(AssertionError):
            assert_same_weights(lit_rl.load("both").group("runner"), lit_rl.load(name).group("runner"))


def test_targets_that_were_not_saved_start_as_copies_in_every_group():
    train(source := lit_rl.PQN(**SMALL), CHOOSING, 16, RunCheckpoint("run"), rollout_length=2)
    fit(agent := lit_rl.DQN(**SMALL).init_from("run/last.ckpt"), CHOOSING, 2, warmup_steps=2)
    for name in ("guard", "runner"):
        assert_same_weights(agent.group(name).target_critic, source.group(name).critic)


def test_a_team_that_was_trained_without_masks_obeys_those_given_by_player():
    fit(agent := lit_rl.DQN(**SMALL), "lit_rl/PredatorPrey-v0", 2)
    obs = lit_rl.envs.PredatorPrey().reset(seed=0)[0]
    for only in range(5):
        masks = dict.fromkeys(obs, np.arange(5) == only)
        assert set(agent.predict(obs, action_masks=masks)[0].values()) == {only}


class Foreign(lit_rl.PPO):
    pass


def test_an_untrusted_run_cannot_bring_code_in_through_a_group():
    groups = "--data.groups={target: [guard_0, guard_1], runner: [runner_0]}"
    succeed("fit", *RUN, groups, "--data.opponent={target: 'zoo:name_the_die'}", "--run_dir=named")
    assert "zoo:name_the_die" in refuse("evaluate", "named", "--untrusted")
    succeed("fit", *RUN, "--model=test_groups.Foreign", "--data.env=Unlike-v0", "--data.groups=each", "--run_dir=inner")
    assert "parts the players of guard" in refuse("fit", *RUN, "--data.opponent={guard: inner}")
    succeed("fit", *RUN, "--data.env=Unlike-v0", "--data.opponent={runner: inner}", "--run_dir=outer")
    with pytest.raises(lit_rl.CheckpointError, match="Foreign"):
        lit_rl.load("outer", trusted=False)


def test_each_group_s_agent_is_prepared_and_watched_as_a_lone_one_is():
    data = fit(lit_rl.SAC(**SMALL, temperature=0.5, learn_temperature=False), zoo.Unlike, 44)
    data.trainer.save_checkpoint("warm.ckpt")
    fit(cold := lit_rl.SAC(**SMALL, temperature=0.01, learn_temperature=False).init_from("warm.ckpt"), zoo.Unlike, 44)
    assert cold.group("guard").temperature.log.exp().item() == pytest.approx(0.01)
    with pytest.warns(UserWarning, match="outside the categorical head's support"):
        fit(lit_rl.C51(**SMALL, v_min=0, v_max=1), CHOOSING, 44)
    with pytest.raises(lit_rl.ConfigError, match="never been trained"):
        fit(lit_rl.DQN(**SMALL, frozen_groups=["guard"]), CHOOSING, 44)


class Noting(lit_rl.DQN):
    """Logs an option from its loss, and emits an observation, which is as wide as its group's."""

    def setup(self, stage):
        super().setup(stage)
        self.note = 1.0

    def advance(self, obs, mask, state, exploring):
        actions, state = super().advance(obs, mask, state, exploring)
        return lit_rl.Sampled(actions, state, extras={"seen": self.features(obs)})

    def loss(self, batch):
        self.log(f"note_{self.spaces.players[0]}", self.note)
        self.note += 0.0  # the group now has a value of its own
        torch.testing.assert_close(batch.extras["seen"], self.features(batch.obs) * batch.emitted.unsqueeze(1))
        return super().loss(batch)


def test_groups_are_one_agent_whose_hooks_and_options_reach_them_all():
    agent, notes, batches = Noting(**SMALL, normalize_obs=False), [], []

    def note_and_change(trainer, *_):
        notes.append([trainer.callback_metrics[f"note_{player}"].item() for player in ("guard_0", "runner_0")])
        agent.note += 1

    fit(agent, CHOOSING, 52, [LambdaCallback(on_train_batch_end=note_and_change), keeping(batches)])
    assert notes == [[1, 1], [2, 2], [3, 3]] and batches[-1].emitted.any()
    assert [module for module in agent.modules() if isinstance(module, L.LightningModule)] == [agent]
    assert not [name for name, value in vars(agent).items() if hasattr(value, "__self__")]
    assert agent.each_group() == [agent.group("guard"), agent.group("runner")]
    copied = pickle.loads(pickle.dumps(agent))
    copied.note = 9
    assert (copied.group("guard").note, agent.group("guard").note) == (9, 4)


@pytest.mark.parametrize(
    ("groups", "names"),
    [("each", ["a", "b"]), ({"second": ["b"], "first": ["a"]}, ["second", "first"]), (None, [])],
)
def test_like_players_are_grouped_as_the_user_says(groups, names):
    agent = learn(
        lit_rl.DQN, zoo.Leaves, 200, gamma=0.5, layer_norm=False, hidden_sizes=[32, 32], data={"groups": groups}
    )
    assert [group.name for group in agent.spaces.groups] == names
    for group, player in ((group, group.players[0]) for group in agent.spaces.groups):
        values = agent.group(group.name).q_values(np.float32([1, player == "b"]))
        assert values == pytest.approx([17.5 if player == "b" else 1] * 2, rel=0.05)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--data.groups={all: [guard_0, guard_1, runner_0]}", "Give them a group each"),
        ("--data.groups={some: [guard_0]}", "names runner_0 0 times"),
        ("--data.groups={some: [gaurd_0]}", "Did you mean guard_0"),
        ("--data.groups=all", "must be `each`"),
        ("--data.opponent={guards: random}", "The groups are guard, runner"),
        ("--data.opponent={guard: random, runner: random}", "nothing to learn"),
        ("--data.opponent={guard: self}", "needs `random`"),
        ("--model.frozen_groups=[guards]", "no group guards"),
    ],
)
def test_mistaken_groups_are_explained(flag, message):
    assert message in refuse("fit", *RUN, flag)


@pytest.mark.exhaustive
@pytest.mark.parametrize("task", MPE)
def test_every_mpe_task_trains(task):
    pytest.importorskip("mpe2")
    env = f"mpe/{task}"
    train(mappo := lit_rl.MAPPO(passes=1), env, 30, num_envs=1, rollout_length=30)
    for agent in (mappo, learn(lit_rl.DQN, env, 2, **SMALL)):
        scores = lit_rl.evaluate(agent, episodes=1)
        assert np.isfinite([scores.return_mean, *scores.extras.values()]).all()
        assert len(scores.extras) == len(agent.spaces.groups)
