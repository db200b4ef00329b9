import functools
import types

import probes
import pytest
import tasks
import torch
from helpers import SMALL, assert_same_weights, fit, in_turn, make_data, make_trainer
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lit_rl.callbacks import Evaluation, ProgressBar, RunCheckpoint, TargetUpdate
from torch import nn

import lit_rl


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Linear(2, 2, bias=False),
        lambda: nn.Conv2d(1, 1, 1),
        lambda: nn.GRU(1, 1),
        lambda: nn.BatchNorm1d(2),
    ],
)
def test_parameters_blend_in_place_and_buffers_are_copied(make):
    module = nn.ModuleDict({"net": make(), "slow": make()})
    for name, value in (("net", 1), ("slow", 0)):
        for tensor in module[name].state_dict().values():
            tensor.fill_(value)
    parameters, buffers = list(module.slow.parameters()), list(module.slow.buffers())
    callback, trainer = TargetUpdate(0.005, online="net", target="slow"), types.SimpleNamespace(global_step=1)
    callback.on_train_start(trainer, module)
    callback.on_train_batch_end(trainer)
    assert all((p == 0.005).all() for p in parameters) and all((b == 1).all() for b in buffers)


@pytest.mark.parametrize("tau", [0, 1.5, -1, float("nan")])
def test_tau_outside_its_range_is_refused(tau):
    with pytest.raises(lit_rl.ConfigError, match=r"\(0, 1\]"):
        TargetUpdate(tau)


def test_a_callback_for_another_module_leaves_the_agents_targets_moving():
    agent = lit_rl.DQN(**SMALL, target_every_updates=5)
    agent.extra, agent.average = nn.Linear(1, 1), nn.Linear(1, 1)
    fit(agent, tasks.Noise, 60, [TargetUpdate(1, online="extra", target="average")])
    assert_same_weights(agent.extra, agent.average)
    assert_same_weights(agent.critic, agent.target_critic)


def test_hard_copies_keep_their_rhythm_over_a_resume():
    copies = []

    def note(trainer, agent, *_):
        if torch.equal(agent.critic.trunk[0].weight, agent.target_critic.trunk[0].weight):
            copies.append(trainer.global_step)

    for steps, source in ((10, None), (24, "run/last.ckpt")):
        callbacks = (
            TargetUpdate(every_updates=7),
            LambdaCallback(on_train_batch_end=note),
            RunCheckpoint("run"),
        )
        data = make_data(tasks.Noise, 200, num_envs=4)
        make_trainer(*callbacks, max_steps=steps).fit(lit_rl.DQN(**SMALL), data, ckpt_path=source)
    assert copies == [7, 14, 21]


def test_evaluation_does_not_favour_short_episodes():
    agent = lit_rl.DQN(**SMALL)
    fit(agent, in_turn(lambda: tasks.Counter(1), lambda: tasks.Counter(9)), 44, [Evaluation(4, num_envs=2)])
    logged = agent.trainer.callback_metrics
    assert [logged[f"eval/{name}"] for name in ("return_mean", "return_std", "episodes")] == [5, 4, 4]


def test_an_endless_episode_is_cut_and_reported():
    agent = lit_rl.DQN(**SMALL)
    with pytest.warns(UserWarning, match="cap of 30 steps"):
        fit(agent, functools.partial(tasks.Counter, 10**9), 44, [Evaluation(2, max_episode_steps=30)])
    assert agent.trainer.callback_metrics["eval/return_mean"] == 30


def test_evaluation_does_not_change_training():
    agents = []
    for episodes in (0, 3):
        torch.manual_seed(0)
        agents.append(lit_rl.IQN(**SMALL, noisy=True, normalize_obs=True, encoder=probes.NormEncoder))
        fit(agents[-1], "CartPole-v1", callbacks=[Evaluation(episodes)], steps_per_epoch=30)
    assert_same_weights(*agents)


class Scripted(Evaluation):
    def __init__(self, scores, **options):
        super().__init__(**options)
        self.scores = scores

    def _evaluate(self, trainer, *_):
        return {"eval/return_mean": self.scores[trainer.datamodule.env_steps // 50 - 1]}


def steps_in(*paths):
    return [lit_rl.load(path).env_steps for path in paths]


def test_best_has_the_best_weights_and_last_the_last_also_after_a_resume():
    for steps, source in ((150, None), (200, "run/last.ckpt")):
        trainer = make_trainer(Scripted([1, 9, 2, 5]), RunCheckpoint("run"))
        trainer.fit(lit_rl.DQN(**SMALL), make_data(tasks.Noise, steps, steps_per_epoch=50), ckpt_path=source)
        assert steps_in("run/best.ckpt", "run/last.ckpt") == [100, steps]
    assert torch.load("run/best.ckpt")["ReplayDataModule"]["replay_files"] is None


def test_a_run_stops_at_its_target_return():
    data = fit(lit_rl.DQN(**SMALL), tasks.Noise, 200, [Scripted([1, 9, 2, 5], stop_at_return=9)], steps_per_epoch=50)
    assert data.env_steps == 100


def test_stock_callbacks_can_monitor_the_score():
    watch = {"monitor": "eval/return_mean", "mode": "max"}
    saver = ModelCheckpoint("run", **watch)
    callbacks = [EarlyStopping(**watch, patience=2), saver, Scripted([1, 9, 2, 5, 20])]
    data = fit(lit_rl.DQN(**SMALL), tasks.Noise, 250, callbacks, steps_per_epoch=50)
    assert (data.env_steps, steps_in(saver.best_model_path)) == (200, [100])


def test_an_earlier_runs_checkpoint_is_not_overwritten():
    fit(lit_rl.DQN(**SMALL), tasks.Noise, 44, [RunCheckpoint("run")])
    with pytest.raises(lit_rl.ConfigError, match="would be overwritten"):
        fit(lit_rl.DQN(**SMALL), tasks.Noise, 44, [RunCheckpoint("run")])


def test_the_progress_bar_counts_environment_steps(capsys):
    trainer = make_trainer(ProgressBar(1e-9), Evaluation(1), enable_progress_bar=True)
    trainer.fit(lit_rl.DQN(**SMALL), make_data(tasks.Counter, 300))
    shown = capsys.readouterr().err
    assert all(part in shown for part in ("300/300", "steps/s", "<00:00", "return=5", "eval=5"))


def test_the_thread_count_is_put_back():
    seen = []
    fit(
        lit_rl.DQN(**SMALL, threads=2),
        tasks.Noise,
        44,
        [LambdaCallback(on_train_batch_end=lambda *_: seen.append(torch.get_num_threads()))],
    )
    assert (seen, torch.get_num_threads()) == ([2], 1)
