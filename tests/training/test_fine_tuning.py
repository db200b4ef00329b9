"""A new run from saved weights, and scores from Python."""

import copy
import functools
import json
import shutil
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tasks
import torch
import yaml
from gymnasium import spaces
from helpers import (
    CARTPOLE,
    OFFLINE,
    SMALL,
    STEADY,
    TINY_RUN,
    all_transitions,
    assert_same_weights,
    cli,
    decay_over,
    fit,
    learn,
    make_trainer,
    metrics,
    refuse,
    succeed,
    write_cartpole_data,
)
from lightning.pytorch.callbacks import LambdaCallback
from lit_rl.callbacks import RunCheckpoint
from one_step_data import one_step
from resuming import assert_same_run, contents, stop_at

import lit_rl

PAYS_FOR_2 = functools.partial(tasks.Bandit, spaces.Discrete(4), lambda action, _: action == 2)
NO_UPDATE = "--data.total_steps=20"
pytestmark = pytest.mark.filterwarnings("ignore:The run ended")


def test_a_loaded_agent_starts_a_new_run_with_the_given_rate_and_seed():
    learn(lit_rl.IQN, PAYS_FOR_2, 20, lr=1e-3, data={"callbacks": [RunCheckpoint("run")]})

    def tuned(seed):
        agent = lit_rl.load("run/last.ckpt", lr=1e-4, lr_scheduler=None)
        torch.manual_seed(seed)
        fit(agent, PAYS_FOR_2, 60)
        return agent

    first, again, other = map(tuned, (1, 1, 2))
    optimizer = first.trainer.optimizers[0]
    assert optimizer.param_groups[0]["lr"] == 1e-4 and {int(state["step"]) for state in optimizer.state.values()} == {5}
    assert (first.env_steps, first.global_step) == (60, 5)
    assert_same_weights(first, again)
    assert not all(map(torch.equal, first.parameters(), other.parameters()))


@pytest.mark.parametrize(
    ("cls", "options", "share"),
    [
        (lit_rl.DQN, {}, 0.96),
        (lit_rl.DQN, {"exploration": lit_rl.EpsilonGreedy(0.8, 0, 10**6)}, 0.4),
        (lit_rl.SAC, {"temperature": 0.01, "learn_temperature": False}, 0.96),
    ],
)
def test_a_trained_policy_acts_from_the_first_step(cls, options, share):
    trained = learn(cls, PAYS_FOR_2, 60, data={"callbacks": [RunCheckpoint("run")]}, **options)
    for agent in (lit_rl.load("run/last.ckpt"), trained):
        taken = all_transitions(fit(agent, PAYS_FOR_2, 400, warmup_steps=400)).action
        assert (taken == 2).float().mean() == pytest.approx(share, abs=0.06)


def test_init_from_takes_weights_normalisers_targets_and_options_and_leaves_the_run_alone():
    succeed("fit", *CARTPOLE, "--model.normalize_obs=true", "--model.quantiles=3", "--run_dir=run")
    before = contents("run")
    succeed("fit", "--init_from=run", NO_UPDATE, "--run_dir=same")
    assert_same_weights("run", "same")
    succeed("fit", "--init_from=run/checkpoints/best.ckpt", "--model.lr=1e-4", "--data.total_steps=80", "--run_dir=new")
    last = metrics("new")[-1]
    assert (last["env_steps"], last["updates"], last["explore/epsilon"]) == (80, 10, 0.05)
    assert last["train/lr"] == pytest.approx(1e-4 * 0.02)
    assert contents("run") == before and "already holds a run" in refuse("fit", "--init_from=run", "--run_dir=run")
    assert "takes neither" in refuse("fit", "--init_from=run", "--resume=new")
    assert "no run or checkpoint" in refuse("fit", "--init_from=nowhere")


def test_a_fine_tuned_run_resumes_exactly_from_its_warm_up_and_needs_its_source_no_more():
    succeed("fit", *CARTPOLE, "--run_dir=run")
    flags = ["--init_from=run", "--data.warmup_steps=120", "--seed_everything=3"]
    succeed("fit", *flags, "--run_dir=whole")
    succeed("fit", *flags, "--run_dir=parts", "--data.total_steps=80")
    shutil.rmtree("run")
    assert cli("fit", "--resume=parts", "--data.total_steps=240", stop_at(7))[0] == 143
    succeed("fit", "--resume=parts")
    assert_same_run("whole", "parts")


