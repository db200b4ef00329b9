"""What users of Lightning expect of a module: validation, logging, hooks, and a process left as it was."""

import contextlib
import copy
import functools
import sys
import warnings

import lightning as L
import numpy as np
import probes
import pytest
import tasks
import torch
from helpers import (
    SMALL,
    STEADY_PRIORITIES,
    all_transitions,
    assert_same_weights,
    fit,
    make_data,
    make_trainer,
    metrics,
)
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import Logger
from lightning.pytorch.tuner import Tuner
from lit_rl.callbacks import Evaluation, RunCheckpoint
from torchmetrics import MaxMetric

import lit_rl


class Seeds(tasks.Counter):
    """One step, which pays the episode's seed."""

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return super().reset(seed=seed)

    def step(self, action):
        return self.obs, self.seed, True, False, {}


class Rows(Logger):
    name = version = ""

    def __init__(self):
        super().__init__()
        self.rows = []

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step=None):
        self.rows.append((step, dict(metrics)))


@pytest.mark.parametrize(
    ("agent", "data"),
    [
        (lit_rl.DQN, lit_rl.ReplayDataModule),
        (lit_rl.PPO, lit_rl.RolloutDataModule),
        (lit_rl.CQL, lambda env: lit_rl.OfflineDataModule("never-read.npz", env=env)),
    ],
)
def test_validate_and_test_score_an_agent_that_was_never_fitted(agent, data):
    trainer, given = make_trainer(Evaluation(3)), (agent(), data(functools.partial(tasks.Counter, 7)))
    wanted = {"return_mean": 7, "return_std": 0, "length_mean": 7, "episodes": 3}
    (validated,) = trainer.validate(*given, verbose=False)
    assert validated.items() >= {f"eval/{name}": value for name, value in wanted.items()}.items()
    assert validated["eval/discounted_return"] == pytest.approx(sum(0.99**step for step in range(7)))
    tested = {name.replace("eval/", "test/"): value for name, value in validated.items()}
    assert trainer.test(*given, verbose=False) == [tested]


def test_validation_repeats_the_seeds_of_fit_and_testing_takes_those_of_evaluate():
    trainer, agent, data = make_trainer(Evaluation(1)), lit_rl.DQN(**SMALL), make_data(Seeds, 60, seed=5)
    trainer.fit(agent, data)
    during = trainer.callback_metrics["eval/return_mean"].item()
    validated, tested = trainer.validate(agent, data, verbose=False)[0], trainer.test(agent, data, verbose=False)[0]
    assert validated["eval/return_mean"] == during != tested["test/return_mean"]
    assert tested["test/return_mean"] == lit_rl.evaluate(agent, episodes=1, seed=5).return_mean
    assert np.float32(tested["test/return_mean"]) not in all_transitions(data).reward.numpy()


def test_scoring_before_and_after_a_fit_leaves_the_run_as_it_would_be():
    def run(steps, scores, source=None):
        torch.manual_seed(0)
        agent = lit_rl.Rainbow(**SMALL, lr_scheduler=None)
        data = make_data("CartPole-v1", steps, steps_per_epoch=60, sampler=STEADY_PRIORITIES)
        trainer = make_trainer(Evaluation(2, sampled=True), RunCheckpoint(f"run-{steps}-{scores}"))
        if scores:
            trainer.validate(agent, data, verbose=False)
        trainer.fit(agent, data, ckpt_path=source)
        if scores:
            trainer.test(agent, data, verbose=False)
            trainer.validate(agent, data, verbose=False)
            trainer.save_checkpoint("after.ckpt")
        return agent

    run(120, scores=True)
    assert_same_weights(run(180, scores=False), run(180, scores=True, source="after.ckpt"))


def test_a_checkpoint_is_scored_without_taking_the_data_back():
    trainer, agent = make_trainer(Evaluation(2), RunCheckpoint("run", mode="min")), lit_rl.DQN(**SMALL, lr=0.01)
    trainer.fit(agent, data := make_data("CartPole-v1", 400, steps_per_epoch=100))
    (scores,) = trainer.validate(agent, data, ckpt_path="best", verbose=False)
    assert scores["eval/return_mean"] == trainer.checkpoint_callback.best_score
    assert data.env_steps == len(all_transitions(data)) == 400
    (again,) = make_trainer(Evaluation(2)).validate(
        lit_rl.DQN(**SMALL), make_data("CartPole-v1", seed=None), ckpt_path="run/best.ckpt", verbose=False
    )
    assert again == scores


