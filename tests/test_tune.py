"""`lit-rl tune`."""

import os
import signal
import statistics
from pathlib import Path

import optuna
import pytest
from forking import forked
from helpers import CARTPOLE, metrics, refuse, succeed, wait_for
from optuna.distributions import FloatDistribution, IntDistribution
from optuna.trial import TrialState
from test_sweep import ended

import lit_rl
from lit_rl.cli import fit
from lit_rl.cli.config_files import read_config
from lit_rl.cli.many import study
from lit_rl.cli.many.search_space import as_flags, corners, default_space, read_space, whole_numbers
from lit_rl.results.settings import options_in

RUN = [*CARTPOLE, "--data.env=tasks:Peak-v0", "--data.total_steps=48", "--data.steps_per_epoch=16"]
TUNE = ["tune", *RUN, "--space=space.yaml", "--out=out", "--top=1", "--seeds=1"]


@pytest.fixture(autouse=True)
def space(isolated):
    Path("space.yaml").write_text(
        "data.env_kwargs.height: {low: 0.0, high: 0.99}\nmodel: {hidden_sizes: [[4], [8, 8]]}"
    )


def trials():
    return optuna.load_study(study_name=study.NAME, storage=study._storage(Path("out"))).trials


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
        ("seed_everything: [1, 2]", "cannot change"),
        ("", "nothing to change"),
        ("- model.lr", "must hold options"),
    ],
)
def test_a_mistaken_space_is_refused_before_anything_starts(text, message):
    Path("space.yaml").write_text(text)
    assert message in refuse(*TUNE) and not Path("out").exists()


def test_a_range_has_the_type_of_its_option():
    given = {
        "model.gamma": {"low": 0, "high": 1},
        "model.n_step": {"low": 1.0, "high": 5},
        "model.x": [None, True, [1]],
    }
    given["model.target_tau"] = given["model.gamma"]
    space = read_space(given, whole_numbers(lit_rl.DQN, {"model.gamma": "0.99", "model.n_step": "3"}))
    assert space["model.target_tau"] == space["model.gamma"] and as_flags({"a": 0.99996}) == ["--a=0.99996"]
    assert (space["model.gamma"], space["model.n_step"]) == (FloatDistribution(0, 1), IntDistribution(1, 5))
    assert space["model.x"].choices == ("null", "true", "[1]")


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
    options = options_in(fit.config_of(flags))
    space = read_space(default_space(agent, options, flags), whole_numbers(agent, options))
    assert len(space) >= 4 and "model.gamma" not in space
    for corner in corners(space):
        model = fit.config_of([*flags, *as_flags(corner)])["model"]
        agent(**model["init_args"])
