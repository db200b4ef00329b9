"""Which runs `lit-rl compare` pools, sets against each other, and counts as failed."""

import csv
import io
import shutil
from pathlib import Path

import pytest
import yaml
from helpers import cli, succeed
from written_runs import compared, write_run, write_table

pytestmark = pytest.mark.filterwarnings("ignore:.*(no score yet|is scored at)")


def write_seeds(name, curves, first_seed=0, **options):
    for seed, scores in enumerate(curves, first_seed):
        write_run(f"{name}/seed-{seed}", scores, seed=seed, **options)


def seeds_by_label(*sources):
    return {label: row["seeds"] for (_, label), row in compared(*sources).items()}


def tasks_of(*sources):
    return {task: row["seeds"] for (task, _), row in compared(*sources).items() if not task.startswith("all tasks")}


@pytest.mark.parametrize("before_failing", [[10], [""], None], ids=["scored", "not scored", "no metrics"])
def test_failures_show_in_every_format_and_count_against_their_setting(before_failing):
    write_seeds("flaky", [[0, 10]] * 5, ending="finished")
    write_seeds("flaky", [before_failing] * 5, first_seed=5, ending="failed", record={"cause": "It diverged."})
    write_seeds("steady", [[0, 7.5]] * 10, lr=0.2, ending="finished")
    steady, flaky = compared(".").values()
    assert [flaky[key] for key in ("seeds", "failed", "mean", "scores")] == [10, 5, 5, [10] * 5]
    assert (steady["failed"], steady["mean"]) == (0, 7.5)
    duel = flaky["beats"]["DQN, lr=0.2"]
    assert (duel["probability"], duel["verdict"]) == (0.5, "no clear difference")
    assert [row["failed"] for row in csv.DictReader(io.StringIO(succeed("compare", ".", "--format=csv")))] == ["0", "5"]
    for form in ("table", "markdown", "latex"):
        text = succeed("compare", ".", f"--format={form}")
        assert "Failed" in text and "5 of 10 seeds of DQN, lr=0.1 on Task-v0 failed" in text and "It diverged." in text


@pytest.mark.parametrize("flags", [[], ["--minimize"]])
def test_a_setting_that_always_fails_is_shown_and_is_worse(flags):
    write_seeds("dead", [None] * 5, ending="failed")
    (alone,) = compared("dead", *flags).values()
    assert (alone["failed"], alone["mean"], alone["interval"]) == (5, None, None)
    write_seeds("steady", [[7.5]] * 5, lr=0.2, ending="finished")
    steady, dead = compared(".", *flags).values()
    assert dead["failed"] == 5 and steady["beats"]["DQN, lr=0.1"]["verdict"] == "better"


def test_a_failure_counts_as_the_worst_value_in_either_direction_and_in_the_aggregate():
    write_table([("x", "a", 2), ("x", "a", "failed"), ("x", "b", 0), ("x", "b", 8), ("y", "a", 1), ("y", "b", 3)])
    assert compared("scores.csv")["x", "a"]["mean"] == (2 + 0) / 2
    assert compared("scores.csv", "--minimize")["x", "a"]["mean"] == (2 + 8) / 2
    overall = compared("scores.csv")["all tasks, normalised", "a"]
    assert (overall["failed"], overall["mean"]) == (1, (1 / 8 + 0) / 2)


@pytest.mark.parametrize("ending", ["running", "stopped", None], ids=["killed", "stopped", "no record"])
def test_unfinished_runs_are_no_failures_but_a_verdict_must_stand_without_them(ending):
    write_seeds("a", [[0, 10]] * 9)
    write_seeds("a", [[0]], first_seed=9, ending=ending)
    write_seeds("b", [[0, 7.5]] * 10, lr=0.2)
    row = compared(".")["Task-v0", "DQN, lr=0.1"]
    assert [row[key] for key in ("seeds", "failed", "unfinished", "mean")] == [9, 0, 1, 10]
    assert row["beats"]["DQN, lr=0.2"]["verdict"] == "better"
    write_seeds("a", [[0]] * 8, first_seed=10, ending=ending)
    assert compared(".")["Task-v0", "DQN, lr=0.1"]["beats"]["DQN, lr=0.2"]["verdict"] == "depends on unfinished runs"
    assert "Unfinished" in succeed("compare", ".")