def test_each_evaluation_fires_the_validation_hooks_and_every_callback_finds_this_epochs_score():
    class Growing(tasks.Counter):
        def reset(self, **options):
            self.length = data.env_steps + 1
            return super().reset(**options)

    seen = []

    def note(hook, trainer, *_):
        seen.append((hook, trainer.validating, int(trainer.callback_metrics["eval/return_mean"])))

    hooks = ("on_validation_batch_end", "on_validation_epoch_end", "on_validation_end", "on_train_epoch_end")
    watch = LambdaCallback(**{hook: functools.partial(note, hook) for hook in hooks})
    data = make_data(tasks.Counter, 90, steps_per_epoch=30)  # the first epoch has no update
    make_trainer(watch, Evaluation(1, env=Growing)).fit(lit_rl.DQN(**SMALL), data)
    assert seen == [(hook, "validation" in hook, score) for score in (31, 61, 91) for hook in hooks]


def test_callbacks_that_act_on_validation_stop_and_save_a_run():
    watch = {"monitor": "eval/return_mean", "mode": "max"}
    saver = ModelCheckpoint("run", **watch, save_on_train_epoch_end=False)
    callbacks = [EarlyStopping(**watch, patience=2, check_on_train_epoch_end=False), saver, Evaluation(1)]
    assert fit(lit_rl.DQN(**SMALL), tasks.Counter, 500, callbacks, steps_per_epoch=50).env_steps == 150
    assert lit_rl.load(saver.best_model_path).env_steps == 50


@pytest.mark.parametrize(
    ("options", "length"),
    [
        ({}, 4),
        ({"env_kwargs": {"length": 2}}, 2),
        ({"wrappers": []}, 9),
        ({"env": "tasks:Counter-v0", "env_kwargs": {}, "wrappers": []}, 5),
    ],
)
def test_evaluation_may_have_an_environment_of_its_own(options, length):
    limit = {"class_path": "TimeLimit", "init_args": {"max_episode_steps": 4}}
    given = {"env_kwargs": {"length": 9}, "wrappers": [limit], "frame_stack": 2}
    logged = fit(
        lit_rl.DQN(**SMALL), "tasks:Counter-v0", 44, [Evaluation(1, **options)], **given
    ).trainer.callback_metrics
    assert (logged["train/length_mean"], logged["eval/length_mean"]) == (4, length)


def test_an_evaluation_environment_that_does_not_fit_is_refused_before_training():
    with pytest.raises(lit_rl.ConfigError, match="but Acrobot-v1 has"):
        fit(agent := lit_rl.DQN(**SMALL), "CartPole-v1", 44, [Evaluation(1, env="Acrobot-v1")])
    assert agent.env_steps == 0


def test_sampled_evaluation_explores_as_training_does_now():
    agent = lit_rl.DQN(**SMALL, lr=0.05, exploration=lit_rl.EpsilonGreedy(1, 0, 100))
    env = functools.partial(tasks.Bandit, tasks.Counter.action_space, lambda action, _: action)
    make_trainer(Evaluation(40, sampled=True), log_every_n_steps=10**6).fit(agent, make_data(env, 160))
    assert agent.trainer.callback_metrics["eval/return_mean"] == 1


class Logging(lit_rl.DQN):
    def loss(self, batch):
        self.log("update", self.global_step + 1, on_epoch=True)
        self.log("last", torch.tensor(self.global_step + 1.0), on_step=False, on_epoch=True, reduce_fx=torch.max)
        return super().loss(batch)

    def on_train_epoch_end(self):
        self.log("at_end", self.env_steps)


class LoggingCallback(L.Callback):
    def on_train_batch_end(self, trainer, *_):
        self.log_dict({"steps": trainer.datamodule.env_steps + 2**24 + 1})
        self.log("count", 1, on_step=False, on_epoch=True, reduce_fx="sum")
        self.log("hidden", 1, logger=False)

    def on_validation_epoch_end(self, trainer, _):
        self.log("twice", 2 * trainer.callback_metrics["eval/return_mean"])


def logging_run(folder, *callbacks, source=None):
    trainer = make_trainer(
        LoggingCallback(),
        Evaluation(1),
        RunCheckpoint(folder),
        *callbacks,
        logger=lit_rl.MetricsFile(folder),
        log_every_n_steps=4,
    )
    trainer.fit(Logging(**SMALL), make_data(tasks.Counter, 120, steps_per_epoch=80), ckpt_path=source)
    names = ("updates", "update_step", "update_epoch", "last", "at_end", "count", "twice", "hidden")
    assert all(row["steps"] == row["env_steps"] + 2**24 + 1 for row in metrics(folder))
    return [[row.get(name) for name in names] for row in metrics(folder)]


