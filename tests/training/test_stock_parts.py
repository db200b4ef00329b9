"""Each of Lightning's own callbacks, plugins and profilers either does its job, or is refused by name at the start."""

import copy
import datetime
from pathlib import Path

import lightning as L
import probes
import pytest
import tasks
import torch
from helpers import AGENTS, SMALL, agent_names, assert_same_weights, make_agent, make_data, make_trainer, metrics
from lightning.pytorch import callbacks as stock
from lightning.pytorch import plugins, profilers
from lightning.pytorch.plugins import environments
from lit_rl.callbacks import Evaluation, RunCheckpoint

import lit_rl

REFUSED = {
    "BackboneFinetuning": stock.BackboneFinetuning,
    "BaseFinetuning": stock.BaseFinetuning,
    "BasePredictionWriter": stock.BasePredictionWriter,
    "BatchSizeFinder": stock.BatchSizeFinder,
    "GradientAccumulationScheduler": lambda: stock.GradientAccumulationScheduler({0: 2}),
    "LearningRateFinder": stock.LearningRateFinder,
    "ModelCheckpoint": lambda: stock.ModelCheckpoint(train_time_interval=datetime.timedelta(seconds=1)),
    "ModelPruning": lambda: stock.ModelPruning("l1_unstructured"),
    "SpikeDetection": stock.SpikeDetection,
    "StochasticWeightAveraging": lambda: stock.StochasticWeightAveraging(0.1),
    "ThroughputMonitor": lambda: stock.ThroughputMonitor(len),
}


def logged(name):
    return lambda callback, said: any(name in column for row in metrics("run") for column in row)


def printed(text):
    return lambda callback, said: text in said


# Each with what shows that it has done its job, in a run of two epochs.
WORKING = {
    "DeviceStatsMonitor": (lambda: stock.DeviceStatsMonitor(cpu_stats=True), logged("cpu_percent")),
    "LearningRateMonitor": (stock.LearningRateMonitor, logged("lr-Adam")),
    "ModelSummary": (stock.ModelSummary, printed("Trainable params")),
    "RichModelSummary": (stock.RichModelSummary, printed("Trainable params")),
    "RichProgressBar": (stock.RichProgressBar, printed("Epoch 1")),
    "TQDMProgressBar": (stock.TQDMProgressBar, printed("Epoch 1")),
}
# Tested below, or in test_run_directory.py.
TESTED_ELSEWHERE = (
    *("EarlyStopping", "EMAWeightAveraging", "LambdaCallback", "ModelCheckpoint", "OnExceptionCheckpoint"),
    *("Timer", "WeightAveraging"),
)
BASES = ("Callback", "Checkpoint", "ProgressBar")

REFUSED_PRECISION = {
    "DoublePrecision": plugins.DoublePrecision,
    "HalfPrecision": lambda: plugins.HalfPrecision("bf16-true"),
    "MixedPrecision": lambda: plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu")),
    # These need a library or a strategy to be made, so only their class is there.
    **{
        name: lambda name=name: object.__new__(getattr(plugins, name))
        for name in ("BitsandbytesPrecision", "DeepSpeedPrecision", "FSDPPrecision", "TransformerEnginePrecision")
    },
    "XLAPrecision": lambda: object.__new__(plugins.XLAPrecision),
}
ENVIRONMENTS = ("KubeflowEnvironment", "LightningEnvironment", "SLURMEnvironment", "TorchElasticEnvironment")
PROFILERS = ("SimpleProfiler", "AdvancedProfiler", "PyTorchProfiler")


def test_every_stock_part_is_known():
    assert set(stock.__all__) == {*REFUSED, *WORKING, *TESTED_ELSEWHERE, *BASES}
    checkpoint_io = {"AsyncCheckpointIO", "CheckpointIO", "TorchCheckpointIO", "XLACheckpointIO"}  # all are wrapped
    assert set(plugins.__all__) == {*REFUSED_PRECISION, "Precision", "LayerSync", "TorchSyncBatchNorm", *checkpoint_io}
    assert set(profilers.__all__) == {*PROFILERS, "Profiler", "PassThroughProfiler", "XLAProfiler"}
    # These only tell the ranks, and cannot be made without their scheduler or library.
    elsewhere = {"ClusterEnvironment", "LSFEnvironment", "MPIEnvironment", "XLAEnvironment"}
    assert {name for name in dir(environments) if name.endswith("Environment")} == {*ENVIRONMENTS, *elsewhere}


@pytest.mark.parametrize("name", REFUSED)
def test_a_callback_that_cannot_work_is_refused_by_name_and_nothing_is_written(name):
    trainer = make_trainer(REFUSED[name](), logger=True, enable_checkpointing=True)
    with pytest.raises(lit_rl.ConfigError, match=name):
        trainer.fit(lit_rl.DQN(**SMALL), make_data(tasks.Noise))
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", REFUSED_PRECISION)
def test_a_precision_that_cannot_work_is_refused_by_name(name):
    trainer = make_trainer()
    trainer.strategy.precision_plugin = REFUSED_PRECISION[name]()
    trainer.strategy.precision_plugin.teardown = lambda: None
    with pytest.raises(lit_rl.ConfigError, match=name):
        trainer.fit(lit_rl.DQN(**SMALL), make_data(tasks.Noise))