def test_without_a_record_a_sweep_s_log_and_a_score_that_is_no_number_show_failures():
    write_seeds("a", [[1, 2], [1], [1], [1], [1, "nan"]], config={"data": {"total_steps": 200}})
    Path("a/seed-1.log").write_text("# a, seed-1\nError: The loss is nan.\n")
    Path("a/seed-2.log").write_text("# a, seed-2\nError: The disk is full.\n# a, seed-2\nDevice: cpu.\n")
    Path("a/seed-3.log").write_text("# a, seed-3\nTraceback (most recent call last):\n  File\nKeyError: 3\n")
    Path("a/seed-5").mkdir()
    config = yaml.safe_load(Path("a/seed-0/config.yaml").read_text())
    Path("a/seed-5/config.yaml").write_text(yaml.safe_dump({**config, "seed_everything": 5, "lit_rl_format": 2}))
    (row,) = compared("a").values()
    assert (row["scores"], row["failed"], row["unfinished"]) == ([2], 3, 2)
    assert [cause.partition(": ")[2] for cause in row["causes"]] == [
        "The loss is nan.",
        "KeyError: 3",
        "Its last eval/return_mean is nan.",
    ]


def test_a_later_validation_is_not_the_run_s_score():
    with (write_run("run", [9, 2], ending="finished") / "metrics.csv").open("a") as file:
        file.write("100,,,9\n")
    (row,) = compared("run").values()
    assert (row["scores"], row["budget"]) == ([2], 200)


def test_a_setting_without_an_evaluation_yet_leaves_the_rest():
    write_seeds("a", [[1], [3]])
    write_seeds("b", [[""], None], lr=0.2, ending="running")
    with pytest.warns(UserWarning, match="has logged no eval/return_mean"):
        assert seeds_by_label(".") == {"DQN, lr=0.1": 2}


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({"data": {"opponent": "mcts-100"}}, "opponent=mcts-100"),
        ({"evaluation": {"opponents": ["mcts-100", "random"]}}, "opponent=mcts-100"),
        ({"data": {"wrappers": ["ClipReward"]}}, "wrappers=['ClipReward']"),
        ({"evaluation": {"wrappers": ["ClipReward"]}}, "wrappers=['ClipReward']"),
        ({"evaluation": {"env_kwargs": {"wind": 0}}}, "wind=0"),
        ({"evaluation": {"sampled": True}}, "sampled=True"),
        ({"evaluation": {"max_episode_steps": 5}}, "max_episode_steps=5"),
        ({"data": {"init_args": {"env": "Task-v0", "env_kwargs": {"wind": 0}}}}, "wind=0"),
        ({"data": {"dataset": "expert.npz"}}, "dataset=expert.npz"),
    ],
)
def test_what_decides_the_score_is_part_of_the_task(config, name):
    write_run("usual", [1])
    write_run("other", [2], lr=0.2, config=config)
    rows = [row for (task, _), row in compared("usual", "other").items() if task.startswith("Task-v0")]
    assert [row["beats"] for row in rows] == [{}, {}]
    assert rows[1]["task"] == f"Task-v0, {name}"


def test_what_changes_nothing_splits_no_task_and_no_setting():
    write_run("a", [1], config={"data": {"bootstrap_success": False}, "evaluation": {"max_episode_steps": 30_000}})
    write_run("b", [1], seed=1)
    write_run("c", [1], config={"data": {"env_kwargs": {"render_mode": "rgb_array"}, "total_steps": "10k"}})
    assert seeds_by_label("a", "b") == {"DQN": 2}
    assert list(tasks_of(".")) == ["Task-v0"]
    write_run("d", [1], env="my_tasks:pick_cube", config={"data": {"bootstrap_success": False}})
    write_run("e", [1], env="my_tasks:pick_cube", seed=1)
    assert len(seeds_by_label("d", "e")) == 2


