"""Schedules follow the run's progress, whatever its length."""

import functools

import lightning as L
import pytest
import tasks
from helpers import CARTPOLE, SMALL, assert_close_weights, fit, make_trainer, metrics, refuse, succeed
from one_step_data import one_step
from rollouts import train

import lit_rl


def noting(values, read):
    return L.pytorch.callbacks.LambdaCallback(on_train_batch_end=lambda _, agent, *__: values.append(read(agent)))


def rate_of(agent):
    return agent.optimization.current_lr()


def column(run, name):
    return {row["env_steps"]: row[name] for row in metrics(run) if name in row}


@pytest.mark.parametrize("steps", [160, 480])
def test_the_rate_and_epsilon_stretch_with_the_run(steps):
    length = [f"--data.total_steps={steps}", f"--data.steps_per_epoch={steps // 4}", "--trainer.log_every_n_steps=999"]
    succeed("fit", *CARTPOLE, *length, "--data.warmup_steps=20", "--model.exploration.decay_share=0.5", "--run_dir=run")
    assert list(column("run", "train/lr").values()) == pytest.approx([0.755e-3, 0.51e-3, 0.265e-3, 0.02e-3])
    assert list(column("run", "explore/epsilon").values()) == pytest.approx([0.525, 0.05, 0.05, 0.05])


def test_an_extended_run_goes_on_at_the_rates_of_the_longer_one():
    flags = [*CARTPOLE, "--model.exploration.decay_share=1"]
    succeed("fit", *flags, "--run_dir=long")
    succeed("fit", *flags, "--data.total_steps=80", "--run_dir=extended")
    succeed("fit", "--resume=extended", "--data.total_steps=240")
    for name in ("train/lr", "explore/epsilon"):
        long, extended = ({k: v for k, v in column(run, name).items() if k > 80} for run in ("long", "extended"))
        assert extended == pytest.approx(long) and len(long) > 3
    assert column("extended", "train/lr")[80] == pytest.approx(0.02e-3)


def test_steps_that_are_given_keep_their_meaning():
    succeed("fit", *CARTPOLE, "--model.exploration.decay_steps=480", "--model.lr_scheduler=null", "--run_dir=run")
    assert (metrics("run")[-1]["explore/epsilon"], metrics("run")[-1]["train/lr"]) == pytest.approx((0.525, 1e-3))


def test_a_loaded_agent_explores_as_it_did_when_it_was_saved():
    succeed("fit", *CARTPOLE, "--model.exploration.decay_share=1", "--trainer.max_epochs=1", "--run_dir=run")
    assert lit_rl.load("run").acting.metrics() == {"explore/epsilon": pytest.approx(1 - 0.95 / 3)}


def test_noise_and_importance_weights_follow_the_run_too():
    agent = lit_rl.TD3(**SMALL, exploration=lit_rl.GaussianNoise(1, 0), prioritized=True)
    noise = []
    data = fit(agent, "Pendulum-v1", 80, callbacks=[noting(noise, lambda agent: agent.acting.metrics()["explore/std"])])
    assert noise == pytest.approx([1 - steps / 80 for steps in range(44, 84, 4)])
    assert [data.shard.row_sampler.options.beta_at(steps) for steps in (0, 40, 80)] == pytest.approx([0.4, 0.7, 1])


def test_a_rollout_is_learned_from_at_the_rate_of_its_start():
    rates = []
    agent = lit_rl.PPO(passes=1, lr=1, lr_scheduler=functools.partial(lit_rl.LinearDecay, end_share=0.2))
    train(agent, tasks.Noise, 32, noting(rates, rate_of), num_envs=1, rollout_length=8, batch_size=4)
    assert rates == pytest.approx([1, 1, 0.8, 0.8, 0.6, 0.6, 0.4, 0.4])


def test_offline_the_rate_follows_the_updates():
    rates = []
    data = lit_rl.OfflineDataModule(one_step([[0.0], [1.0]], [0, 1]), 4)
    make_trainer(noting(rates, rate_of)).fit(lit_rl.BC(**SMALL, lr=1), data)
    assert rates == pytest.approx([0.755, 0.51, 0.265, 0.02])


def test_a_rate_that_a_callback_sets_lasts():
    def freeze(trainer, agent):
        trainer.optimizers[0].param_groups[0]["lr"] = 0

    agent = lit_rl.DQN(**SMALL)
    fit(agent, tasks.Noise, callbacks=[L.pytorch.callbacks.LambdaCallback(on_train_start=freeze)])
    assert rate_of(agent) == 0


@pytest.mark.filterwarnings("error:The fast path")
def test_the_entropy_s_weight_moves_on_the_fast_path_as_on_the_default_one(uncompiled):
    agents = []
    for fast in (False, True):
        L.seed_everything(0, verbose=False)
        agents.append(lit_rl.PPO(passes=1, entropy_weight=1, end_entropy_weight=0, value_weight=0, fast=fast))
        stats = []
        note = noting(stats, lambda agent: agent.take_metrics())
        train(agents[-1], tasks.Noise, 32, note, num_envs=1, rollout_length=8, batch_size=8)
        weights = [(row["train/policy_loss"] - row["train/loss"]) / row["train/entropy"] for row in stats]
        assert weights == pytest.approx([1, 0.75, 0.5, 0.25], abs=1e-5)
        assert [row["train/entropy_weight"] for row in stats] == [1, 0.75, 0.5, 0.25]
    assert_close_weights(*agents)


def test_the_curriculum_stretches_with_the_run():
    curriculum = lit_rl.callbacks.AddRateCurriculum(0, hold_share=0.25, ramp_share=0.5)
    rates = []
    note = noting(rates, lambda _: curriculum.take_metrics()["train/add_rate"])
    options = {"num_envs": 1, "rollout_length": 5, "batch_size": 25}
    train(lit_rl.PPO(passes=1), "lit_rl/TrafficJunction-v0", 20, curriculum, note, **options)
    assert rates == pytest.approx([0, 0.15, 0.3, 0.3])


def test_a_length_for_the_default_schedule_is_refused_with_the_reason():
    assert "follows the run's length" in refuse("fit", *CARTPOLE, "--model.lr_scheduler.total_iters=5000")
    assert "end_share must be" in refuse("fit", *CARTPOLE, "--model.lr_scheduler.end_share=0")
