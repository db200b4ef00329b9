"""`lit-rl compare`, its statistics, and performance profiles."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import lightning as L
import numpy as np
import pytest
from helpers import CARTPOLE, CHECKOUT, SMALL, cli, make_data, make_trainer, refuse, succeed
from lit_rl.callbacks import Evaluation, RunCheckpoint
from matplotlib.figure import Figure
from written_runs import compared, write_run, write_table

import lit_rl
from lit_rl.analysis import statistics
from lit_rl.analysis.plots.curves import draw_curves
from lit_rl.analysis.plots.profiles import draw_profiles
from lit_rl.analysis.scores import read_scores
from lit_rl.analysis.settings import changes, options_in

# [tasks, seeds]. The values that are expected of them come from rliable 1.2.0.
OURS = np.array(
    [
        [0.12, 0.35, 0.28, 0.50, 0.19, 0.44, 0.31, 0.22],
        [0.85, 0.91, 0.66, 1.20, 0.78, 0.97, 0.40, 0.88],
        [0.40, 0.02, 0.55, 0.47, 0.61, 0.33, 0.58, 0.49],
    ]
)
THEIRS = np.array(
    [[0.30, 0.12, 0.05, 0.41, 0.18, 0.26], [0.70, 0.52, 0.95, 0.61, 0.44, 0.80], [0.10, 0.35, 0.28, 0.47, 0.20, 0.05]]
)


def test_the_statistics_are_rliable_s():
    samples = {"ours": OURS, "theirs": THEIRS}
    write_table(
        (task, label, 10 * x) for label, own in samples.items() for task, xs in zip("abc", own, strict=True) for x in xs
    )
    Path("ranges.yaml").write_text("a: [0, 10]\nb: [0, 10]\nc: [0, 1e1]")
    ours = compared("scores.csv", "--reference=ranges.yaml")["all tasks, normalised", "ours"]
    duel = ours["beats"]["theirs"]
    assert [ours["mean"], ours["median"], ours["iqm"], duel["probability"]] == pytest.approx(
        [0.52125, 0.43125, 0.4816667, 0.7361111]
    )
    assert duel["verdict"] == "better" and ours["seeds"] == 8
    assert statistics.share_above(list(OURS), np.array([0.3, 0.5, 0.9])) == pytest.approx([0.7916667, 0.4166667, 0.125])


def test_runs_are_grouped_and_scored_by_their_last_evaluation():
    Path("runs/deep").mkdir(parents=True)
    for seed, score in enumerate([1, 2, 3, 10, 100, 4, 5, 6]):
        write_run(f"runs/deep/a{seed}", [999, score], seed=seed)
    for seed, score in enumerate([5, 7]):
        write_run(f"runs/b{seed}", [0, score], seed=seed, lr=0.2)
    write_run("runs/short", [999], seed=9)
    with pytest.warns(UserWarning, match="short has only got to 100 of 200"):
        rows = compared("runs")
    first, second = rows["Task-v0", "DQN, lr=0.1"], rows["Task-v0", "DQN, lr=0.2"]
    assert [first[key] for key in ("seeds", "mean", "median", "iqm", "enough_seeds")] == [8, 16.375, 4.5, 4.5, True]
    assert second["interval"] is None and not second["enough_seeds"]
    assert second["beats"] == {
        "DQN, lr=0.1": {"probability": 10.5 / 16, "interval": None, "verdict": "too few seeds to tell"}
    }
    assert "too few seeds" in succeed("compare", "runs/b0", "runs/b1")
    assert list(compared("a=b=runs/b0", "runs/b1")) == [("Task-v0", "DQN"), ("Task-v0", "a=b")]


def test_tasks_are_aggregated_on_their_own_ranges_and_lower_can_be_better():
    rows = [("x", "a", 0), ("x", "a", 5), ("x", "b", 10), ("y", "a", -100), ("y", "b", -300), ("y", "c", -200)]
    assert compared(write_table(rows))["all tasks, normalised", "a"]["mean"] == (0.25 + 1) / 2
    assert "not in the aggregate: c" in cli("compare", "scores.csv", "--json")[2]
    lowest = compared("scores.csv", "--minimize")
    assert list(lowest)[:2] == [("x", "a"), ("x", "b")] and lowest["x", "a"]["beats"]["b"]["probability"] == 1


def test_labels_stay_text_in_every_format():
    label = "=a|b_c & 5% <i>[x]\\\n\x1b"
    write_table([("t", label, -1.5), ("t", "plain", 2)])
    assert ("t", label) in compared("scores.csv")
    markdown = re.sub(" +", " ", succeed("compare", "scores.csv", "--format=markdown"))
    assert r"| =a\|b\_c &amp; 5% &lt;i&gt;\[x\]\\ | 1 |" in markdown
    latex = re.sub(" +", " ", succeed("compare", "scores.csv", "--format=latex"))
    assert (
        r"=a\textbar{}b\_c \& 5\% \textless{}i\textgreater{}{[}x{]}\textbackslash{} & 1 &" in latex and r"95\%" in latex
    )
    assert "\x1b" not in succeed("compare", "scores.csv")
    plain, odd = csv.DictReader(io.StringIO(succeed("compare", "scores.csv", "--format=csv")))
    assert (odd["label"], odd["iqm"], plain["rival"]) == (f"'{label}", "-1.5", f"'{label}")


@pytest.mark.parametrize("form", ["table", "markdown", "latex"])
def test_a_label_that_looks_like_a_number_is_shown_as_it_was_written(form):
    write_table([("1e3", "0.10", 1), ("1e3", "007", 2)])
    rows = [
        re.findall(r"[\w.]+", line)[:4] for line in succeed("compare", "scores.csv", f"--format={form}").split("\n")
    ]
    assert ["1e3", "007", "1", "2.000"] in rows and ["1e3", "0.10", "1", "1.000"] in rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task;label;score\nt;a;1,500", "may have decimals or thousands"),
        ("task;label;score\nt;a;1.500", "may have decimals or thousands"),
        ("task;label;score\nt;a;1,5\nt;a;2.5", "line 2: the score 1,5 has a comma"),
        ("task,label,score,\nt,a,1,5", "line 2 has more or fewer cells"),
        ("task,label,seed,score\nt,a,0,1\nt,a,0,2", "line 3 repeats seed 0"),
        ("task,label,score\nt,DQN,1\nt,dqn,2", "line 3: is dqn the label DQN"),
        ("task,name,score\nt,a,1", "has no header"),
        ("task,label,score\nt,a,1,5", "line 2 has more or fewer cells"),
        ("task,label,score\nt,a,nan", "is no number"),
        ("task,label,score\nt,a,1\n,,2", "line 3 has no task"),
        ("task,label,score\n", "no scores"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(text, message):
    Path("scores.csv").write_text(text)
    assert message in refuse("compare", "scores.csv")


def test_other_mistakes_are_explained():
    write_run("run", [1])
    Path("ranges.yaml").write_text("Other-v0: [0, 1]")
    assert "lack the task Task-v0" in refuse("compare", "run", "--reference=ranges.yaml")
    assert "Did you mean eval/return_mean" in refuse("compare", "run", "--metric=eval/return")
    assert "holds none" in refuse("compare", "nowhere")


def test_only_what_changes_learning_parts_settings_and_only_a_reached_return_excuses_a_short_run():
    write_run("a-offline", [1], dataset="data.npz")
    for seed, scores in enumerate([[0, 480], [490], [9]]):
        config = write_run(f"b{seed}", scores, seed=seed, threads=seed + 1) / "config.yaml"
        config.write_text(config.read_text() + "evaluation: {stop_at_return: 475}\n")
    with pytest.warns(UserWarning, match="b2 has only got to"):
        rows = compared(".")
    assert rows["Task-v0, dataset=data.npz", "DQN"]["scores"] == [1] and rows["Task-v0", "DQN"]["scores"] == [480, 490]
    Path("ranges.yaml").write_text("Task-v0: [0, 1]")
    assert "the higher one, first" in refuse("compare", "b0", "--minimize", "--reference=ranges.yaml")


def test_runs_from_lambdas_are_seeds_of_one_setting_only_if_they_make_the_same_thing():
    for seed, cap in enumerate([5, 5, 6]):
        trainer = make_trainer(Evaluation(episodes=1), logger=lit_rl.MetricsFile(f"run-{seed}"))
        data = make_data(lambda cap=cap: gym.make("CartPole-v1", max_episode_steps=cap), 44, seed=seed)
        trainer.fit(lit_rl.DQN(**SMALL), data)
    first, second, *_ = compared(".").values()
    assert [(row["scores"], row["beats"]) for row in (first, second)] == [([5, 5], {}), ([6], {})]
    assert first["task"].startswith("CartPole-v1, ")


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:The run ha")
def test_real_runs_show_their_failures_and_pool_neither_copies_nor_forks():
    succeed("fit", *CARTPOLE, "--run_dir=runs/0")
    shutil.copytree("runs/0", "runs/backup")
    succeed("fit", "--resume=runs/0", "--run_dir=runs/fork", "--seed_everything=1")
    refuse("fit", *CARTPOLE, "--run_dir=runs/diverged", "--model.lr=1e30")
    with pytest.warns(UserWarning, match="shares its seed or its origin"):
        sound, diverged = compared("runs").values()
    assert [(row["seeds"], row["failed"]) for row in (sound, diverged)] == [(1, 0), (1, 1)]
    assert "DivergenceError" in diverged["causes"][0]


def test_a_run_of_format_1_is_a_seed_beside_one_of_today():
    old = CHECKOUT / "tests/fixtures/runs-of-format-1/sweep/model.n_step=3/seed-0"
    succeed("fit", f"--config={old}/config.yaml", "--seed_everything=1", "--run_dir=new")
    assert [(key, row["seeds"]) for key, row in compared(old, "new").items()] == [(("CartPole-v1", "DQN"), 2)]


def test_it_imports_no_torch():
    code = "import sys; from lit_rl.cli.main import main; sys.exit(main(['compare', 'run']) or 'torch' in sys.modules)"
    write_run("run", [1])
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_runs_from_python_group_by_setting_and_still_fine_tune():
    for name, seed, lr in [("a", 0, 0.1), ("b", 1, 0.1), ("c", 0, 0.2)]:
        L.seed_everything(seed)
        trainer = make_trainer(
            Evaluation(episodes=1), RunCheckpoint(f"{name}/checkpoints"), logger=lit_rl.MetricsFile(name)
        )
        trainer.fit(lit_rl.DQN(**SMALL, lr=lr), make_data("CartPole-v1", 44, seed=None))
    draw_curves(figure := Figure(), list("abc"), "eval/return_mean", "steps")
    assert [line.get_label() for line in figure.axes[0].lines] == [
        "DQN, lr=0.1 (2 seeds, range)",
        "DQN, lr=0.2 (1 seed)",
    ]
    succeed("fit", "--config=b/config.yaml", "--evaluation.episodes=1", "--run_dir=again")
    assert compared("again")["CartPole-v1", "DQN"]["mean"] == compared("b")["CartPole-v1", "DQN"]["mean"]


def test_a_profile_falls_by_a_share_at_each_score():
    write_table([("t", "_$a", score) for score in (0, 10, 10, 20)])
    draw_profiles(figure := Figure(), read_scores(["scores.csv"], ""), "score", None)
    x, y = figure.axes[0].lines[0].get_data()
    assert np.interp([-0.3, 5, 15, 20.3], x, y).tolist() == [1, 0.75, 0.25, 0]
    assert [text.get_text() for text in figure.axes[0].get_legend().texts] == [r" _\$a"]
    succeed("plot", "scores.csv", "--profile", "--out=profile.png")


def test_a_run_without_a_score_yet_is_left_out_of_a_plot_and_stops_no_other_metric():
    write_run("a", [1, 2]), write_run("b", ["", ""], seed=1)
    for run in "ab":
        with Path(run, "config.yaml").open("a") as file:
            file.write("evaluation: {stop_at_return: 5}\n")
    with pytest.warns(UserWarning, match="b has logged no eval/return_mean"):
        draw_curves(figure := Figure(), ["."], "eval/return_mean", "steps")
    assert figure.axes[0].lines[0].get_ydata().tolist() == [1, 2]
    assert json.loads(succeed("compare", ".", "--metric=updates", "--json"))[0]["seeds"] == 2


def test_the_order_of_an_environment_s_arguments_makes_no_other_task():
    for seed, arguments in enumerate(["a: 1, b: 2", "b: 2, a: 1"]):
        config = f"seed_everything: {seed}\ndata: {{env: Task-v0, env_kwargs: {{{arguments}}}}}"
        (write_run(f"run-{seed}", [seed]) / "config.yaml").write_text(config)
    rows = json.loads(succeed("compare", ".", "--json"))
    assert [(row["task"], row["seeds"]) for row in rows] == [("Task-v0, a=1, b=2", 2)]


def test_every_difference_from_a_stored_config_is_a_change_but_for_how_it_was_kept():
    stored = {
        "signature": "a",
        "model": {"init_args": {"lr": 1, "cvar": None}},
        "data": {"wrappers": [{"a": 1, "b": 2}]},
    }
    same = options_in({"model": {"init_args": {"lr": 1, "threads": 2}}, "data": {"wrappers": [{"b": 2, "a": 1}]}})
    assert not list(changes(stored, same))
    for key, before in (("model.lr", "1"), ("model.cvar", None), ("model.other", None)):
        assert list(changes(stored, {**same, key: "2"})) == [(key, before, "2")]
