"""The public interface of an agent: predict, load, and the parts that a user brings."""

import functools

import gymnasium as gym
import lightning as L
import numpy as np
import probes
import pytest
import tasks
import torch
from forking import forked
from gymnasium import spaces
from helpers import SMALL, assert_same_weights, fit, make_data, make_trainer
from lit_rl.callbacks import Evaluation, RunCheckpoint

import lit_rl


def saved(agent, env, **options):
    fit(agent, env, callbacks=[RunCheckpoint("run/checkpoints"), Evaluation(2)], **options)
    return agent


def test_a_stock_trainer_learns_as_it_is():
    agent = lit_rl.QRDQN(**SMALL, gamma=0.5, lr=2e-2, target_tau=0.5, exploration=lit_rl.EpsilonGreedy(1, 1))
    trainer = L.Trainer(max_epochs=-1, accelerator="cpu")
    trainer.fit(agent, make_data(functools.partial(tasks.Counter, scale=0), 600))
    assert agent.q_values(tasks.ZERO) == pytest.approx([2, 2], abs=0.1)
    assert_same_weights(agent, lit_rl.QRDQN.load_from_checkpoint(trainer.checkpoint_callback.best_model_path))


def test_predict_takes_one_observation_or_a_batch_and_suits_stable_baselines():
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    agent = saved(lit_rl.QRDQN(**SMALL), "CartPole-v1")
    batch = np.random.default_rng(0).normal(size=(5, 4))
    actions, state = agent.predict(batch)
    assert state is None and actions.tolist() == agent.q_values(batch).argmax(1).tolist()
    assert [agent.predict(obs)[0] for obs in batch] == actions.tolist()
    assert [array.shape for array in agent.return_distribution(batch)] == [(5, 2, 16)] * 2
    returns, lengths = evaluate_policy(agent, make_vec_env("CartPole-v1", 2), 4, return_episode_rewards=True)
    assert returns == lengths and len(returns) == 4
    with pytest.raises(lit_rl.ConfigError, match=r"expected \(4,\)"):
        agent.predict(np.zeros(3))
    with pytest.raises(lit_rl.ConfigError, match="NaN"):
        agent.predict(np.full(4, np.nan))


def test_forgetting_the_masks_is_refused():
    agent = saved(lit_rl.DQN(**SMALL), tasks.Corridor)
    with pytest.raises(lit_rl.ConfigError, match="action_masks"):
        agent.predict(1)
    with pytest.raises(lit_rl.ConfigError, match="no legal action"):
        agent.predict(1, action_masks=[0, 0, 0])


def print_loaded_values():
    print(lit_rl.load("run").q_values([1003.0]).tolist(), flush=True)


def test_normalisation_is_learned_saved_and_untouched_by_evaluation():
    agent = saved(lit_rl.DQN(**SMALL, normalize_obs=True), functools.partial(tasks.Counter, offset=1000), steps=400)
    statistics = agent.inputs.leaves[0]
    assert (statistics.mean.item(), statistics.variance.item()) == pytest.approx((1002, 2), abs=0.2)
    assert statistics.batches == agent.global_step
    with forked("test_agents:print_loaded_values") as process:
        out, _ = process.communicate()
    assert out.strip() == str(agent.q_values([1003.0]).tolist())


def test_awkward_options_and_spaces_still_load_safely():
    space = spaces.Dict(a=spaces.Box(-np.inf, np.inf, (2,)), b=spaces.Discrete(3, start=2))
    agent = lit_rl.QRDQN(
        hidden_sizes=np.array([8]), lr=np.float64(1e-3), gamma=np.float32(0.5), optimizer=torch.optim.AdamW
    )
    saved(agent, lambda: tasks.Noise(space), steps=np.int64(60))
    assert torch.load("run/checkpoints/last.ckpt", weights_only=True)["lit_rl_format"] == 2
    assert_same_weights(agent, "run")


def test_an_encoder_given_as_a_class_comes_back_by_itself():
    agent = saved(lit_rl.DQN(**SMALL, encoder=functools.partial(probes.NormEncoder, width=5)), tasks.Noise)
    assert agent.encoder[1].num_batches_tracked == agent.global_step  # neither acting nor targets count
    loaded, obs = lit_rl.load("run"), np.ones(3)
    assert loaded.encoder[0].out_features == 5 and np.array_equal(loaded.q_values(obs), agent.q_values(obs))


def test_an_encoder_given_as_an_object_is_asked_for_on_loading():
    agent = saved(lit_rl.DQN(**SMALL, encoder=torch.nn.Linear(3, 4)), tasks.Noise)
    with pytest.raises(lit_rl.ConfigError, match=r"load\(path, encoder="):
        lit_rl.load("run")
    assert_same_weights(agent, lit_rl.load("run", encoder=torch.nn.Linear(3, 4)))


