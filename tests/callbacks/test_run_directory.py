"""Every run leaves a directory with a true record of its end, from Python as from the command line."""

import concurrent.futures
import functools
import os
import resource
import shutil
import signal
from pathlib import Path

import lightning as L
import probes
import psutil
import pytest
import tasks
import torch
import yaml
from forking import forked
from helpers import (
    CARTPOLE,
    CHECKOUT,
    SMALL,
    assert_same_weights,
    cli,
    make_data,
    make_trainer,
    metrics,
    on_two_ranks,
    refuse,
    succeed,
)
from lightning.pytorch.callbacks import (
    EarlyStopping,
    EMAWeightAveraging,
    LambdaCallback,
    ModelCheckpoint,
    OnExceptionCheckpoint,
)
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lit_rl.callbacks import Evaluation, RunCheckpoint

import lit_rl
from lit_rl.backend.processes import handling
from lit_rl.runs.directory import hold
from lit_rl.runs.record import Ending, read_record

FIRST = Path("lightning_logs/version_0")
LAST = "checkpoints/last.ckpt"
FILES = ("config.yaml", "metrics.csv", "run.json", LAST, "checkpoints/best.ckpt", "checkpoints/replay")
SHORT = [*CARTPOLE, "--data.total_steps=80", "--evaluation.episodes=1"]
FIXTURES = CHECKOUT / "tests/fixtures"


def train(*callbacks, steps=100, source=None, env="CartPole-v1", **options):
    """As the README does, with the stock logger and checkpoints."""
    torch.manual_seed(0)
    if not any(isinstance(callback, Evaluation) for callback in callbacks):
        callbacks = (*callbacks, Evaluation(1))
    stock = {"logger": True, "enable_checkpointing": True, "log_every_n_steps": 4}
    trainer = make_trainer(*callbacks, **(stock | options))
    trainer.fit(lit_rl.DQN(**SMALL, lr_scheduler=None), make_data(env, steps, steps_per_epoch=50), ckpt_path=source)
    return trainer


def ending(run):
    record = read_record(Path(run))
    return record.ending, record.cause


def contents(run):
    files = [path for path in Path(run).rglob("*") if path.is_file()]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@pytest.fixture
def without_tensorboard(monkeypatch):
    connector = "lightning.pytorch.trainer.connectors.logger_connector.logger_connector"
    monkeypatch.setattr(f"{connector}._TENSORBOARD_AVAILABLE", False)


def test_a_stock_trainer_leaves_a_run_that_every_command_takes(capsys):
    agent = lit_rl.QRDQN(**SMALL)
    trainer = L.Trainer(max_epochs=-1, accelerator="cpu")
    trainer.validate(agent, make_data("CartPole-v1"))
    trainer.fit(agent, make_data("CartPole-v1", 60))
    assert f"Run: {FIRST}" in capsys.readouterr().err and Path(trainer.log_dir) == FIRST.absolute()
    assert all((FIRST / name).exists() for name in FILES) and ending(FIRST) == (Ending.FINISHED, None)
    assert {path.name for path in FIRST.rglob("*.ckpt")} == {"last.ckpt", "best.ckpt"}
    assert_same_weights(agent, FIRST)
    assert "QRDQN" in succeed("compare", "lightning_logs")
    assert "1 episode" in succeed("evaluate", FIRST, "--episodes=1")


@pytest.mark.quick_cases(0, 4)
@pytest.mark.filterwarnings("ignore:Starting from v1.9.0")
@pytest.mark.parametrize(
    ("name", "options", "run"),
    [
        ("SIGTERM", dict, FIRST),
        ("SIGINT", lambda: {"default_root_dir": "root"}, "root" / FIRST),
        ("SIGUSR1", lambda: {"logger": False}, FIRST),
        ("SIGTERM", lambda: {"logger": TensorBoardLogger("logs", "mine", version="a")}, "logs/mine/a"),
        ("SIGINT", lambda: {"logger": CSVLogger("logs")}, "logs" / FIRST),
        ("SIGTERM", lambda: {"logger": lit_rl.MetricsFile("mine")}, "mine"),
    ],
)
def test_a_signal_saves_a_run_from_python_which_then_goes_on_in_place(name, options, run):
    with pytest.raises(SystemExit) as stop:
        train(probes.SendSignal(7, name), **options())
    assert stop.value.code == 128 + getattr(signal, name) and ending(run) == (Ending.STOPPED, name)
    before = read_record(Path(run))
    train(source=f"{run}/{LAST}", **options())
    assert ending(run) == (Ending.FINISHED, None) and read_record(Path(run)).id == before.id
    assert [path.parent for path in Path().rglob("run.json")] == [Path(run)]
    assert not list(Path().rglob("version_1"))
    train(logger=lit_rl.MetricsFile("whole"))
    assert_same_weights(run, "whole")
    assert [row | {"step": 0} for row in metrics(run)] == [row | {"step": 0} for row in metrics("whole")]


