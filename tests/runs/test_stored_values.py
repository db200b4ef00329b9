"""Whatever trains can be loaded again with its types, and damage is found before use."""

import collections
import csv
import enum
import functools
import os
import re
import types
from pathlib import Path

import gymnasium as gym
import lightning as L
import numpy as np
import probes
import pytest
import tasks
import torch
import yaml
from gymnasium import spaces
from helpers import (
    CARTPOLE,
    CHECKOUT,
    SMALL,
    STEADY,
    TINY_RUN,
    assert_same_weights,
    cli,
    make_data,
    make_trainer,
    metrics,
    refuse,
    succeed,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from lit_rl.callbacks import RunCheckpoint

import lit_rl
from lit_rl.metrics.summaries import RunningSummaries
from lit_rl.runs.files import from_storable, read_file, to_storable, write_file
from lit_rl.runs.metrics_rows import read_rows
from lit_rl.runs.options.annotations import as_declared
from lit_rl.runs.options.typed_values import UNSAVED, from_typed, to_typed


class Part(enum.StrEnum):
    ARM = "arm"
    LEG = "leg"


class Level(enum.Enum):
    HARD = object()


KEYS = st.sampled_from(
    [["a", "b c"], [np.str_("a"), np.str_("é")], [np.int64(3), np.int64(1)], list(Part), [(0, 1), (0, 2)]]
)
DISCRETE = [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], np.int32), spaces.MultiBinary(2)]
BOXES = [spaces.Box(0, 9, shape, dtype) for shape, dtype in [((), "float32"), ((2,), "float64"), ((2, 2), "uint16")]]


def nested(leaves):
    def containers(children):
        pairs = st.tuples(children, children)
        return pairs.map(spaces.Tuple) | st.builds(
            lambda keys, two: spaces.Dict(list(zip(keys, two, strict=True))), KEYS, pairs
        )

    return st.recursive(st.sampled_from(leaves), containers, max_leaves=3)


UNUSUAL = [
    np.float32(0.5),
    np.str_("x"),
    np.zeros((0, 2)),
    np.int8([[1], [2]]),
    np.float32,
    np.dtype("uint8"),
    Part.ARM,
]
UNUSUAL += [Level.HARD, Path("a/b"), range(3), {1}, torch.ones(2), torch.nn.ReLU, {(1, 2): 3}, {"class_path": "os.X"}]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(max_size=3)
    | st.sampled_from(UNUSUAL),
    lambda children: (
        st.lists(children, max_size=2) | st.tuples(children) | st.dictionaries(st.sampled_from("ab"), children)
    ),
    max_leaves=4,
)


def train_and_save(agent, env="tasks:Sampled-v0", callbacks=(), **options):
    trainer = make_trainer(*callbacks)
    trainer.fit(agent, make_data(env, 10, warmup_steps=8, batch_size=2, updates_per_step=0.5, **options))
    trainer.save_checkpoint("agent.ckpt")
    return "agent.ckpt"


@settings(max_examples=20)
@given(nested(DISCRETE + BOXES), nested(DISCRETE) | nested(BOXES), VALUES, VALUES)
def test_whatever_trains_loads_with_its_spaces_and_arguments(observations, actions, first, second):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tasks.Sampled, "observation_space", observations)
        patch.setattr(tasks.Sampled, "action_space", actions)
        agent, wrapper = lit_rl.SAC(**SMALL), functools.partial(tasks.Keeps, given=second)
        path = train_and_save(agent, env_kwargs={"given": first}, wrappers=[wrapper])
        tasks.Sampled.arguments = tasks.Keeps.arguments = None
        assert lit_rl.evaluate(path, episodes=1).lengths == [3]
        assert repr((tasks.Sampled.arguments, tasks.Keeps.arguments)) == repr(({"given": first}, {"given": second}))
        obs = observations.sample()
        np.testing.assert_equal(lit_rl.load(path).predict(obs), agent.predict(obs))


def test_an_agent_s_arguments_keep_their_types():
    path = train_and_save(
        lit_rl.DQN(hidden_sizes=(4,), encoder=functools.partial(probes.KeepsArguments, given=UNUSUAL))
    )
    for agent in (lit_rl.load(path), lit_rl.DQN.load_from_checkpoint(path)):
        assert repr(agent.encoder.arguments) == repr({"given": UNUSUAL}) and agent.arguments["hidden_sizes"] == (4,)


class Holds(L.Callback):
    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return {"state": self.state}

    def load_state_dict(self, saved):
        self.state = saved["state"]


