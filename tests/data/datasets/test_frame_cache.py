"""Frames on disk train as those in memory do, and only a whole and current cache is used."""

import errno
import os
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from helpers import SMALL, assert_same_weights, cli, make_trainer, metrics, on_two_ranks, succeed
from resuming import assert_same_run, stop_at
from robot_files import episodes_of, write_aloha

import lit_rl
from lit_rl.data.datasets import frame_cache, loading
from lit_rl.data.datasets.loading import load_dataset
from lit_rl.data.datasets.reading import ReadOptions
from lit_rl.data.replay.disk_column import DiskColumn

CACHED = ReadOptions(cache=True, cache_dir="cache")


@pytest.fixture(autouse=True)
def recorded():
    write_aloha("set", episodes_of([7, 5, 6]))


def frames(dataset):
    return dataset.storage.leaves["top"][: dataset.storage.written]


def cached_file():
    (path,) = Path("cache").glob("*/*.raw")
    return path


@pytest.mark.parametrize("share", [(0, 1), (1, 2)])
def test_it_holds_what_memory_would(share, capsys):
    wanted = load_dataset("set", share=share)
    for is_first in (True, False):
        cached = load_dataset("set", share=share, reading=CACHED)
        assert ("Decoding frames" in capsys.readouterr().err) == is_first
        assert isinstance(cached.storage.leaves["top"], DiskColumn)
        assert cached.fingerprint == wanted.fingerprint
        np.testing.assert_array_equal(frames(cached), frames(wanted))


def test_large_sets_are_cached_unasked_and_learn_the_same(monkeypatch):
    agents = []
    for limit in (2**30, 1000):
        monkeypatch.setattr(loading, "MOST_FRAME_BYTES", limit)
        torch.manual_seed(0)
        agents.append(lit_rl.BC(**SMALL))
        make_trainer().fit(agents[-1], lit_rl.OfflineDataModule("set", 6, batch_size=4, seed=0, cache_dir="cache"))
        assert Path("cache").exists() == (limit == 1000)
    assert_same_weights(*agents)


def test_a_run_from_the_cache_resumes_exactly():
    flags = ["--model=BC", "--data.dataset=set", "--data.total_updates=12", "--data.batch_size=4"]
    flags += ["--data.image_size=[32, 32]", "--data.cache=true", "--data.cache_dir=cache"]
    succeed("fit", *flags, "--run_dir=whole")
    assert cli("fit", *flags, "--run_dir=stopped", stop_at(5))[0] == 143
    cached_file().unlink()
    succeed("fit", "--resume=stopped")
    assert_same_run("whole", "stopped")


@pytest.mark.parametrize("harm", ["flip a byte", "cut it short", "lose the manifest", "change the data"])
def test_a_damaged_or_stale_cache_is_made_anew(harm):
    load_dataset("set", reading=CACHED)
    path = cached_file()
    content = bytearray(path.read_bytes())
    if harm == "flip a byte":
        content[5000] ^= 1
        path.write_bytes(content)
    elif harm == "cut it short":
        path.write_bytes(content[:5000])
    elif harm == "lose the manifest":
        path.write_bytes(bytes(len(content)))
        path.with_name("manifest.json").write_text("{")
    else:
        os.replace("set/episode_0.hdf5", "set/episode_7.hdf5")
    np.testing.assert_array_equal(frames(load_dataset("set", reading=CACHED)), frames(load_dataset("set")))


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_stop_or_a_full_disk_leaves_nothing_behind(error, monkeypatch):
    def fail(descriptor):
        raise error

    with monkeypatch.context() as patched, pytest.raises((KeyboardInterrupt, lit_rl.DatasetError)) as caught:
        patched.setattr(frame_cache.os, "fsync", fail)
        load_dataset("set", reading=CACHED)
    assert caught.value is error or "No space left on device. Free some space, set cache_dir" in str(caught.value)
    assert not [*Path("cache").glob("*/*.raw"), *Path("cache").glob("*/*.json")]
    assert load_dataset("set", reading=CACHED).fingerprint == load_dataset("set").fingerprint


def test_without_room_it_is_refused_at_once_or_stays_in_memory(monkeypatch):
    monkeypatch.setattr(frame_cache.shutil, "disk_usage", lambda path: psutil.disk_usage(str(path))._replace(free=100))
    with pytest.raises(lit_rl.DatasetError, match=r"need 0\.0 GB in cache, but its disk has"):
        load_dataset("set", reading=CACHED)
    monkeypatch.setattr(loading, "MOST_FRAME_BYTES", 1000)
    assert isinstance(load_dataset("set", reading=ReadOptions(cache_dir="cache")).storage.leaves["top"], np.ndarray)


@pytest.mark.skipif(not psutil.LINUX, reason="it reads the process's mappings")
def test_rows_that_were_read_do_not_stay_in_the_process():
    with open("rows", "wb") as file:
        file.truncate(2**29)
    column = DiskColumn(Path("rows"), (2**20,), np.dtype(np.uint8), np.arange(512))
    for row in range(512):
        column.take(np.array([row]), 0)
    (mapping,) = [one for one in psutil.Process().memory_maps() if one.path.endswith("/rows")]
    assert mapping.rss < 2**28


@pytest.mark.exhaustive
def test_two_ranks_share_one_cache_and_validate_as_one_would():
    write_aloha("more", episodes_of([4] * 8))
    flags = ["--model=BC", "--data.dataset=more", "--data.total_updates=6", "--data.batch_size=4"]
    flags += ["--data.validation_share=0.25", "--data.cache=true", "--data.cache_dir=cache"]
    on_two_ranks("fit", *flags, "--config=ddp", "--trainer.devices=2", "--trainer.accelerator=cpu", "--run_dir=run")
    assert cached_file().stat().st_size == 8 * 5 * 64 * 64 * 3
    data = lit_rl.OfflineDataModule("more", validation_share=0.25)
    (wanted,) = make_trainer().validate(lit_rl.load("run"), data, verbose=False)
    assert {name: metrics("run")[-1][name] for name in wanted} == pytest.approx(wanted, rel=1e-4)