def test_a_run_from_python_that_stored_no_trainer_is_a_seed_of_one_that_stored_the_usual():
    write_run("a", [1], config={"from_python": True})
    write_run("b", [1], seed=1, config={"from_python": True, "trainer": {"devices": 1}, "evaluation": {"episodes": 10}})
    assert seeds_by_label(".") == {"DQN": 2}


def test_agents_that_trained_on_other_things_compare_on_one_evaluation():
    shared = {"opponents": ["random"], "wrappers": [], "env_kwargs": {"wind": 0}}
    write_run("a", [1], config={"data": {"opponent": "self", "env_kwargs": {"wind": 0}}})
    write_run("b", [2], config={"data": {"wrappers": ["ClipReward"], "env_kwargs": {"wind": 5}}, "evaluation": shared})
    assert [task for task, _ in compared(".")] == ["Task-v0, wind=0"] * 2
    assert len(tasks_of(".", "--metric=wall_time")) == 2  # which is measured in training


def test_records_tell_tasks_apart_and_a_run_without_one_joins_the_only_task_that_fits():
    write_run("new", [1], seed=0, record={"task": {"opponent": "v1"}})
    write_run("old", [1], seed=1)
    write_run("failed-at-once", None, seed=2, ending="failed")
    assert tasks_of(".") == {"Task-v0": 3}
    write_run("newer", [1], seed=3, record={"task": {"opponent": "v2"}})
    assert tasks_of(".") == {"Task-v0, opponent=v1": 1, "Task-v0, opponent=v2": 1, "Task-v0": 2}


def test_data_is_known_by_its_content():
    for seed, (path, content) in enumerate([("a.npz", "one"), ("moved.npz", "one"), ("a.npz", "two")]):
        record = {"task": {"env": "Task-v0"}, "data": content}
        write_run(f"offline/{seed}", [1], seed=seed, dataset=path, record=record)
        write_run(f"online/{seed}", [1], seed=seed, record=record, config={"data": {"demonstrations": "a.npz"}})
    assert list(tasks_of("offline").values()) == [2, 1]
    assert seeds_by_label("online") == {"DQN, data.fingerprint=one": 2, "DQN, data.fingerprint=two": 1}


def test_budgets_are_shown_and_a_win_on_a_larger_one_says_so():
    for name, steps, score in (("long", 4, 5), ("short", 1, 1), ("quick", 2, 9)):
        curves = [[score + seed / 10] * steps for seed in range(5)]
        write_seeds(name, curves, config={"data": {"total_steps": 100 * steps}})
    sources = [f"{name}={name}" for name in ("long", "short", "quick")]
    rows = compared(*sources)
    assert [(row["budget"], row["budget_unit"]) for row in rows.values()] == [(n, "steps") for n in (200, 400, 100)]
    verdicts = {label: duel["verdict"] for label, duel in rows["Task-v0", "long"]["beats"].items()}
    assert verdicts == {"quick": "worse", "short": "better, on a larger budget"}
    assert "400 steps" in succeed("compare", *sources)
    assert "unequal: from 100 to 400 steps" in cli("compare", *sources, "--format=csv")[2]


def test_a_run_that_reached_its_return_has_the_budget_that_it_was_given():
    config = {"data": {"total_steps": 500}, "evaluation": {"stop_at_return": 9}}
    write_seeds("a", [[9], [1, 10]], config=config, ending="finished")
    (row,) = compared("a").values()
    assert (row["scores"], row["budget"], row["unfinished"]) == ([9, 10], 500, 0)


@pytest.mark.parametrize("ending", ["finished", None], ids=["records", "no records"])
def test_copies_forks_and_runs_with_one_seed_count_once(ending):
    write_seeds("runs", [[1, 1], [2, 2]], ending=ending)
    shutil.copytree("runs/seed-0", "runs/backup")
    write_run("runs/again", [7], seed=1, ending=ending)
    origin = {"forked_from": str(Path("runs/seed-0/checkpoints/best.ckpt").absolute())}
    for seed in range(10, 14):
        write_run(f"runs/fork-{seed}", [5, 5], seed=seed, config=origin, ending=ending)
    with pytest.warns(UserWarning, match="shares its seed or its origin") as caught:
        (row,) = compared("runs").values()
    assert sorted(row["scores"]) == [1, 2] and len(caught) == 6


