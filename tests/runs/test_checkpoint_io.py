"""Checkpoint plugins, remote stores and the state of callbacks lose nothing."""

import collections
import io
import shutil
import threading
import uuid
from pathlib import Path

import fsspec
import lightning as L
import numpy as np
import pytest
import torch
from helpers import CARTPOLE, SMALL, STEADY_PRIORITIES, assert_same_weights, make_data, make_trainer, refuse, succeed
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.plugins import AsyncCheckpointIO, CheckpointIO, TorchCheckpointIO
from lit_rl.callbacks import RunCheckpoint

import lit_rl
from lit_rl.runs.files import from_storable, to_storable


class Reversed(CheckpointIO):
    """Its files are in a form that only it can read."""

    def save_checkpoint(self, checkpoint, path, storage_options=None):
        torch.save(checkpoint, content := io.BytesIO())
        Path(path).write_bytes(content.getvalue()[::-1])

    def load_checkpoint(self, path, map_location=None, weights_only=None):
        return torch.load(io.BytesIO(Path(path).read_bytes()[::-1]), weights_only=weights_only)

    def remove_checkpoint(self, path):
        Path(path).unlink()


class Late(TorchCheckpointIO):
    """It writes only once training has had time to go on."""

    def save_checkpoint(self, *args, **kwargs):
        threading.Event().wait(0.03)
        super().save_checkpoint(*args, **kwargs)


PLUGINS = {
    "async": AsyncCheckpointIO,
    "own": Reversed,
    "own and async": lambda: AsyncCheckpointIO(Late()),
    "stock": TorchCheckpointIO,
}


def train(folder, steps, *callbacks, source=None, **options):
    torch.manual_seed(0)
    agent = lit_rl.DQN(**SMALL, lr_scheduler=None, exploration=lit_rl.EpsilonGreedy(decay_steps=100))
    data = make_data("CartPole-v1", steps, steps_per_epoch=20, capacity=40, sampler=STEADY_PRIORITIES)
    make_trainer(RunCheckpoint(f"{folder}/checkpoints"), *callbacks, **options).fit(agent, data, ckpt_path=source)
    return agent


@pytest.mark.parametrize("plugin", PLUGINS.values(), ids=PLUGINS)
def test_with_any_plugin_old_replay_files_go_and_a_moved_run_resumes_exactly(plugin):
    whole = train("whole", 160)
    train("first", 120, plugins=[plugin()])
    assert len(list(Path("first").rglob("priorities-*"))) == 1 and len(list(Path("first").rglob("rows-*"))) <= 3
    shutil.move("first", "moved")
    assert_same_weights(train("moved", 160, source="moved/checkpoints/last.ckpt", plugins=[plugin()]), whole)


def test_a_run_keeps_its_replay_though_the_user_s_checkpoints_go_elsewhere():
    trainer = make_trainer(L.pytorch.callbacks.ModelCheckpoint("elsewhere"))
    trainer.fit(lit_rl.DQN(**SMALL), make_data("CartPole-v1", 60))
    assert list(Path("lightning_logs/version_0").rglob("rows-*")) and not list(Path("elsewhere").rglob("rows-*"))
    make_trainer().fit(lit_rl.DQN(**SMALL), data := make_data("CartPole-v1", 62), ckpt_path=next(Path().glob("e*/*")))
    assert data.storage.written > 60


@pytest.fixture
def uploaded():
    succeed("fit", *CARTPOLE, "--data.total_steps=80", "--model.lr=0.02", "--run_dir=run")
    folder = f"/{uuid.uuid4().hex}"
    fsspec.filesystem("memory").put("run", folder, recursive=True)
    yield f"memory:/{folder}"
    assert not list(Path().glob("memory*"))