def test_an_offline_run_without_an_environment_goes_on_online():
    write_cartpole_data()
    succeed("fit", "--model=CQL", *OFFLINE, "--run_dir=offline")
    online = ["--init_from=offline", "--data.env=CartPole-v1", *TINY_RUN[1:]]
    succeed("fit", *online, NO_UPDATE, "--run_dir=online")
    assert_same_weights(lit_rl.load("offline").critic, lit_rl.load("online").critic)
    succeed("fit", "--resume=online", "--data.total_steps=80")
    assert (metrics("online")[-1]["env_steps"], metrics("online")[-1]["updates"]) == (80, 10)
    succeed("fit", *online, "--model=DQN", NO_UPDATE, "--run_dir=plain")
    assert_same_weights(lit_rl.load("offline").critic, lit_rl.load("plain").critic)
    assert "Trained for 50 updates" in succeed(
        "fit", "--init_from=offline", "--data.dataset=data.npz", "--run_dir=more"
    )


def test_an_agent_keeps_the_action_bounds_that_its_weights_were_trained_for():
    arrays = {"observations": np.zeros((2, 1)), "actions": [0.5, 1.5], "rewards": [0, 1], "terminals": [1, 1]}
    make_trainer().fit(agent := lit_rl.TD3(**SMALL), lit_rl.OfflineDataModule(arrays, 3))
    before = agent.predict(tasks.ZERO)[0]
    with pytest.warns(UserWarning, match=r"keeps its action bounds, \[0.5\] to \[1.5\]"):
        fit(agent, functools.partial(tasks.Bandit, spaces.Box(-9, 9, (1,)), lambda *_: 0), 20)
    assert agent.predict(tasks.ZERO)[0] == before


def test_a_checkpoint_from_python_brings_its_agent_and_environment():
    agent = lit_rl.R2D2(lit_rl.Recurrence("gru", 4), ensemble=lit_rl.Ensemble(), optimizer=torch.optim.AdamW, **SMALL)
    fit(agent, "tasks:Counter-v0", 44, [RunCheckpoint("saved")], env_kwargs={"length": 3}, frame_stack=2)
    succeed("fit", "--init_from=saved/last.ckpt", NO_UPDATE, *TINY_RUN[-4:], "--run_dir=run")
    assert_same_weights(agent, "run")
    assert metrics("run")[-1]["eval/return_mean"] == 3


def test_where_spaces_differ_the_layers_that_fit_are_loaded_and_the_others_listed():
    succeed("fit", *CARTPOLE, "--model.hidden_sizes=[16, 16]", "--run_dir=run")
    other = ["fit", "--init_from=run", "--data.env=Acrobot-v1", NO_UPDATE, "--evaluation.episodes=0", "--run_dir=new"]
    assert "--init_partial true" in refuse(*other) and not Path("new").exists()
    assert "first at critic.trunk.3" in refuse("fit", "--init_from=run", "--model.hidden_sizes=[16, 8]")
    listed = "inputs.leaves.0, critic.trunk.0, critic.readout.values.linear"
    with pytest.warns(UserWarning, match=rf"Loaded 7 of 12 layers .* start anew: {listed}, target_"):
        succeed(*other, "--init_partial=true")
    old, new = lit_rl.load("run"), lit_rl.load("new")
    assert_same_weights(old.critic.trunk[1:], new.critic.trunk[1:])
    assert not torch.equal(old.critic.trunk[0].bias, new.critic.trunk[0].bias)
    with pytest.raises(lit_rl.CheckpointError, match="partial=True"):
        fit(old, "Acrobot-v1")
    with pytest.warns(UserWarning, match="Loaded 7 of 12"):
        fit(old.init_from("run", partial=True), "Acrobot-v1", 2)
    assert old.predict(np.zeros(6))[0] in range(3)


