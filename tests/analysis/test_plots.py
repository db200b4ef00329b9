"""What `lit-rl plot` draws."""

from pathlib import Path

import numpy as np
import pytest
import tasks
from gymnasium import spaces
from helpers import CARTPOLE, learn, refuse, succeed
from matplotlib.figure import Figure
from written_runs import write_run, write_table

import lit_rl
from lit_rl.analysis import statistics
from lit_rl.analysis.plots.curves import draw_curves
from lit_rl.analysis.plots.distributions import draw_distribution
from lit_rl.analysis.plots.profiles import draw_profiles
from lit_rl.analysis.scores import read_scores


def drawn(runs, metric="eval/return_mean", axis="steps"):
    draw_curves(figure := Figure(), runs, metric, axis)
    return figure.axes


def band_of(axes):
    return {tuple(corner) for path in axes.collections[0].get_paths() for corner in path.vertices}


def test_seeds_are_grouped_with_their_range_and_other_options_are_told_apart():
    runs = [write_run("a", [0, 10, 20]), write_run("b", [2, 30], seed=1, pace=2), write_run("c", [5, 5], lr=0.2)]
    first, second = drawn([*runs, write_run("d", [1], env="Other-v0")])
    assert (first.get_title(), second.get_title()) == ("Task-v0", "Other-v0")
    labels = ["DQN, lr=0.1 (2 seeds, 1 unfinished, range)", "DQN, lr=0.2 (1 seed)"]
    assert [line.get_label() for line in first.lines] == labels
    assert first.lines[0].get_xydata().tolist() == [[100, 1], [200, 20], [300, 20]]
    assert band_of(first) == {(100, 0), (100, 2), (200, 10), (200, 30), (300, 20)}
    assert drawn(runs[:2], axis="time")[0].lines[0].get_xydata().tolist() == [[2, 6], [3, 18], [4, 30]]


def test_a_line_goes_on_past_a_seed_that_failed_and_one_that_was_done_early():
    write_run("whole", [1, 7, 13], seed=0, ending="finished")
    write_run("early", [4, 10], seed=1, ending="finished")
    write_run("failed", [4], seed=2, ending="failed")
    (line,) = drawn(["."])[0].lines
    assert line.get_label() == "DQN (3 seeds, 1 failed, range)"
    assert line.get_xydata().tolist() == [[100, 3], [200, (7 + 10 + 1) / 3], [300, (13 + 10 + 1) / 3]]
    # Of another metric it is not known which end is the bad one.
    assert drawn(["."], "wall_time")[0].lines[0].get_ydata()[[1, 3]].tolist() == [1, 2]


def test_a_band_is_the_interval_of_the_mean_for_as_long_as_ten_seeds_have_a_value():
    for seed in range(10):
        write_run(f"run-{seed}", [seed, seed, seed] if seed else [0, 0], seed=seed)
    (axes,) = drawn(["."])
    low, high = statistics.estimate(statistics.mean, [np.arange(10)]).interval
    assert axes.lines[0].get_label() == "DQN (10 seeds, 1 unfinished, 95% interval)"
    assert axes.lines[0].get_ydata().tolist() == [4.5, 4.5, 5]
    assert band_of(axes) == {(100, low), (100, high), (200, low), (200, high)}


def test_stray_files_and_settings_without_a_score_stop_nothing():
    write_run("run", [1, 2])
    write_run("young", [""], lr=0.2, ending="running")
    write_run("dead", None, lr=0.3, ending="failed")
    Path("notes.txt").write_text("to do")
    Path("empty").mkdir()
    Path("version_0").mkdir()
    Path("version_0/config.yaml").write_text("- of another program")
    Path("version_0/metrics.csv").write_text("epoch,loss\n0,1\n")
    everything = sorted(Path().iterdir())
    with pytest.warns(UserWarning) as caught:
        lines = {line.get_label(): line.get_ydata().tolist() for line in drawn(everything)[0].lines}
        succeed("plot", *everything)
        succeed("plot", *everything, "curves.png", "--profile", "--out=profile.png")
    assert lines == {
        "DQN, lr=0.1 (1 seed)": [1, 2],
        "DQN, lr=0.2 (1 seed, 1 unfinished)": [],
        "DQN, lr=0.3 (1 seed, 1 failed)": [],
    }
    assert str(caught[0].message) == "There is no run in empty, notes.txt, version_0."
    assert "not a run directory" in refuse("plot", "notes.txt", "empty", "--out=x.png")
    assert "not a run directory" in refuse("plot", "run", "misspelled", "--out=x.png")


def test_a_failed_run_lies_above_no_threshold_of_a_profile():
    write_table([("t", "a", score) for score in (10, 20, "failed", "failed")])
    draw_profiles(figure := Figure(), read_scores(["scores.csv"], ""), "score", None)
    (line,) = figure.axes[0].lines
    assert line.get_label() == "a (2 failed)"
    assert np.interp([9.9, 15], *line.get_data()).tolist() == [0.5, 0.25]
    assert max(y for _, y in band_of(figure.axes[0])) == pytest.approx(0.932414)  # Clopper and Pearson, for 2 of 4


def test_every_line_has_its_own_label_and_offline_runs_their_own_panel():
    shared = {"a": 1, "b": 1, "c": 1}
    runs = [write_run("a", [1]), write_run("b", [1], **shared), write_run("c", [1], **shared, optimizer="SGD")]
    draw_curves(figure := Figure(), [*runs, write_run("d", [7, 8], dataset="data.npz")], "eval/return_mean", "steps")
    online, offline = figure.axes
    labels = ["DQN, a=none", "DQN, a=1, optimizer=none", "DQN, a=1, optimizer=SGD"]
    assert [line.get_label() for line in online.lines] == [f"{label} (1 seed)" for label in labels]
    assert (offline.get_xlabel(), offline.lines[0].get_xydata().tolist()) == ("updates", [[1, 7], [2, 8]])


def test_a_distribution_shows_the_learned_spread_of_each_action():
    coin = lambda: tasks.Bandit(spaces.Discrete(2), lambda action, rng: 4 * rng.integers(2) if action else 1)  # noqa: E731
    draw_distribution(figure := Figure(), learn(lit_rl.C51, coin, atoms=5, v_min=0, v_max=4), tasks.ZERO, None)
    curves = {line.get_label()[:8]: line.get_ydata()[1:] for line in figure.axes[0].lines}
    np.testing.assert_allclose([curves["action 0"], curves["action 1"]], [[0, 1, 1, 1, 1], [0.5] * 4 + [1]], atol=0.1)


def test_the_command():
    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.env=classic/tictactoe-v3")
    for name, flags in (("curves.png", []), ("returns.png", ["--distribution"]), ("loss.png", ["--metric=train/loss"])):
        succeed("plot", "run", f"--out={name}", *flags)
        assert Path(name).read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in refuse("plot", "run")
    assert "Did you mean train/loss" in refuse("plot", "run", "--out=x.png", "--metric=train/los")
    assert "not a run directory" in refuse("plot", "nowhere", "--out=x.png")
    assert "does not fit" in refuse("plot", "run", "--out=x.png", "--obs=[1, 2]") and not Path("x.png").exists()