def test_what_is_logged_lands_in_our_rows_also_over_a_resume():
    by_step = {update: [update, update, *[None] * 6] for update in (4, 8, 14, 18)}
    epochs = [[10, 10, 5.5, 10, 80, 10, 10, None], [20, 20, 15.5, 20, 120, 10, 10, None]]
    wanted = [by_step[4], by_step[8], epochs[0], by_step[14], by_step[18], epochs[1]]
    assert logging_run("whole") == wanted
    with pytest.raises(SystemExit):
        logging_run("parts", probes.SendSignal(15))
    assert logging_run("parts", source="parts/last.ckpt") == wanted


def test_a_logged_value_can_be_monitored_and_a_metric_is_computed_each_epoch():
    highest = MaxMetric()

    def note(trainer, agent, *_):
        highest.update(-trainer.global_step)
        agent.log("highest", highest)

    stop, logger = EarlyStopping("at_end", mode="min", patience=1), Rows()
    trainer = make_trainer(stop, LambdaCallback(on_train_batch_end=note), logger=logger)
    trainer.fit(Logging(**SMALL), make_data(tasks.Counter, 800, steps_per_epoch=80))
    assert [(step, row["highest"]) for step, row in logger.rows] == [(80, -1), (160, -11)]


def test_what_is_logged_as_an_epoch_is_cut_short_does_not_count_towards_its_end():
    for updates, source in ((5, None), (-1, "run/last.ckpt")):
        trainer = make_trainer(RunCheckpoint("run"), logger=lit_rl.MetricsFile("run"), max_steps=updates)
        trainer.fit(agent := Logging(**SMALL), make_data(tasks.Counter, 80), ckpt_path=source)
        assert trainer.callback_metrics["at_end"] == agent.env_steps
    assert [(row["at_end"], row["update_epoch"]) for row in metrics("run")] == [(80, 5.5)]


def test_a_metric_may_be_kept_from_the_loggers_and_one_rank_may_log_alone(monkeypatch):
    highest = MaxMetric()

    def note(trainer, agent, *_):
        highest.update(trainer.global_step)
        agent.log("highest", highest, logger=False)
        with monkeypatch.context() as patch:
            patch.setattr(trainer.strategy, "world_size", 2)
            patch.setattr(trainer.strategy, "reduce", lambda *_, **__: pytest.fail("It waits for the other rank."))
            agent.log("alone", 3, sync_dist=True, rank_zero_only=True)

    trainer = make_trainer(LambdaCallback(on_train_batch_end=note), logger=(logger := Rows()))
    trainer.fit(lit_rl.DQN(**SMALL), make_data(tasks.Counter, 80))
    ((_, row),) = logger.rows
    assert trainer.callback_metrics["highest"] == 10 and "highest" not in row and row["alone"] == 3


def test_a_checkpoint_saved_with_other_data_than_the_runs_is_not_resumed():
    (trainer := make_trainer()).fit(agent := lit_rl.DQN(**SMALL), make_data(tasks.Counter))
    trainer.test(agent, make_data(tasks.Counter), verbose=False)
    trainer.save_checkpoint("after.ckpt")
    assert_same_weights(agent, "after.ckpt")
    with pytest.raises(lit_rl.CheckpointError, match="Use init_from"):
        make_trainer().fit(lit_rl.DQN(**SMALL), make_data(tasks.Counter, 200), ckpt_path="after.ckpt")


def test_a_logger_gets_one_x_axis_from_us_and_from_stock_callbacks():
    trainer = make_trainer(
        LearningRateMonitor("step"), LoggingCallback(), Evaluation(1), logger=(logger := Rows()), log_every_n_steps=5
    )
    trainer.fit(agent := lit_rl.DQN(**SMALL), data := make_data(tasks.Counter))
    trainer.test(agent, data, verbose=False)
    assert [step for step, row in logger.rows if "lr-Adam" in row] == [60, 80, 100, 120]
    assert all(step == row["env_steps"] for step, row in logger.rows) and logger.rows[-1][1]["test/return_mean"] == 5
    assert "log_metrics" not in vars(logger)


