"""`lit-rl tune`."""

import functools
import json
import os
import signal
import statistics
from pathlib import Path

import optuna
import pytest
from forking import forked
from helpers import CARTPOLE, CHECKOUT, metrics, refuse, succeed, wait_for, write_cartpole_data
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState
from sweeping import KILLED, ended, without_training

import lit_rl
from lit_rl.analysis.settings import options_in
from lit_rl.cli import fit
from lit_rl.cli.config_files import read_config, read_value
from lit_rl.errors import ConfigError
from lit_rl.sweeps import study
from lit_rl.sweeps.default_spaces import default_space
from lit_rl.sweeps.failures import Fault
from lit_rl.sweeps.journal import open_journal
from lit_rl.sweeps.search_space import Takes, as_texts, corners, numbers_taken, read_space
from lit_rl.sweeps.settings import as_flags

RUN = [*CARTPOLE, "--data.env=tasks:Peak-v0", "--data.total_steps=48", "--data.steps_per_epoch=16"]
TUNE = ["tune", *RUN, "--space=space.yaml", "--out=out", "--top=1", "--seeds=1"]


@pytest.fixture(autouse=True)
def space(isolated):
    Path("space.yaml").write_text(
        "data.env_kwargs.height: {low: 0.0, high: 0.99}\nmodel: {hidden_sizes: [[4], [8, 8]]}"
    )


def trials():
    return optuna.load_study(study_name=study.NAME, storage=open_journal(Path("out"))).trials


def states():
    return [trial.state.name for trial in trials()]


def space_of(text, flags=RUN):
    takes = functools.partial(numbers_taken, flags, fit.config_of(flags))
    return read_space(read_value(text, "space"), takes)


def test_it_prunes_what_lags_and_writes_the_winner_as_a_config():
    said = ended(*TUNE, "--trials=8", "--jobs=1")
    found = trials()
    for trial in found:
        earlier = [one.value for one in found[: trial.number] if one.state is TrialState.COMPLETE]
        score = -abs(trial.params["data.env_kwargs.height"] - 0.3)
        lags = len(earlier) >= 5 and score < statistics.median(earlier)
        assert trial.state is (TrialState.PRUNED if lags else TrialState.COMPLETE)
        assert trial.value == pytest.approx(score, abs=1e-3)
        assert metrics(f"out/trials/{trial.number}/seed-{1_000_000 + trial.number}")[-1]["env_steps"] == (
            16 if lags else 48
        )
    best = max(found, key=lambda trial: trial.value)
    assert (
        len(found) == 8
        and any(trial.state is TrialState.PRUNED for trial in found)
        and f"is trial-{best.number}." in said
    )
    assert "Verdict" not in said  # the finalists were scored at other heights
    assert read_config(Path(f"out/finals/trial-{best.number}/seed-2000000/config.yaml"))["seed_everything"] == 2_000_000
    succeed("fit", "--config=out/best.yaml", "--run_dir=winner")
    assert metrics("winner")[-1]["eval/return_mean"] == pytest.approx(best.value)
    assert "whose model.gamma is 0.99, not 0.5" in refuse(*TUNE, "--model.gamma=0.5")


@pytest.mark.exhaustive
def test_a_killed_study_is_finished_by_two_processes_that_join_it():
    flags = [*TUNE, "--trials=5", "--jobs=1", "--data.total_steps=800", "--data.steps_per_epoch=80"]
    with forked(*flags) as process:
        wait_for(Path("out/trials/1/seed-1000001/checkpoints/last.ckpt").exists, process)
        os.kill(process.pid, signal.SIGKILL)
        process.wait()
    before = trials()
    assert [trial.state for trial in before] == [TrialState.COMPLETE, TrialState.RUNNING]
    with forked(*flags) as first, forked(*flags) as second:
        said = [process.communicate()[0] for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0) and any("The best is" in text for text in said)
    assert [trial.state for trial in trials()] == [TrialState.COMPLETE] * 5 and trials()[1].params == before[1].params
    assert len({str(trial.params) for trial in trials()}) == 5 and Path("out/best.yaml").exists()