@pytest.mark.filterwarnings("ignore:Starting from v1.9.0")
def test_without_tensorboard_the_stock_csv_logger_keeps_its_file_and_its_later_rows(without_tensorboard):
    trainer = train(steps=50)
    trainer.test(datamodule=trainer.datamodule, ckpt_path="best", verbose=False)
    trained, tested = metrics(trainer.log_dir)
    assert trained["step"] == trained["env_steps"] == 50 and tested["test/episodes"] == 1
    assert (FIRST / "hparams.yaml").is_file()


@pytest.mark.parametrize("hook", ["on_train_batch_start", "on_train_end"])
def test_the_exit_code_is_true_with_checkpoints_off_and_after_the_last_step(hook):
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit) as stop:
        train(probes.SignalIn(hook), steps=50, logger=False, enable_checkpointing=False)
    assert stop.value.code == 143 and not list(Path().iterdir()) and signal.getsignal(signal.SIGTERM) == before


def test_ctrl_c_as_a_run_starts_has_its_exit_code_and_a_programs_own_handler_still_runs():
    with handling([signal.SIGINT], signal.default_int_handler):
        with pytest.raises(SystemExit) as stop:
            train(probes.SignalIn("setup", "SIGINT"), logger=False)
        assert stop.value.code == 130 and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    was_saved = []
    with handling([signal.SIGTERM], lambda *_: was_saved.append((FIRST / LAST).exists())), pytest.raises(SystemExit):
        train(probes.SendSignal(1), logger=False)
    assert was_saved == [True]


def test_the_command_line_goes_on_with_a_run_from_python_that_its_config_describes():
    train(steps=50, gradient_clip_val=0.01)
    succeed("fit", f"--resume={FIRST}", "--data.total_steps=100")
    whole = train(gradient_clip_val=0.01).log_dir
    assert_same_weights(FIRST, whole)
    assert metrics(FIRST) == metrics(whole)
    assert "Resume it there" in refuse("fit", f"--resume={train(Goal(50)).log_dir}")


def test_a_monitor_that_is_never_logged_ends_the_run_at_once_and_saves_it():
    with pytest.raises(lit_rl.ConfigError, match=r"Did you mean .*eval/return_mean"):
        train(RunCheckpoint("run/checkpoints", monitor="eval/return"), env=tasks.Counter, logger=False)
    assert lit_rl.load("run").env_steps == 50


def test_each_script_in_a_folder_gets_a_directory_of_its_own_also_from_a_thread():
    trainer = make_trainer(logger=True, enable_checkpointing=True)
    assert Path(trainer.log_dir) == FIRST.absolute()
    with hold(FIRST):  # another script has picked the same number
        trainer.fit(lit_rl.DQN(**SMALL), make_data(tasks.Noise, 44))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(train, steps=44, logger=False).result()
    second, third = (read_record(Path(f"lightning_logs/version_{number}")) for number in (1, 2))
    assert trainer.log_dir.endswith("version_1") and second.id != third.id and third.ending == Ending.FINISHED


