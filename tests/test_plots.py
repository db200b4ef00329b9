"""What `lit-rl plot` draws."""

from pathlib import Path

import numpy as np
import pytest
import tasks
import yaml
from gymnasium import spaces
from helpers import CARTPOLE, learn, refuse, succeed
from matplotlib.figure import Figure

import lit_rl
from lit_rl.plots.curves import draw_curves
from lit_rl.plots.distributions import draw_distribution


def write_run(name, scores, seed=0, lr=0.1, env="Task-v0", pace=1, dataset=None, **options):
    Path(name).mkdir()
    config = {
        "seed_everything": seed,
        "model": {"class_path": "lit_rl.DQN", "init_args": {"lr": lr, **options}},
        "data": {"env": env, "dataset": dataset},
    }
    Path(name, "config.yaml").write_text(yaml.safe_dump(config))
    rows = [f"{100 * at - 50},0,0,\n{100 * at},{at},{pace * at},{score}\n" for at, score in enumerate(scores, start=1)]
    Path(name, "metrics.csv").write_text("env_steps,updates,wall_time,eval/return_mean\n" + "".join(rows))
    return Path(name)


def test_seeds_are_grouped_with_an_interval_and_other_options_are_told_apart():
    runs = [write_run("a", [0, 10, 20]), write_run("b", [2, 30], seed=1, pace=2), write_run("c", [5, 5], lr=0.2)]
    with pytest.warns(UserWarning, match="b stopped early"):
        draw_curves(figure := Figure(), [*runs, write_run("d", [1], env="Other-v0")], "eval/return_mean", "steps")
    first, second = figure.axes
    assert (first.get_title(), second.get_title()) == ("Task-v0", "Other-v0")
    assert [line.get_label() for line in first.lines] == ["DQN, lr=0.1 (2 seeds, 95% interval)", "DQN, lr=0.2 (1 seed)"]
    assert first.lines[0].get_xydata().tolist() == [[100, 1], [200, 20]]
    assert {*map(tuple, first.collections[0].get_paths()[0].vertices)} == {(100, 0), (100, 2), (200, 10), (200, 30)}
    draw_curves(figure := Figure(), runs[:2], "eval/return_mean", "time")
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[2, 6], [3, 18]]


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


@pytest.mark.filterwarnings("ignore:.*pass action_masks")
def test_the_command():
    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.env=classic/tictactoe-v3")
    for name, flags in (("curves.png", []), ("returns.png", ["--distribution"]), ("loss.png", ["--metric=train/loss"])):
        succeed("plot", "run", f"--out={name}", *flags)
        assert Path(name).read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in refuse("plot", "run")
    assert "Did you mean train/loss" in refuse("plot", "run", "--out=x.png", "--metric=train/los")
    assert "not a run directory" in refuse("plot", "nowhere", "--out=x.png")
    assert "does not fit" in refuse("plot", "run", "--out=x.png", "--obs=[1, 2]") and not Path("x.png").exists()