@pytest.mark.exhaustive
def test_a_search_in_which_all_fails_gives_up():
    said = ended(*TUNE, "--data.env=Nothing-v0", "--jobs=1", status=1)
    assert "5 failed" in said and "Unknown environment" in said and "No trial has succeeded" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model.learning_rate: [0.1]", "Did you mean model.lr?"),
        ("model.n_step: [1, many]", "many"),
        ("model.lr: {low: 0, high: 1, log: true}", "In the space, model.lr"),
        ("model.lr: {low: 1, high: 0.1}", "In the space, model.lr"),
        ("model.lr: {low: 0.1, hihg: 1}", "a list of values"),
        ("model.lr: 0.1", "a list of values"),
        ("model.lr: {distribution: normal, mu: 1}", "a list of values"),
        ("model.n_step: {low: 1, high: 3, step: 0.5}", "takes whole numbers"),
        ("data.capacity: {low: 100, high: 200.000}", "no decimal point"),
        ("{metric: {name: loss}, parameters: {model.lr: [1]}}", "Give --metric loss and --minimize"),
        ("seed_everything: [1, 2]", "cannot change"),
        ("", "nothing to change"),
        ("- model.lr", "must hold options"),
    ],
)
def test_a_mistaken_space_is_refused_before_anything_starts(text, message):
    Path("space.yaml").write_text(text)
    assert message in refuse(*TUNE) and not Path("out").exists()


@pytest.mark.quick_cases(0, 1, 2, 3)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("data.env_kwargs.height: {low: 0.0, high: 1.0}", FloatDistribution(0, 1)),
        ("model.optimizer.momentum: {low: 0, high: 1}", FloatDistribution(0, 1)),
        ("model.n_step: {low: 1.0, high: 5}", IntDistribution(1, 5)),
        ("model.max_grad_norm: {low: 1, high: 10}", FloatDistribution(1, 10)),
        ("data.env_kwargs.size: {low: 2, high: 9}", IntDistribution(2, 9)),
        ("model.gamma: {low: 0, high: 1}", FloatDistribution(0, 1)),
        ("evaluation.stop_at_return: {low: 0, high: 1}", FloatDistribution(0, 1)),
        ("{model.lr_scheduler: [StepLR], model.lr_scheduler.gamma: {low: 0.0, high: 1.0}}", FloatDistribution(0, 1)),
        ("model.recurrence.hidden_size: {low: 8.0, high: 16.0}", IntDistribution(8, 16)),
        ("data.capacity: {low: 1e3, high: 1.0e+5, log: true}", IntDistribution(1000, 100_000, log=True)),
        ("model.n_step: {min: 1, max: 5, distribution: uniform}", IntDistribution(1, 5)),
    ],
)
def test_a_range_has_the_type_of_its_option_or_else_of_its_ends(text, expected):
    assert list(space_of(text).values())[-1] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[null, true, [1], '0.1']", CategoricalDistribution(["null", "true", "[1]", "0.1"])),
        ("{low: '1e-4', high: '0.01', log: 'true'}", FloatDistribution(1e-4, 0.01, log=True)),
        ("{low: '0.0', high: '1.0', log: 'false'}", FloatDistribution(0, 1)),
        ("{low: '2', high: '8', step: '2'}", IntDistribution(2, 8, step=2)),
        ("{values: [1, [2, 3]]}", CategoricalDistribution(["1", "[2, 3]"])),
        ("{distribution: categorical, values: [a]}", CategoricalDistribution(["a"])),
        ("{value: [64, 64]}", CategoricalDistribution(["[64, 64]"])),
        ("{min: 1, max: 5}", IntDistribution(1, 5)),
        ("{min: 1.0, max: 5.0}", FloatDistribution(1, 5)),
        ("{distribution: uniform, min: 0, max: 1}", FloatDistribution(0, 1)),
        ("{distribution: int_uniform, min: 0.0, max: 4}", IntDistribution(0, 4)),
        ("{distribution: q_uniform, min: 30, max: 250, q: 8}", IntDistribution(32, 248, step=8)),
        ("{distribution: log_uniform_values, min: 1, max: 100}", FloatDistribution(1, 100, log=True)),
        ("{distribution: log_uniform, min: 0, max: 1}", FloatDistribution(1, 2.718281828459045, log=True)),
        ("{distribution: q_log_uniform_values, min: 1, max: 100}", IntDistribution(1, 100, log=True)),
    ],
)
def test_quoted_numbers_and_the_forms_of_wandb_are_read(text, expected):
    for given in (f"{{a.b: {text}}}", f"{{a: {{b: {text}}}}}", f"{{a: {{parameters: {{b: {text}}}}}}}"):
        assert read_space(read_value(given, "space"), lambda *_: Takes.EITHER) == {"a.b": expected}