def test_a_run_at_a_url_is_loaded_scored_and_started_from(uploaded):
    for source in (uploaded, f"{uploaded}/checkpoints/last.ckpt"):
        assert_same_weights(lit_rl.load(source), "run")
        assert_same_weights(lit_rl.QRDQN.load_from_checkpoint(source), "run")
    assert lit_rl.evaluate(uploaded, episodes=2).returns == lit_rl.evaluate("run", episodes=2).returns
    assert succeed("evaluate", uploaded, "--episodes=2") == succeed("evaluate", "run", "--episodes=2")
    with pytest.warns(UserWarning, match="The run ended"):
        succeed("fit", f"--init_from={uploaded}", "--data.total_steps=20", "--run_dir=tuned")
    assert_same_weights("tuned", "run")
    assert lit_rl.load("tuned").arguments["lr"] == 0.02 and uploaded in Path("tuned/config.yaml").read_text()


def test_a_url_is_no_place_for_a_run_and_errors_name_it(uploaded):
    for flag in ("--resume", "--ckpt_path", "--run_dir"):
        assert "local folder" in refuse("fit", *CARTPOLE, f"{flag}={uploaded}")
    assert f"no run or checkpoint at {uploaded}/nothing" in refuse("evaluate", f"{uploaded}/nothing")
    assert f"{uploaded}/config.yaml is truncated" in refuse("evaluate", f"{uploaded}/config.yaml")
    trainer = train("mine", 60).trainer
    with pytest.raises(lit_rl.ConfigError, match="would lose its replay"):
        trainer.save_checkpoint(f"{uploaded}/mine.ckpt")
    with trainer.datamodule.without_replay():
        trainer.save_checkpoint(f"{uploaded}/mine.ckpt")
    assert_same_weights(lit_rl.load(f"{uploaded}/mine.ckpt"), "mine")


class Curriculum(L.Callback):
    def __init__(self, recent):
        self.level = 0
        self.recent = recent

    def on_train_epoch_end(self, *_):
        self.level += 1
        self.recent.append(np.float32(self.level))

    def state_dict(self):
        return {"level": self.level, "recent": self.recent}

    def load_state_dict(self, state):
        vars(self).update(state)


def test_a_curriculum_resumes_at_its_level_with_its_deque():
    train("run", 60, Curriculum(collections.deque(maxlen=2)))
    train("run", 80, resumed := Curriculum(None), source="run/checkpoints/last.ckpt")
    assert (resumed.level, list(resumed.recent), resumed.recent.maxlen) == (4, [3, 4], 2)


@pytest.mark.parametrize(
    "state", [threading.Lock(), collections.namedtuple("Pair", "a b")(1, 2), collections.defaultdict(lambda: 1)]
)
def test_a_state_that_would_not_come_back_is_refused_before_training(state):
    with pytest.raises(lit_rl.CheckpointError, match=f"state of Curriculum holds a {type(state).__name__}"):
        train("run", 60, curriculum := Curriculum(state))
    assert curriculum.level == 0


LEAVES = st.none() | st.integers() | st.text() | st.floats(allow_nan=False) | st.floats(0, 1).map(np.float64)
LEAVES |= st.sets(st.integers(), max_size=1) | st.lists(st.integers(0, 9)).map(np.array) | st.just(Path("a/b"))


def containers(items):
    lists = st.lists(items, max_size=3)
    dicts = st.dictionaries(st.text() | st.integers() | st.tuples(st.integers()), items, max_size=3)
    deques = st.builds(collections.deque, lists, st.none() | st.integers(0, 4))
    defaultdicts = st.builds(collections.defaultdict, st.sampled_from([int, list]), dicts)
    return lists | lists.map(tuple) | deques | dicts | defaultdicts | dicts.map(collections.OrderedDict)


@given(st.recursive(LEAVES, containers, max_leaves=8))
def test_what_can_be_stored_comes_back_as_it_was(value):
    torch.save(to_storable(value), file := io.BytesIO())
    file.seek(0)
    assert repr(from_storable(torch.load(file, weights_only=True))) == repr(value)