def test_evaluate_scores_an_agent_or_a_run_as_the_command_does():
    succeed("fit", *CARTPOLE, "--run_dir=run")
    state, scores = torch.get_rng_state(), lit_rl.evaluate("run", episodes=25, seed=3)
    assert torch.equal(state, torch.get_rng_state()) and scores.success_rate is None
    printed = json.loads(succeed("evaluate", "run", "--episodes=25", "--seed=3", "--json"))
    assert printed == {**scores.metrics(), "episodes_cut": 0, "task": scores.task}
    assert (scores.return_mean, scores.return_std) == pytest.approx((np.mean(scores.returns), np.std(scores.returns)))
    agent = lit_rl.load("run")
    assert lit_rl.evaluate(agent, episodes=4, seed=3).returns == scores.returns[:4] == scores.lengths[:4]
    assert lit_rl.evaluate(agent, gym.make("CartPole-v1"), 25, 3) == scores
    assert lit_rl.evaluate(agent, episodes=2, env_kwargs={"max_episode_steps": 3}).returns == [3, 3]
    with pytest.raises(lit_rl.ConfigError, match="but Acrobot-v1 has"):
        lit_rl.evaluate(agent, "Acrobot-v1")


def test_evaluate_uses_the_environment_of_a_fit_and_reports_successes():
    fit(agent := lit_rl.DQN(**SMALL), tasks.Cue, 44, [RunCheckpoint("run")])
    scores = lit_rl.evaluate(agent, episodes=40)
    assert 0.2 < scores.success_rate == scores.return_mean < 0.8 and scores.length_mean == 4
    with pytest.raises(lit_rl.ConfigError, match="Pass env"):
        lit_rl.evaluate("run/last.ckpt")


def test_the_command_scores_several_runs_and_takes_keyword_arguments():
    for length in (3, 4):
        counter = ["--data.env=tasks:Counter-v0", f"--data.env_kwargs.length={length}", NO_UPDATE]
        succeed("fit", *CARTPOLE, *counter, f"--evaluation.env_kwargs.length={2 * length}", f"--run_dir={length}")
    assert metrics("3")[-1]["eval/return_mean"] == 6
    listed = json.loads(succeed("evaluate", "3", "4", "--json", "--env_kwargs={scale: 2}"))
    assert [(one["run"], one["return_mean"]) for one in listed] == [("3", 6), ("4", 8)]
    assert succeed("evaluate", "3", "4", "--env_kwargs={length: 6}").count(": Return 6.00") == 2
    assert "a mapping" in refuse("evaluate", "3", "--env_kwargs=6") and "nowhere" in refuse("evaluate", "3", "nowhere")


def test_class_paths_that_format_1_stored_still_lead_to_their_classes():
    old = {"class_path": "lit_rl.actions.exploration.EpsilonGreedy", "init_args": {"end": 0.5}}
    model = {"class_path": "lit_rl.agents.presets.DQN", "init_args": {"exploration": old}}
    data = {"env": "classic/tictactoe-v3", "opponent": "lit_rl.envs.opponents:perfect_tictactoe"}
    Path("old.yaml").write_text(yaml.safe_dump({"lit_rl_format": 1, "model": model, "data": data}))
    succeed("fit", "--config=old.yaml", *TINY_RUN, NO_UPDATE, "--run_dir=run")
    assert lit_rl.load("run").exploration.end == 0.5 and metrics("run")[-1]["train/win_rate"] == 0


def test_initial_weights_outlast_a_fit_that_was_refused():
    fit(source := lit_rl.DQN(**SMALL), "CartPole-v1", 44, [RunCheckpoint("run")])
    agent = lit_rl.DQN(**SMALL).init_from("run/last.ckpt")
    with pytest.raises(lit_rl.CheckpointError, match="partial=True"):
        fit(agent, "Acrobot-v1")
    fit(agent, "CartPole-v1", 2)
    assert_same_weights(source, agent)


def test_a_target_network_that_was_not_saved_starts_as_its_online_network():
    def make(**options):
        return lit_rl.DQN(**SMALL, encoder=torch.nn.Linear(4, 8), **options)

    fit(source := make(target_encoder=False), "CartPole-v1", 44, [RunCheckpoint("run")])
    fit(agent := make().init_from("run/last.ckpt", partial=True), "CartPole-v1", 2)
    assert_same_weights(source.encoder, agent.target_encoder)
    assert_same_weights(source.target_critic, agent.target_critic)