@pytest.mark.filterwarnings("ignore:.*shares its seed")
def test_forks_of_a_run_that_is_gone_count_once_and_apart_from_whole_runs():
    write_run("whole", [1])
    for seed in (1, 2):
        write_run(f"old-{seed}", [1], seed=seed, config={"forked_from": "/gone/checkpoints/last.ckpt"})
        write_run(f"new-{seed}", [1], seed=seed + 2, record={"origin": "another"})
    assert seeds_by_label(".") == {"DQN, forked=True": 2, "DQN, forked=none": 1}


def test_a_run_that_went_on_at_another_rate_is_a_setting_of_its_own():
    write_seeds("fresh", [[1], [1]], lr=0.2)
    for seed in (2, 3):
        parent = write_run(f"parents/{seed}", [1], seed=seed, lr=0.1)
        checkpoint = str((parent / "checkpoints/last.ckpt").absolute())
        write_run(f"forks/{seed}", [1], seed=seed, lr=0.2, config={"forked_from": checkpoint})
    for seed, before in ((4, "lr: 0.1"), (5, "lr: 0.2\n    threads: 4")):
        config = write_run(f"resumed/{seed}", [1], seed=seed, lr=0.2) / "config.yaml"
        earlier = config.read_text().replace("lr: 0.2", before).replace("data:", "data:\n  total_steps: 50")
        config.with_name("config.1.yaml").write_text(earlier)
    assert seeds_by_label("fresh", "forks", "resumed") == {"DQN, lr=0.2": 3, "DQN, lr=0.1 then 0.2": 3}


@pytest.mark.parametrize(("signed", "seeds"), [({"signature": "any"}, [2]), ({}, [1, 1])])
def test_a_run_that_went_on_after_its_data_moved_is_still_a_seed_if_its_resume_was_checked(signed, seeds):
    run = write_run("a", [1], dataset="moved.npz", config=signed)
    (run / "config.1.yaml").write_text((run / "config.yaml").read_text().replace("moved.npz", "data.npz"))
    write_run("b", [1], seed=1, dataset="moved.npz")
    assert list(seeds_by_label(".").values()) == seeds


def test_code_is_pooled_only_if_its_fingerprint_or_the_user_says_that_it_is_the_same():
    for seed, fingerprint in enumerate("aab"):
        write_run(f"known/{seed}", [1], seed=seed, encoder={"unsaved_object": "<lambda>", "fingerprint": fingerprint})
        write_run(f"unknown/{seed}", [1], seed=seed, encoder={"unsaved_object": "<lambda>"})
    assert list(seeds_by_label("known").values()) == [2, 1]
    with pytest.warns(UserWarning, match="each stands alone"):
        assert list(seeds_by_label("unknown").values()) == [1, 1, 1]
    assert seeds_by_label("mine=unknown") == {"mine": 3}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Task;Label;Score\r\nt;my dqn;1.5\r\nt;my dqn;-1234.25\r\n", "utf-8-sig"),
        ("task\tlabel\tscore\nt\tmy dqn\t1.5\nt\tmy dqn\t-1234.25", "utf-16"),
        ("task,label,score\nt,my\u00a0dqn\u00a0,1.5\nt ,my dqn\u200b,\u22121234.25", "utf-8"),
        ("sep=;\nResults\n\nScore ;Task;Label;\n1,5;t;my dqn;\n;;;\n-1.234,25;t;my dqn;", "utf-8"),
        ('task,label,score\nt,my dqn,1.5\ntask,label,score\nt,my dqn,"-1,234.25"', "utf-8"),
    ],
)
def test_a_table_as_people_and_spreadsheets_save_it_reads_as_the_clean_one(text, encoding):
    Path("scores.txt").write_bytes(text.encode(encoding))
    assert {key: row["scores"] for key, row in compared("scores.txt").items()} == {("t", "my dqn"): [1.5, -1234.25]}