def test_numpy_in_the_state_of_callbacks_and_schedules_comes_back():
    schedule = functools.partial(torch.optim.lr_scheduler.LambdaLR, lr_lambda=lambda update: np.cos(update))
    path = train_and_save(lit_rl.DQN(**SMALL, lr_scheduler=schedule), callbacks=[Holds([np.float32(2), np.ones(2)])])
    data = make_data("tasks:Sampled-v0", 10, warmup_steps=8, batch_size=2)
    make_trainer(holds := Holds()).fit(lit_rl.DQN(**SMALL, lr_scheduler=schedule), data, ckpt_path=path)
    assert repr(holds.state) == repr([np.float32(2), np.ones(2)])


def test_what_could_not_be_loaded_is_never_written():
    write_file(Path("file"), {"a": 1})
    for value in (collections.deque(), lambda: 1):
        with pytest.raises(lit_rl.CheckpointError, match="could not be loaded"):
            write_file(Path("file"), {"a": value})
    assert read_file(Path("file"), "file")["a"] == 1

    class Stateful(tasks.Counter):
        def state_dict(self):
            return {"seen": types.SimpleNamespace()}

    with pytest.raises(lit_rl.CheckpointError, match="holds a SimpleNamespace"):
        make_trainer(RunCheckpoint("run")).fit(agent := lit_rl.DQN(**SMALL), make_data(Stateful))
    assert agent.env_steps == 0


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize("bit", range(8))
def test_a_flipped_bit_anywhere_is_refused_or_changes_nothing(bit):
    content = {"a": torch.arange(3.0), "b": torch.arange(3.0) + 7, "c": "text"}
    write_file(path := Path("file"), content)
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :])
        try:
            assert repr(read_file(path, "file")) == repr({**content, "lit_rl_format": 2}), at
        except lit_rl.CheckpointError:
            refused += 1
    assert refused > len(whole) / 4


def test_damage_is_found_in_a_released_checkpoint_however_it_is_opened():
    whole = (CHECKOUT / "tests/fixtures/format-1/run/checkpoints/last.ckpt").read_bytes()
    weights = max(
        torch.load(CHECKOUT / "tests/fixtures/format-1/run/checkpoints/last.ckpt")["state_dict"].values(),
        key=torch.numel,
    )
    at = whole.index(weights.numpy().tobytes())
    Path("flipped.ckpt").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    for load in (lit_rl.load, lit_rl.Rainbow.load_from_checkpoint, lit_rl.DQN().init_from):
        with pytest.raises(lit_rl.CheckpointError, match="damaged"):
            load("flipped.ckpt")


def test_a_folder_is_synced_before_what_a_file_supersedes_is_deleted(monkeypatch):
    events, replace, sync, unlink = [], os.replace, os.fsync, os.unlink
    monkeypatch.setattr(os, "replace", lambda old, new: (events.append("r"), replace(old, new)))
    monkeypatch.setattr(os, "fsync", lambda file: (events.append("s" * os.path.isdir(file)), sync(file)))
    monkeypatch.setattr(os, "unlink", lambda path: (unlink(path), events.append("d" * str(path).endswith(".pt"))))
    succeed("fit", *CARTPOLE, "--model.prioritized=true", "--run_dir=run")
    assert "d" in events and not re.search("r(?!s)", "".join(events))


@given(st.lists(st.floats(-1e150, 1e150), min_size=1), st.integers(0, 9))
def test_summaries_are_the_same_wherever_a_save_falls(values, cut):
    whole, first = RunningSummaries(), RunningSummaries()
    whole.update({"return": values})
    first.update({"return": values[:cut]})
    second = RunningSummaries.resumed(first.pending(), rank=0)
    second.update({"return": values[cut:]})
    assert second.local()["return"].std == pytest.approx(np.std(values), abs=1e-6 * max(*map(abs, values), 1))
    assert second.take() == whole.take()


@pytest.mark.parametrize("vector", [False, True])
def test_large_returns_keep_their_spread(vector):
    def copies():
        return [functools.partial(tasks.Bandit, spaces.Discrete(2), lambda *_, pay=pay: pay) for pay in (2e8, 2e8 + 16)]

    makers = iter(copies())
    env = (lambda num_envs: gym.vector.SyncVectorEnv(copies())) if vector else lambda: next(makers)()
    (trainer := make_trainer()).fit(lit_rl.DQN(**SMALL), make_data(env, 38))
    assert (trainer.callback_metrics["train/return_mean"], trainer.callback_metrics["train/return_std"]) == (2e8 + 8, 8)