@pytest.mark.filterwarnings("ignore:.*refilled")
def test_a_requeued_job_from_python_finds_each_of_its_runs(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    monkeypatch.setattr("lit_rl.callbacks.placement._USED_BY_THIS_JOB", used := set())
    finished = train(steps=50).log_dir
    start = f"{finished}/checkpoints/best.ckpt"
    with pytest.raises(SystemExit):
        train(probes.SendSignal(4), source=start)
    before = contents(finished)
    used.clear()
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    with pytest.warns(UserWarning, match="already had 50 steps"):
        train(steps=50)
    resumed = train(probes.SendSignal(4), source=start)  # a run that started over would stop again
    assert len(list(Path("lightning_logs").iterdir())) == 2 and contents(finished) == before
    assert ending(resumed.log_dir) == (Ending.FINISHED, None)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    "options",
    [{"filename": "best", "save_last": "link"}, {"dirpath": "mine", "save_last": True}, {"save_weights_only": True}],
)
def test_a_users_model_checkpoint_keeps_its_files_and_a_signal_still_saves(options):
    saver = ModelCheckpoint(monitor="env_steps", mode="min", **options)
    with pytest.raises(SystemExit):
        train(saver, probes.SendSignal(17), steps=150)
    assert [lit_rl.load(path).env_steps for path in (saver.best_model_path, FIRST)] == [50, 108]


def test_a_run_goes_on_from_a_users_checkpoint_and_keeps_the_later_one():
    saver = ModelCheckpoint("mine", monitor="env_steps", mode="min")
    trainer = train(saver, logger=lit_rl.MetricsFile("run"))
    assert trainer.checkpoint_callbacks == [saver]
    before = read_record(Path("run")).id
    train(steps=80, source=saver.best_model_path, logger=lit_rl.MetricsFile("run"))
    assert [lit_rl.load(f"run/checkpoints/{name}.ckpt").env_steps for name in ("last", "last.1")] == [80, 100]
    assert read_record(Path("run")).id == before


def test_a_resume_keeps_the_id_and_every_fork_keeps_only_the_origin():
    succeed("fit", *SHORT, "--run_dir=run")
    first = read_record(Path("run"))
    succeed("fit", "--resume=run", "--data.total_steps=88")
    succeed("fit", "--resume=run", "--run_dir=fork", "--data.total_steps=96")
    shutil.copytree("fork", "copy")
    with pytest.warns(UserWarning, match="already had"):
        succeed("fit", "--resume=fork", "--run_dir=finished")
    records = [read_record(Path(name)) for name in ("run", "fork", "finished", "copy")]
    assert {record.origin for record in records} == {first.id} and records[0].id == first.id
    assert len({record.id for record in records}) == 3
    assert_same_weights("fork", "finished")


@pytest.mark.exhaustive
def test_forks_of_a_run_of_format_1_share_an_origin():
    shutil.copytree(FIXTURES / "runs-of-format-1/dqn", "old")
    for name in ("first", "second"):
        succeed("fit", "--resume=old", "--trusted", f"--run_dir={name}")
    first, second = (read_record(Path(name)) for name in ("first", "second"))
    assert first.origin == second.origin and first.id != second.id and read_record(Path("old")) is None


def test_the_config_and_the_record_tell_apart_what_differs():
    for decay in (0.5, 0.9):
        train(EMAWeightAveraging(decay=decay), Evaluation(1, sampled=True), steps=44, logger=False)
    first, second = (yaml.safe_load(path.read_text()) for path in sorted(Path().rglob("config.yaml")))
    assert first["python_callbacks"] != second["python_callbacks"] and first["evaluation"]["sampled"]
    assert read_record(FIRST).task == {"env": "CartPole-v1", "sampled": True}


def test_the_record_is_there_before_the_first_step_and_names_a_failure():
    seen = []
    watch = LambdaCallback(on_train_epoch_start=lambda *_: seen.append(ending(FIRST)))
    with pytest.raises(lit_rl.EnvError):
        train(watch, env=functools.partial(tasks.Faulty, "raise", after=3))
    assert seen == [(Ending.RUNNING, None)] and (FIRST / "config.yaml").is_file()
    assert ending(FIRST)[0] == Ending.FAILED and ending(FIRST)[1].startswith("EnvError: ")


class Goal(L.Callback):
    def __init__(self, steps):
        self.steps = steps

    def on_validation_end(self, trainer, agent):
        trainer.should_stop = agent.env_steps >= self.steps


class Pause(L.Callback):
    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop = trainer.global_step == 1