def test_an_environment_s_arguments_may_have_the_names_that_wandb_uses():
    given = {"data": {"env_kwargs": {"value": [1, 2], "max": [3]}}}
    assert list(read_space(given, lambda *_: Takes.EITHER)) == ["data.env_kwargs.value", "data.env_kwargs.max"]
    assert as_texts({"a": 0.99996}) == {"a": "0.99996"}


@pytest.mark.exhaustive
def test_the_file_of_a_wandb_sweep_is_a_space(monkeypatch):
    without_training(monkeypatch)
    said = succeed(*TUNE, f"--space={CHECKOUT}/examples/sweep.yaml", "--trials=1")
    assert "model.lr: any number from 1e-05 to 0.01, on a log scale" in said and "model.n_step: 1, 3, 5" in said


@pytest.fixture
def one_range():
    Path("space.yaml").write_text("data.env_kwargs.height: {low: 0.0, high: 1.0}")


def height_of(job):
    return float(job.options.get("data.env_kwargs.height", 0))


def test_a_dangling_lock_and_torn_lines_do_not_end_a_study(one_range, monkeypatch):
    without_training(monkeypatch)
    succeed(*TUNE, "--trials=1")
    journal = Path("out/study.log")
    first = journal.read_bytes().splitlines(keepends=True)[0]
    with journal.open("ab") as file:  # one that a later command wrote after, and one at the end
        file.write(b'{"op_code":5,"wor' + first + b'{"op_co')
    Path("out/study.log.lock").symlink_to("out/study.log")
    succeed(*TUNE, "--trials=2")
    assert states() == ["COMPLETE"] * 2 and not Path("out/study.log.lock").is_symlink()
    assert all("op_code" in json.loads(line) for line in journal.read_bytes().splitlines())


def test_a_line_that_another_process_tears_is_cut_before_the_next_is_written():
    ours = optuna.create_study(study_name=study.NAME, storage=open_journal(Path()))
    with Path("study.log").open("ab") as file:
        file.write(b'{"op_code":5,"wor')
    ours.set_user_attr("a", 1)
    assert optuna.load_study(study_name=study.NAME, storage=open_journal(Path())).user_attrs == {"a": 1}


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("text", ["my notes", "my\nnotes\n"])
def test_a_file_that_is_no_journal_stays_as_it_is(text):
    Path("out").mkdir()
    Path("out/study.log").write_text(text)
    assert "is no study" in refuse(*TUNE) and Path("out/study.log").read_text() == text


def test_a_killed_trial_is_run_again_and_one_that_diverged_is_not(one_range, monkeypatch):
    outcomes = {"0": [KILLED, Fault.DISK_FULL, 1.0], "1": [KILLED] * 3, "2": [1], "trial-0": [KILLED, 1.0]}
    attempts = without_training(monkeypatch, lambda job, at: outcomes.get(job.run_dir.parent.name, [0.0])[at - 1])
    assert "The best is trial-0" in succeed(*TUNE, "--trials=3")
    assert states() == ["COMPLETE", "FAIL", "FAIL"] and list(attempts.values()) == [3, 3, 1, 1, 2]


@pytest.mark.exhaustive
def test_a_full_disk_stops_the_search_and_costs_no_trial(one_range, monkeypatch):
    attempts = without_training(monkeypatch, lambda job, attempt: Fault.DISK_FULL)
    assert "no room" in refuse(*TUNE, "--trials=2")
    (before,) = trials()
    assert list(attempts.values()) == [3]
    without_training(monkeypatch)
    succeed(*TUNE, "--trials=2")
    assert states() == ["COMPLETE"] * 2 and trials()[0].params == before.params


@pytest.mark.exhaustive
def test_real_runs_that_are_killed_or_find_the_disk_full_go_on():
    flags = [*TUNE, "--data.env=sweeping:Unlucky-v0", "--trials=1"]
    Path("full").touch()
    assert "no room" in ended(*flags, status=1) and states() == ["RUNNING"]
    Path("full").rename("kill")
    ended(*flags)
    assert states() == ["COMPLETE"] and not Path("kill").exists()