def short_run(*callbacks, steps=120, source=None, **options):
    torch.manual_seed(0)
    trainer = make_trainer(*callbacks, Evaluation(1), log_every_n_steps=2, **options)
    agent = lit_rl.DQN(**SMALL, lr_scheduler=None)
    trainer.fit(agent, make_data(tasks.Counter, steps, steps_per_epoch=60), ckpt_path=source)
    return agent


@pytest.mark.quick_cases(0, 1, 4)
@pytest.mark.filterwarnings("ignore:Each batch holds one update")
@pytest.mark.parametrize("name", WORKING)
def test_a_callback_does_its_job_over_a_resume_and_changes_no_weight(name, capsys, caplog):
    make, has_worked = WORKING[name]
    caplog.set_level("INFO", "lightning.pytorch")
    for steps, source in ((60, None), (120, "run/last.ckpt")):
        callback = make()
        options = {"logger": lit_rl.MetricsFile("run"), "enable_progress_bar": "Bar" in name}
        agent = short_run(callback, RunCheckpoint("run"), steps=steps, source=source, **options)
    assert has_worked(callback, "".join(capsys.readouterr()) + caplog.text)
    assert_same_weights(agent, short_run())


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("name", PROFILERS)
def test_a_profiler_sees_the_updates_and_changes_no_weight(name):
    agent = short_run(profiler=getattr(profilers, name)(".", "profile"))
    assert ("aten::" if name == "PyTorchProfiler" else "training_step") in Path("fit-profile.txt").read_text()
    assert_same_weights(agent, short_run())


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_a_cluster_environment_changes_no_weight(name, monkeypatch):
    for variable, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}.items():
        monkeypatch.setenv(variable, value)
    assert_same_weights(short_run(plugins=getattr(environments, name)()), short_run())


class Snapshots(L.Callback):
    def __init__(self):
        self.weights = []

    def on_train_batch_end(self, trainer, agent, *_):
        self.weights.append(copy.deepcopy(dict(agent.named_parameters())))


@pytest.mark.parametrize(
    ("make", "shares"),
    [
        (lambda: stock.EMAWeightAveraging(decay=0.5), [1 / 8, 1 / 8, 1 / 4, 1 / 2]),
        (stock.WeightAveraging, [1 / 4] * 4),
        (lambda: stock.EMAWeightAveraging(update_starting_at_step=99), [0, 0, 0, 1]),
    ],
)
def test_the_average_of_the_weights_is_what_is_kept_and_saved(make, shares):
    seen, plain = Snapshots(), stock.ModelCheckpoint("plain", save_weights_only=True)
    trainer = make_trainer(seen, make(), RunCheckpoint("run/checkpoints"), plain, Evaluation(1))
    trainer.fit(agent := lit_rl.DQN(**SMALL, lr=0.1), make_data("CartPole-v1", 56))
    for name, parameter in agent.named_parameters():
        wanted = sum(share * weights[name] for share, weights in zip(shares, seen.weights, strict=True))
        torch.testing.assert_close(parameter, wanted)
    for saved in ("run", "run/checkpoints/best.ckpt", plain.best_model_path):
        assert_same_weights(agent, saved)


@pytest.mark.parametrize("name", agent_names(["CQNAS"]))
def test_an_averaged_run_trains_as_a_plain_one_scores_its_average_and_resumes_exactly(name):
    def run(folder, *callbacks, source=None):
        seen = Snapshots()
        callbacks = (*callbacks, seen, Evaluation(1, max_episode_steps=5), RunCheckpoint(f"{folder}/checkpoints"))
        trainer = make_trainer(*callbacks)
        trainer.fit(make_agent(name, lr=0.01), make_data(AGENTS[name][0], 80, steps_per_epoch=56), ckpt_path=source)
        return trainer, seen.weights[-1]

    def average():
        return stock.EMAWeightAveraging(decay=0.9)

    whole, trained = run("whole", average())
    score = whole.callback_metrics["eval/return_mean"].item()
    with pytest.raises(SystemExit):
        run("parts", average(), probes.SendSignal(6))
    with pytest.warns(UserWarning, match="callbacks used to create the checkpoint"):
        _, without_average = run("fork", source="parts")
    run("parts", average(), source="parts")
    assert_same_weights("parts", "whole")
    assert metrics("parts") == metrics("whole")
    for weights in (without_average, run("plain")[1]):
        torch.testing.assert_close(weights, trained, rtol=0, atol=0)
    loaded = lit_rl.load("whole")
    torch.testing.assert_close(
        dict(whole.lightning_module.named_buffers()), dict(loaded.named_buffers()), rtol=0, atol=0
    )
    scorer = make_trainer(Evaluation(1, max_episode_steps=5))
    assert scorer.validate(loaded, make_data(AGENTS[name][0]), verbose=False)[0]["eval/return_mean"] == score
    whole.test(datamodule=whole.datamodule, ckpt_path="whole", verbose=False)
    assert_same_weights(whole.lightning_module, loaded)


def test_a_checkpoint_that_would_lack_weights_is_not_written():
    forget = stock.LambdaCallback(on_save_checkpoint=lambda *given: given[2]["state_dict"].popitem())
    with pytest.raises(lit_rl.CheckpointError, match="out of the checkpoint"):
        short_run(forget, RunCheckpoint("run"))
    assert not list(Path().rglob("*.ckpt"))