def test_saves_change_no_row():
    flags = ["fit", "--model=SAC", "--data.env=Pendulum-v1", "--data.env_kwargs={max_episode_steps: 3}", *TINY_RUN]
    succeed(*flags, "--run_dir=seldom")
    succeed(*flags, "--run_dir=often", "--checkpoint.every_minutes=1e-9")
    assert metrics("often") == metrics("seldom")


def test_wrappers_get_tuples_and_arrays_from_yaml():
    wrappers = [
        {"class_path": "ReshapeObservation", "init_args": {"shape": [3, 1]}},
        {"class_path": "RescaleAction", "init_args": {"min_action": [0.0], "max_action": [7.0]}},
        {"class_path": "tasks.Keeps", "init_args": {"size": {"as_type": "tuple", "value": [1, 2]}}},
    ]
    Path("mine.yaml").write_text(yaml.safe_dump({"data": {"wrappers": wrappers}}))
    succeed("fit", "--model=SAC", "--data.env=Pendulum-v1", *TINY_RUN, "--config=mine.yaml", "--run_dir=run")
    tasks.Keeps.arguments = None
    succeed("evaluate", "run", "--episodes=1")
    stored = lit_rl.load("run").spaces
    assert (stored.observation_space.shape, stored.actions.high) == ((3, 1), 7)
    assert tasks.Keeps.arguments == {"size": (1, 2)}


def test_a_list_becomes_what_the_constructor_declares():
    class Declares:
        def __init__(
            self,
            pairs: "tuple[tuple[int, int], ...] | None",
            either: tuple[int, ...] | list[int],
            precise: "NDArray[np.float64]",  # noqa: F821
            unknown: "Missing",  # noqa: F821
            by_default=(1, 2),
        ): ...

    made = as_declared(
        Declares, {"pairs": [[1, 2]], "either": [1], "precise": [0.1], "unknown": [1], "by_default": [3]}
    )
    assert repr(list(made.values())) == repr([((1, 2),), [1], np.array([0.1]), [1], (3,)])


def test_env_kwargs_are_plain_data_in_which_text_stays_text():
    texts = ["007", "008", "no", "1.10", "12:30", "1e5", "None", "null", "[1]", "{a: 1}", "1_0", "", ".inf", "0x1"]
    given = {f"k{at}": text for at, text in enumerate(texts)}
    given.update(
        within=texts, file={"class_path": "logging.FileHandler", "init_args": {"filename": "kept", "mode": "w"}}
    )
    Path("kept").write_text("kept")
    Path("mine.yaml").write_text(yaml.safe_dump({"data": {"env_kwargs": given}}, default_style='"'))
    start = ["fit", "--model=DQN", "--data.env=tasks:Sampled-v0", *TINY_RUN, "--config=mine.yaml", "--run_dir=run"]
    for command in (start, ["fit", "--resume=run"], ["evaluate", "run"], ["fit", "--init_from=run"]):
        tasks.Sampled.arguments = None
        succeed(*command)
        assert tasks.Sampled.arguments == given and Path("kept").read_text() == "kept"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data: {total_steps: 20.000}", "20_000"),
        ("data: {total_steps: '20.000'}", "20_000"),
        ("data: {total_steps: 20,000}", "comma before 000"),
        ("model: {init_args: {hidden_sizes: [4,096]}}", "comma before 096"),
        ("--data.total_steps=20.000", "20_000"),
        ("--model.hidden_sizes=[1,024]", "comma before 024"),
    ],
)
def test_separators_of_thousands_are_never_misread(setting, message):
    Path("mine.yaml").write_text(setting)
    assert message in refuse("fit", *CARTPOLE, setting if setting.startswith("--") else "--config=mine.yaml")


def test_metrics_that_a_spreadsheet_saved_again_are_unharmed_or_refused():
    succeed("fit", *CARTPOLE, STEADY, "--run_dir=whole")
    succeed("fit", *CARTPOLE, STEADY, "--run_dir=run", "--data.total_steps=160")
    text = (path := Path("run/metrics.csv")).read_text()
    path.write_text(text.replace(",", ";"))
    assert "with commas" in refuse("fit", "--resume=run", "--data.total_steps=240")
    assert path.read_text() == text.replace(",", ";")
    path.write_text(text.rstrip(), encoding="utf-8-sig")
    succeed("plot", "run")
    succeed("fit", "--resume=run", "--data.total_steps=240")
    assert metrics("run") == metrics("whole")