def test_a_setting_that_diverges_on_one_fresh_seed_cannot_win(one_range, monkeypatch):
    def outcome(job, attempt):
        return 1 if job.run_dir.match("trial-*/seed-2000001") else height_of(job)

    without_training(monkeypatch, outcome)
    said = succeed(*TUNE, "--trials=1", "--seeds=2")
    assert "trial-0 cannot win: it failed on 1 of 2 seeds" in said and "The best is as-given" in said


def test_the_sampler_learns_to_avoid_values_that_diverge():
    space = {"x": FloatDistribution(0, 1)}
    Path("out").mkdir()
    search = study.Study(Path("out"), space, {"seed_everything": 0}, "score", minimize=False)
    while (trial := search.take(40)) is not None:
        search.tell(trial.number, None if trial.params["x"] > 0.5 else -abs(trial.params["x"] - 0.3))
    assert states()[20:].count("FAIL") <= 4


@pytest.mark.parametrize(
    ("key", "distribution", "value"),
    [
        ("model.encoder", CategoricalDistribution(["theirs.Net"]), 0),
        ("data.env_kwargs.height", FloatDistribution(0, 1), "theirs.Net"),
    ],
)
def test_a_journal_gives_a_trial_only_values_of_the_command_s_space(key, distribution, value):
    Path("out").mkdir()
    arguments = (Path("out"), {"data.env_kwargs.height": FloatDistribution(0, 1)}, {"seed_everything": 0}, "score")
    study.Study(*arguments, minimize=False).study.ask()
    open_journal(Path("out")).set_trial_param(0, key, value, distribution)
    with pytest.raises(ConfigError, match=r"theirs\.Net, which is not in the study's space"):
        study.Study(*arguments, minimize=False)


def test_a_study_of_format_1_keeps_its_whole_numbers_and_a_later_one_is_told_of_the_change():
    Path("out").mkdir()
    rest = ({"seed_everything": 0}, "score")
    old = study.Study(Path("out"), {"x": IntDistribution(0, 1)}, *rest, minimize=False).study
    with pytest.raises(ConfigError, match="space for x"):
        study.Study(Path("out"), {"x": FloatDistribution(0, 1)}, *rest, minimize=False)
    identity = old.user_attrs["identity"]
    old.set_user_attr("identity", {"lit_rl_format": 1, "config": identity["config"], "search": identity["search"]})
    trial = study.Study(Path("out"), {"x": FloatDistribution(0, 1)}, *rest, minimize=False).take(1)
    assert trial.distributions == {"x": IntDistribution(0, 1)}
    with pytest.raises(ConfigError, match="space for x"):
        study.Study(Path("out"), {"x": FloatDistribution(0, 2)}, *rest, minimize=False)


@pytest.mark.exhaustive
def test_a_study_does_not_go_on_with_other_data(one_range, monkeypatch):
    without_training(monkeypatch)
    write_cartpole_data()
    succeed(*TUNE, "--data.demonstrations=data.npz", "--trials=1")
    before = Path("out/study.log").read_bytes()
    write_cartpole_data(steps=201)
    assert "data.npz has changed" in refuse(*TUNE, "--data.demonstrations=data.npz", "--trials=2")
    assert Path("out/study.log").read_bytes() == before


@pytest.mark.quick_cases(0, 1)
@pytest.mark.parametrize(
    "name",
    ["DQN", "PPO", "CQN", "Rainbow", "R2D2", "QMIX", "SAC", "TD3", "PQN", "IC3Net", "CQL", "BCQ", "BC", "IQL", "TD3BC"],
)
def test_each_family_s_default_space_holds_options_that_it_takes(name):
    agent = getattr(lit_rl, name)
    flags = [
        f"--model={name}",
        "--model.gamma=0.5",
        "--data.dataset=a.npz" if "Offline" in agent.usual_data else "--data.env=A",
    ]
    config = fit.config_of(flags)
    space = read_space(default_space(agent, options_in(config), flags), functools.partial(numbers_taken, flags, config))
    assert len(space) >= 4 and "model.gamma" not in space
    for corner in corners(space):
        model = fit.config_of([*flags, *as_flags(as_texts(corner))])["model"]
        agent(**model["init_args"])