def test_layers_that_start_anew_get_the_new_task_s_reward_scale():
    fit(
        lit_rl.DQN(**SMALL),
        functools.partial(tasks.Bandit, spaces.Discrete(2), lambda *_: 1000),
        44,
        [RunCheckpoint("run")],
    )
    for actions, scale in ((2, 4 / 1000), (3, 4)):
        agent = lit_rl.DQN(**SMALL).init_from("run/last.ckpt", partial=True)
        with warnings.catch_warnings(action="ignore"):
            fit(agent, functools.partial(tasks.Bandit, spaces.Discrete(actions), lambda *_: 1), 44)
        assert agent.reward_scale.item() == pytest.approx(scale)


def test_a_fixed_temperature_is_the_given_one_and_a_learned_one_goes_on():
    fit(source := lit_rl.SAC(**SMALL, lr=0.1), "Pendulum-v1", 60, [RunCheckpoint("run")])
    fixed = {"temperature": 0.01, "learn_temperature": False}
    for agent in (lit_rl.load("run/last.ckpt", **fixed), lit_rl.SAC(**SMALL, **fixed).init_from("run/last.ckpt")):
        logged = fit(agent, "Pendulum-v1", 44).trainer.callback_metrics
        assert logged["train/temperature"] == pytest.approx(0.01)
    logged = fit(lit_rl.load("run/last.ckpt"), "Pendulum-v1", 44).trainer.callback_metrics
    learned = (source.temperature.log.exp() / source.reward_scale).item()
    assert logged["train/temperature"] == pytest.approx(learned, rel=0.2) and source.temperature.log != np.log(0.01)
    logged = fit(
        lit_rl.SAC(**SMALL, temperature=9).init_from("run/last.ckpt"), "Pendulum-v1", 44
    ).trainer.callback_metrics
    assert logged["train/temperature"] == pytest.approx(learned, rel=0.2)


def test_a_resumed_run_takes_a_new_fixed_temperature_and_keeps_its_schedule():
    schedule = f"--model.lr_scheduler={json.dumps(decay_over(100))}"
    succeed("fit", "--model=SAC", "--data.env=Pendulum-v1", *TINY_RUN, schedule, "--run_dir=run")
    fixed = ["--model.learn_temperature=false", "--model.temperature=0.01"]
    succeed("fit", "--resume=run", *fixed, "--model.lr=1e-4", "--data.total_steps=280")
    last = metrics("run")[-1]
    assert (last["updates"], last["train/temperature"]) == (60, pytest.approx(0.01))
    assert last["train/lr"] == pytest.approx(1e-4 * (1 - 0.99 * 0.6))


def test_a_relative_margin_outlasts_the_resume_of_a_fine_tuned_run():
    np.savez("data.npz", **one_step(np.zeros((4, 3)), [[-1.5], [1.5], [0], [1]], np.full(4, -50)))
    succeed("fit", "--model=CQN", "--model.imitation={relative_margin: 0.1}", *OFFLINE, "--run_dir=offline")
    online = ["--init_from=offline", "--data.env=Pendulum-v1", "--data.demonstrations.dataset=data.npz", *TINY_RUN[1:]]
    online.append(STEADY)
    succeed("fit", *online, "--data.total_steps=160", "--run_dir=whole")
    succeed("fit", *online, "--data.total_steps=80", "--run_dir=parts")
    succeed("fit", "--resume=parts", "--data.total_steps=160")
    assert_same_weights("whole", "parts")


def test_a_critics_layer_that_is_frozen_during_a_run_stays_frozen():
    agent, before = lit_rl.SAC(**SMALL), []
    freeze = LambdaCallback(
        on_train_start=lambda *_: before.append(copy.deepcopy(agent.critic.trunk.requires_grad_(False)))
    )
    fit(agent, "Pendulum-v1", 52, [freeze])
    assert_same_weights(before[0], agent.critic.trunk)