def test_logged_text_is_no_formula():
    logger, row = lit_rl.MetricsFile("run"), {"env_steps": 1, "=A1": -1.5, "note": "@SUM(1)", "'+b": "-x"}
    for logged in (row, row, {**row, "later": 1}):
        logger.log_metrics(logged)
    names, *lines = csv.reader(logger.path.read_text().splitlines())
    assert (names[1:4], {tuple(line[1:4]) for line in lines}) == (
        ["'=A1", "note", "''+b"],
        {("-1.5", "'@SUM(1)", "'-x")},
    )
    assert read_rows(logger.path)[0] == {"later": "", **{name: str(value) for name, value in row.items()}}


def test_a_linked_folder_of_checkpoints_resumes_and_a_damaged_index_is_named():
    succeed("fit", *CARTPOLE, STEADY, "--run_dir=whole")
    succeed("fit", *CARTPOLE, STEADY, "--run_dir=run", "--data.total_steps=80")
    Path("scratch").mkdir()
    Path("run/checkpoints").rename("scratch/saved")
    Path("run/checkpoints").symlink_to("../scratch/saved")
    succeed("fit", "--resume=run", "--data.total_steps=160")
    (index,) = Path("scratch").rglob("checkpoints.json")
    index.write_text("")
    assert "checkpoints.json is damaged" in refuse("fit", "--resume=run", "--data.total_steps=240")
    index.unlink()
    succeed("fit", "--ckpt_path=run/checkpoints/last.ckpt", "--data.total_steps=240")
    assert_same_weights("run", "whole")


def test_paths_that_were_stored_on_windows_resume():
    succeed("fit", *CARTPOLE, STEADY, "--run_dir=run", "--data.total_steps=80")
    checkpoint = torch.load(last := "run/checkpoints/last.ckpt")
    files = checkpoint["ReplayDataModule"]["replay_files"]
    files["folder"] = files["folder"].replace("/", "\\")
    torch.save(checkpoint, last)
    status, _, err = cli("fit", "--resume=run", "--data.total_steps=240")
    succeed("fit", *CARTPOLE, STEADY, "--run_dir=whole")
    assert status == 0, err
    assert_same_weights("run", "whole")


class Sides(enum.Flag):
    LEFT, RIGHT = 1, 2


def test_flags_read_numbers_as_files_do():
    flags = ["--model.hidden_sizes=[016]", "--data.total_steps=080", "--data.env_kwargs={max_episode_steps: 010}"]
    succeed("fit", *CARTPOLE, *flags, "--run_dir=run")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert config["model"]["init_args"]["hidden_sizes"] == [16] and config["data"]["total_steps"] == 80
    assert config["data"]["env_kwargs"] == {"max_episode_steps": 10}
    assert "no number" in refuse("fit", *CARTPOLE, "--data.total_steps=1:10")
    for flag in (".total_iters=20.000", "={class_path: LinearLR, init_args: {total_iters: 20.000}}"):
        assert "no decimal point" in refuse(
            "fit", *CARTPOLE, "--model.lr_scheduler=LinearLR", f"--model.lr_scheduler{flag}"
        )
    assert "no decimal point" in cli("evaluate", "run", "--episodes=1.000")[2]
    assert "max_episode_steps was 10 and is the default" in refuse("fit", "--resume=run", "--data.env_kwargs={}")


def test_a_state_keeps_its_kind_of_dictionary():
    state = {"visits": collections.Counter("aab"), "obs": {"numpy_array": np.arange(2)}}
    torch.save(to_storable(state), "state.pt")
    back = from_storable(torch.load("state.pt"))
    assert type(back["visits"]) is collections.Counter and back["visits"] == {"a": 2, "b": 1}
    assert back["obs"]["numpy_array"].tolist() == [0, 1]
    assert from_storable(to_storable(collections.defaultdict(int)))["new"] == 0


def test_arguments_that_would_not_come_back_are_marked_as_unsaved():
    assert all(UNSAVED in to_typed(value) for value in (Sides.LEFT | Sides.RIGHT, np.dtype([("a", "f4")])))
    assert from_typed(to_typed(Sides.LEFT)) is Sides.LEFT


def test_weights_alone_cannot_be_resumed():
    saver = "--trainer.callbacks+={class_path: ModelCheckpoint, init_args: {filename: w, save_weights_only: true}}"
    succeed("fit", *CARTPOLE, saver, "--data.total_steps=80", "--run_dir=run")
    assert "init_from" in refuse("fit", *CARTPOLE, f"--ckpt_path={next(Path().rglob('w.ckpt'))}")