@pytest.mark.quick_cases(0, 2)
@pytest.mark.parametrize(
    ("callbacks", "options", "wanted"),
    [
        ([], {"max_time": {"seconds": 0.001}}, (Ending.STOPPED, "max_time has passed")),
        ([Pause()], {}, (Ending.STOPPED, "a callback set trainer.should_stop")),
        ([], {"max_steps": 1}, (Ending.FINISHED, "it reached max_steps=1")),
        ([], {"max_epochs": 1}, (Ending.FINISHED, "it reached max_epochs=1")),
    ],
)
def test_a_limit_is_recorded_and_a_resume_without_it_goes_on(callbacks, options, wanted):
    def patience():
        return EarlyStopping("eval/return_mean", patience=1, mode="max")  # an epoch that is cut short has no score

    train(*callbacks, patience(), logger=False, **options)
    assert ending(FIRST) == wanted
    assert train(*callbacks, patience(), source=FIRST / LAST, logger=False).datamodule.env_steps == 100


@pytest.mark.quick_cases(0, 1, 4)
@pytest.mark.parametrize(
    ("make_rule", "goal", "raised", "wanted"),
    [
        (lambda goal: Evaluation(1, stop_at_return=goal), 5, 6, Ending.FINISHED),
        (lambda goal: EarlyStopping("eval/return_mean", patience=goal), 1, 9, Ending.FINISHED),
        (lambda goal: EarlyStopping("env_steps", mode="max", stopping_threshold=goal), 9, 999, Ending.FINISHED),
        (lambda goal: EarlyStopping("env_steps", divergence_threshold=goal), 9, 999, Ending.FAILED),
        (Goal, 50, 999, Ending.FINISHED),
    ],
)
def test_a_run_that_met_its_goal_is_finished_until_that_is_raised(make_rule, goal, raised, wanted):
    run = functools.partial(train, steps=150, env="tasks:Counter-v0")
    steps = run(make_rule(goal)).datamodule.env_steps
    before = contents(FIRST)
    assert steps < 150 and ending(FIRST)[0] == wanted and ending(FIRST)[1]
    with pytest.warns(UserWarning, match="The run has ended, as"):
        assert run(make_rule(goal), source=FIRST / LAST).datamodule.env_steps == steps
    with pytest.raises(lit_rl.CheckpointError):
        run(make_rule(raised), source=FIRST / LAST, env="CartPole-v1")
    assert contents(FIRST) == before
    assert run(make_rule(raised), source=FIRST / LAST).datamodule.env_steps == 150
    assert ending(FIRST) == (Ending.FINISHED, None) and len(list(FIRST.glob("*tfevents*"))) == 2


def test_neither_a_finished_nor_a_refused_command_touches_a_run():
    succeed("fit", *CARTPOLE, "--run_dir=run", "--evaluation.stop_at_return=1")
    before = contents("run")
    with pytest.warns(UserWarning, match="Raise or drop stop_at_return"):
        assert "80 of 240 steps" in succeed("fit", "--resume=run", "--model.lr=0.5")
    short = "--model.lr_scheduler={class_path: OneCycleLR, init_args: {max_lr: 0.1, total_steps: 0}}"
    refuse("fit", "--resume=run", "--evaluation.stop_at_return=null", short)
    assert contents("run") == before


class Fails(lit_rl.DQN):
    def loss(self, batch):
        if self.global_step == 6:
            raise ValueError("the real error")
        return super().loss(batch)


@pytest.mark.quick_cases(0)
@pytest.mark.filterwarnings("ignore:.*was called without a model", "ignore:.*no last checkpoint")
@pytest.mark.parametrize("make", [functools.partial(ModelCheckpoint, save_on_exception=True), OnExceptionCheckpoint])
def test_a_run_is_saved_on_an_exception_which_is_then_shown(make):
    with pytest.raises(ValueError, match="the real error"):
        make_trainer(make("saved")).fit(agent := Fails(**SMALL), make_data("CartPole-v1"))
    (path,) = Path("saved").glob("*.ckpt")
    assert_same_weights(agent, path)
    assert ending(FIRST) == (Ending.FAILED, "ValueError: the real error")
    before = path.read_bytes()
    with pytest.raises(lit_rl.CheckpointError, match="networks differ"):
        make_trainer(make("saved")).fit(lit_rl.DQN(), make_data("CartPole-v1"), ckpt_path=path)
    assert path.read_bytes() == before
    make_trainer().fit(resumed := lit_rl.DQN(**SMALL), make_data("CartPole-v1"), ckpt_path=path)
    assert resumed.env_steps == 120