@pytest.mark.parametrize("name", ["DQN", "Rainbow", "CQN", "R2D2", "SAC", "TD3", "PPO", "IC3Net"])
def test_the_hooks_of_every_layer_fire(name):
    agent, called = getattr(lit_rl, name)(), set()
    env = (
        "Pendulum-v1"
        if name in ("CQN", "SAC", "TD3")
        else "lit_rl/PredatorPrey-v0"
        if name == "IC3Net"
        else "CartPole-v1"
    )

    def register(*_):
        for part in agent.modules():
            part.register_forward_hook(lambda module, *_: called.add(module))

    data = lit_rl.RolloutDataModule(env, 1, num_envs=1) if name in ("PPO", "IC3Net") else make_data(env, 48)
    make_trainer(LambdaCallback(on_train_start=register)).fit(agent, data)
    idle = {label for label, part in agent.named_modules() if list(part.parameters(False)) and part not in called}
    assert idle <= {"temperature"}  # it has no `forward`


def test_backward_and_optimizer_hooks_fire_in_order_and_can_change_the_step():
    events = []

    class Frozen(lit_rl.DQN):
        def on_after_backward(self):
            events.append("module")
            for parameter in self.critic.parameters():
                parameter.grad.zero_()

    def register(trainer, agent):
        trainer.optimizers[0].register_step_pre_hook(lambda *_: events.append("pre"))
        trainer.optimizers[0].register_step_post_hook(lambda *_: events.append("post"))
        before.update(copy.deepcopy(agent.critic.state_dict()))

    hooks, before = ("on_before_backward", "on_after_backward", "on_before_optimizer_step"), {}
    notes = {hook: lambda *_, hook=hook: events.append(hook) for hook in hooks}
    fit(agent := Frozen(**SMALL), tasks.Noise, 48, [LambdaCallback(on_train_start=register, **notes)])
    assert events == [*hooks[:2], "module", "pre", hooks[2], "post"] * 2 and agent.global_step == 2
    torch.testing.assert_close(agent.critic.state_dict(), before, rtol=0, atol=0)


def test_calling_an_agent_gives_the_actions_of_predict_and_leaves_it_usable():
    fit(agent := lit_rl.DQN(**SMALL), functools.partial(tasks.Corridor, "observation"), 44)
    obs = {"position": torch.tensor([0, 1]), "action_mask": torch.tensor([[0, 1, 0], [0, 0, 1]])}
    assert agent(obs).tolist() == [1, 2] and agent({name: leaf[0] for name, leaf in obs.items()}).tolist() == 1
    assert copy.deepcopy(agent)(obs).tolist() == [1, 2]
    with pytest.raises(lit_rl.ConfigError, match="use predict"):
        agent({"position": np.zeros(2)})
    with pytest.raises(lit_rl.ConfigError, match=r"expected \(\)"):
        agent({"position": torch.zeros(2, 2)})


def test_the_tuner_and_other_optimizers_are_refused_with_what_to_use():
    class Own(lit_rl.DQN):
        def configure_optimizers(self):
            return torch.optim.SGD(self.critic.parameters())

    class Unstarted(lit_rl.DQN):
        def on_train_start(self):
            pass

    with pytest.raises(lit_rl.ConfigError, match="Pass `optimizer`"):
        fit(Own(), tasks.Noise)
    with pytest.raises(lit_rl.ConfigError, match=r"must call super"):
        fit(Unstarted(), tasks.Noise)
    trainer, agent = make_trainer(), lit_rl.DQN(**SMALL)
    with pytest.raises(lit_rl.ConfigError, match="different values of lr"):
        Tuner(trainer).lr_find(agent, datamodule=make_data(tasks.Noise))
    trainer.fit(agent, make_data(tasks.Noise, 44))
    assert agent.global_step == 1


@pytest.mark.parametrize(("flushes", "fault"), [(False, None), (True, None), (True, "raise")])
def test_the_process_and_the_trainer_are_afterwards_as_they_were(flushes, fault):
    trainer, agent = make_trainer(Evaluation(1), gradient_clip_val=0.5), lit_rl.DQN(**SMALL, threads=2)

    def found():
        options = (trainer.gradient_clip_val, trainer.limit_val_batches, agent.max_grad_norm)
        return list(warnings.filters), torch.get_num_threads(), sys.float_info.min / 2 == 0, options

    torch.set_flush_denormal(flushes)
    try:
        before = found()
        with pytest.raises(lit_rl.EnvError) if fault else contextlib.nullcontext():
            trainer.fit(agent, make_data(functools.partial(tasks.Faulty, fault, after=25), 60))
        assert found() == before
    finally:
        torch.set_flush_denormal(False)