def test_the_optimizer_and_the_schedule_may_be_functions():
    halving = functools.partial(torch.optim.lr_scheduler.LambdaLR, lr_lambda=lambda update: 0.5**update)
    agent = lit_rl.DQN(**SMALL, lr=0.8, optimizer=lambda groups: torch.optim.SGD(groups), lr_scheduler=halving)
    saved(agent, tasks.Noise, steps=52)
    optimizer = agent.trainer.optimizers[0]
    assert (type(optimizer), optimizer.param_groups[0]["lr"]) == (torch.optim.SGD, 0.1)
    assert_same_weights(agent, "run")


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_the_default_optimizer_steps_as_torchs_own(name):
    agents = []
    for options in ({}, {"fused": True}):
        torch.manual_seed(0)
        agents.append(
            lit_rl.FQF(**SMALL, optimizer={"class_path": name, "init_args": {"weight_decay": 0.1, **options}})
        )
        fit(agents[-1], tasks.Noise)
    ours, stock = (agent.trainer.optimizers[0] for agent in agents)
    assert type(stock) is getattr(torch.optim, name) is not type(ours)
    assert [group["lr"] for group in ours.param_groups] == pytest.approx([2e-5, 2e-7])
    assert_same_weights(*agents)


@pytest.mark.parametrize(
    ("agent_options", "trainer_options"), [({"max_grad_norm": 0.01}, {}), ({}, {"gradient_clip_val": 0.01})]
)
def test_gradients_are_clipped(agent_options, trainer_options):
    agent = lit_rl.DQN(**SMALL, **agent_options)
    make_trainer(**trainer_options).fit(agent, make_data(tasks.Noise, 44))
    assert torch.nn.utils.get_total_norm([p.grad for p in agent.critic.parameters()]).item() == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gradient_clip_val": 1, "gradient_clip_algorithm": "value"}, "max_grad_norm"),
        ({"accumulate_grad_batches": 2}, "batch_size"),
        ({"limit_train_batches": 5}, "steps_per_epoch"),
        ({"check_val_every_n_epoch": 2}, "steps_per_epoch"),
        ({"min_steps": 1000}, "total_steps"),
        ({"precision": "64-true"}, "bf16-mixed"),
    ],
)
def test_trainer_options_that_cannot_apply_are_refused(options, message):
    with pytest.raises(lit_rl.ConfigError, match=message):
        make_trainer(**options).fit(lit_rl.DQN(), make_data(tasks.Noise))


@pytest.mark.quick_cases(0, 1)
@pytest.mark.parametrize("name", ["QRDQN", "C51", "FQF", "CQNAS", "SAC"])
def test_bf16_mixed_precision_learns_the_value(name):
    class Steady(tasks.Counter):
        action_space = spaces.Box(-1, 1, (1,)) if name in ("CQNAS", "SAC") else spaces.Discrete(2)

    options = {"temperature": 1e-4, "learn_temperature": False} if name == "SAC" else {}
    agent = getattr(lit_rl, name)(**SMALL, gamma=0.5, lr=2e-2, target_tau=0.5, **options)
    trainer = make_trainer(precision="bf16-mixed")
    trainer.fit(agent, make_data(lambda: Steady(scale=0), 500, steps_per_epoch=400))
    assert trainer.callback_metrics["train/q_mean"] == pytest.approx(2, abs=0.15)


def test_scaled_rates_survive_absolute_schedules_and_can_change_on_resume():
    cycle = {"class_path": "OneCycleLR", "init_args": {"max_lr": 1e-2, "total_steps": 99}}
    for scale, steps, source in ((1.0, 60, None), (0.1, 80, "run/last.ckpt")):
        trainer = make_trainer(RunCheckpoint("run"))
        agent = lit_rl.SAC(**SMALL, lr_scheduler=cycle, actor_lr_scale=scale, temperature_lr_scale=3)
        trainer.fit(agent, make_data(tasks.Noise, steps), ckpt_path=source)
        critic, *others = (group["lr"] for group in trainer.optimizers[0].param_groups)
        assert sorted(others) == pytest.approx([scale * critic, 3 * critic])


def test_a_diverging_loss_stops_the_run_and_spares_the_last_checkpoint():
    env = functools.partial(tasks.Faulty, "huge", after=45)
    with pytest.raises(lit_rl.DivergenceError, match=r"at update \d+"):
        saved(lit_rl.DQN(**SMALL, reward_scale=1), env, steps=400, steps_per_epoch=80)
    survivor = lit_rl.load("run")
    assert survivor.env_steps == 80 and np.isfinite(survivor.q_values([0], [1, 1])).all()


def test_an_environment_object_is_refused_with_the_fix():
    with pytest.raises(lit_rl.ConfigError, match="lambda"):
        lit_rl.ReplayDataModule(gym.make("CartPole-v1"))


def test_no_agent_is_more_than_four_of_our_classes_deep():
    exports = [getattr(lit_rl, name) for name in lit_rl.__all__]
    for cls in exports:
        if isinstance(cls, type) and issubclass(cls, lit_rl.Agent):
            assert sum(base.__module__.startswith("lit_rl.") for base in cls.__mro__) <= 4, cls