def test_a_save_that_fails_after_an_error_does_not_hide_it():
    def diverge(trainer, agent, *_):
        next(agent.parameters()).data.fill_(torch.nan)
        raise ValueError("the real error")

    callbacks = (ModelCheckpoint("saved", save_on_exception=True), LambdaCallback(on_train_batch_end=diverge))
    with pytest.raises(ValueError, match="the real error"), pytest.warns(UserWarning, match="could not be saved"):
        train(*callbacks, logger=False)
    assert not list(Path().rglob("*.ckpt")) and not list(Path().rglob(".lock"))


@pytest.mark.parametrize(
    "start",
    [
        lambda url: train(default_root_dir=url),
        lambda url: train(default_root_dir=Path(url), logger=False),
        lambda url: train(ModelCheckpoint(url), logger=False),
        lambda url: train(ModelCheckpoint(save_top_k=-1), logger=CSVLogger(url)),
        RunCheckpoint,
        lit_rl.MetricsFile,
    ],
)
def test_a_url_is_refused_as_the_place_of_a_run(start):
    with pytest.raises(lit_rl.ConfigError, match="local or mounted folder"):
        start("memory://bucket/run")
    assert not [path for path in Path().rglob("*") if path.is_file() or "memory" in str(path)]


def test_a_url_is_refused_as_the_run_dir_of_a_config():
    Path("config.yaml").write_text("run_dir: memory://bucket/run")
    assert "memory:" in refuse("fit", *CARTPOLE, "--config=config.yaml")
    assert [path.name for path in Path().iterdir()] == ["config.yaml"]


def fit_within_a_limit():
    room = psutil.Process().memory_info().vms + 2**30
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
    for option in os.environ["OVERSIZED"].split():
        print(*cli("fit", *CARTPOLE, option))


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux holds a process to this limit")
def test_an_oversized_option_under_a_memory_limit_is_a_clear_error():
    options = "--model.hidden_sizes=[40000,40000] --model.quantiles=20000"
    with forked("test_run_directory:fit_within_a_limit", OVERSIZED=options) as process:
        out, err = process.communicate()
    assert process.returncode == 0, err
    assert "Error: There is not enough memory for the networks: a further 5.96 GiB" in out
    assert out.count("Error: There is not enough memory") == 2


def stop_and_resume_on_this_rank():
    options = {"strategy": "ddp", "devices": 2, "steps": 200}
    with pytest.raises(SystemExit):
        train(probes.SendSignal(7, rank=1), **options)
    torch.distributed.barrier()
    train(source=FIRST / LAST, **options)
    with pytest.raises(lit_rl.ConfigError, match="ModelCheckpoint cannot save on an exception under DDP"):
        train(ModelCheckpoint(save_on_exception=True), **options)
    with pytest.raises(lit_rl.ConfigError, match="TorchSyncBatchNorm"):
        train(sync_batchnorm=True, **options)


def test_two_ranks_from_python_share_one_directory():
    assert on_two_ranks("test_run_directory:stop_and_resume_on_this_rank").count("Stopped by SIGTERM") == 1
    assert list(Path("lightning_logs").iterdir()) == [FIRST] and ending(FIRST) == (Ending.FINISHED, None)
    steps = [row["env_steps"] for row in metrics(FIRST)]
    assert steps == sorted(set(steps)) and steps[0] < 70 and steps[-1] == 200


def test_last_means_the_newest_run_of_the_trainers_folder_and_starts_anew_without_one():
    with pytest.warns(UserWarning, match="no last checkpoint"):
        train(steps=50, source="last")
    whole = train()
    os.utime(f"lightning_logs/version_1/{LAST}", (0, 0))
    resumed = train(source="last")
    assert Path(resumed.ckpt_path) == (FIRST / LAST).absolute() and not Path("lightning_logs/version_2").exists()
    assert_same_weights(whole.lightning_module, resumed.lightning_module)


def test_last_means_the_checkpoint_of_a_given_folder_also_for_a_test():
    train(RunCheckpoint("mine"), steps=50)
    trainer = train(RunCheckpoint("mine"), source="last")
    assert Path(trainer.ckpt_path) == Path("mine/last.ckpt")
    trainer.test(datamodule=trainer.datamodule, ckpt_path="last", verbose=False)
    assert Path(trainer.ckpt_path) == Path("mine/last.ckpt")
