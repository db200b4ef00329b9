"""Nothing stored is lost, and files that are not right say so."""

import errno
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from forking import forked
from helpers import CARTPOLE, STEADY, assert_same_weights, cli, metrics, refuse, succeed, wait_for

import lit_rl

LAST = Path("run/checkpoints/last.ckpt")
BUSY = [
    *CARTPOLE,
    STEADY,
    "--data.sampler=PrioritizedSampler",
    "--data.sampler.anneal_steps=1000",
    "--data.capacity=100",
]


class Killed(BaseException):
    pass


def test_a_death_at_any_point_of_a_save_leaves_a_run_that_resumes_exactly(monkeypatch):
    succeed("fit", *BUSY, "--run_dir=whole")
    succeed("fit", *BUSY, "--run_dir=start", "--data.total_steps=160")
    originals, point = {"replace": os.replace, "unlink": os.unlink}, 0
    while True:
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("start", "run")
        left = [point]

        def dying(name, left=left):
            def call(path, *rest, **options):
                left[0] -= "checkpoints" in str(path) and os.path.exists(path)
                if left[0] < 0:  # from here on nothing happens, not even tidying up
                    raise Killed
                return originals[name](path, *rest, **options)

            return call

        with monkeypatch.context() as patch:
            for name in originals:
                patch.setattr(os, name, dying(name))
            try:
                succeed("fit", "--resume=run", "--data.total_steps=240")
                break
            except Killed:
                point += 1
        succeed("fit", "--resume=run")
        assert_same_weights("whole", "run")
        assert [row["env_steps"] for row in metrics("run")] == [row["env_steps"] for row in metrics("whole")]
    assert point >= 5


@pytest.mark.exhaustive
def test_kill_9_while_saving_all_the_time():
    flags = [*BUSY, "--data.total_steps=1200"]
    with forked("fit", *flags, "--run_dir=run", "--checkpoint.every_minutes=1e-9") as process:
        wait_for(lambda: len(metrics("run")) >= 3, process)
        assert "in use by a running process" in refuse("fit", "--resume=run")
        process.send_signal(signal.SIGKILL)
        assert process.wait() == -9
    succeed("fit", "--resume=run", "--checkpoint.every_minutes=10")
    succeed("fit", *flags, "--run_dir=whole")
    assert_same_weights("whole", "run")


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("victim", ["rows-", "last.ckpt"])
def test_a_full_disk_is_an_error_and_the_last_checkpoint_still_resumes(victim, monkeypatch):
    succeed("fit", *BUSY, "--run_dir=whole")
    succeed("fit", *BUSY, "--run_dir=run", "--data.total_steps=160")
    save = torch.save

    def save_half(content, file):
        save(content, file)
        if victim in file.name:
            file.truncate(file.tell() // 2)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", save_half)
        assert "No space left" in refuse("fit", "--resume=run", "--data.total_steps=240")
    assert not list(Path("run").rglob("*.partial"))
    succeed("fit", "--resume=run")
    assert_same_weights("whole", "run")


def test_a_save_writes_only_new_rows_and_keeps_only_what_checkpoints_need():
    def chunks():
        return {path: path.stat().st_mtime_ns for path in Path("run").rglob("rows-*")}

    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.capacity=200", "--data.total_steps=80")
    first = chunks()
    shutil.copy(LAST, LAST.with_name("copy.ckpt"))
    succeed("fit", "--resume=run", "--data.total_steps=160")
    assert len(chunks()) == 2 and first.items() <= chunks().items()
    succeed("fit", "--resume=run", "--data.total_steps=800")
    assert first.items() <= chunks().items() and len(chunks()) <= 5
    LAST.with_name("copy.ckpt").unlink()
    succeed("fit", "--resume=run", "--data.total_steps=880")
    assert not first.keys() & chunks().keys()
    assert all(torch.load(path, weights_only=True)["lit_rl_format"] == 2 for path in chunks())


def test_saving_a_replay_copies_none_of_it():
    import tracemalloc

    import gymnasium as gym

    from lit_rl.data.replay.shards import Shard
    from lit_rl.data.replay.storage import Storage
    from lit_rl.spaces import Spaces

    storage = Storage(Spaces(gym.spaces.Box(0, 255, (84, 84), np.uint8), gym.spaces.Discrete(2)), 15_000)
    storage.written = 20_000
    tracemalloc.start()
    manifest = Shard(storage, lit_rl.UniformSampler().bind(storage)).save(Path("replay"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6 and sum(chunk["end"] - chunk["start"] for chunk in manifest["chunks"]) == 15_000


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def truncate(path):
    path.write_bytes(path.read_bytes()[:1000])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (truncate, "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_text("some notes"), "not a"),
        (lambda path: torch.save({"state_dict": {}}, path), "not a lit_rl checkpoint"),
        (lambda path: torch.save({"lit_rl_format": 1, "x": Trap()}, path), "more than tensors"),
        (lambda path: torch.save({**torch.load(path), "lit_rl_format": 3}, path), "newer lit_rl"),
    ],
)
def test_a_bad_checkpoint_says_what_it_is(spoil, message):
    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.total_steps=44")
    spoil(LAST)
    assert message in refuse("evaluate", "run") and message in refuse("fit", "--resume=run")
    assert not Path("sprung").exists()


def test_a_truncated_replay_file_is_named():
    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.total_steps=44")
    truncate(chunk := next(Path("run").rglob("rows-*")))
    assert f"{chunk.name} is truncated" in refuse("fit", "--resume=run", "--data.total_steps=80")
    assert cli("evaluate", "run", "--episodes=1")[0] == 0


def test_a_checkpoint_cannot_name_a_function_to_call():
    succeed("fit", *CARTPOLE, "--run_dir=run", "--data.total_steps=44")
    checkpoint = torch.load(LAST)
    checkpoint["hyper_parameters"]["encoder"] = {"class_path": "os.mkdir", "init_args": {"path": "sprung"}}
    torch.save(checkpoint, LAST)
    assert "os.mkdir" in refuse("evaluate", "run")
    assert "not a subclass" in refuse("evaluate", "run", "--trusted") and not Path("sprung").exists()
