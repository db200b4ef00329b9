"""LeRobot's folders. `benchmarks/lerobot_check.py` reads files that the package itself wrote."""

import io
import json
import shutil
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces
from helpers import all_transitions
from PIL import Image
from robot_files import CAMERA, episodes_of, write_lerobot, write_video

import lit_rl
from lit_rl.data.datasets import lazy
from lit_rl.data.datasets.loading import load_dataset
from lit_rl.data.datasets.reading import ReadOptions
from lit_rl.spaces import Spaces

EPISODES = episodes_of([7, 6, 9])
STATES, FRAMES = (np.concatenate([episode[name][:-1] for episode in EPISODES]) for name in ("state", "frames"))
ACTIONS, REWARDS = (np.concatenate([episode[name] for episode in EPISODES]) for name in ("actions", "rewards"))
ENDS = [6, 12, 21]
STATE, IMAGE = spaces.Box(-np.inf, np.inf, (3,)), spaces.Box(0, 255, (64, 64, 3), np.uint8)


def env(observation):
    return Spaces(observation, spaces.Box(-1, 1, (2,)))


def frame_error(found, wanted=FRAMES):
    """Of the worst frame. A neighbouring frame would give over 30."""
    return np.abs(np.asarray(found, float) - wanted).mean((1, 2, 3)).max()


def at(*rows):
    return np.isin(np.arange(22), rows)


def change_info(**changes):
    path = Path("set/meta/info.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def first(pattern):
    return min(Path("set").rglob(pattern))


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("cameras", ["libx264", "libsvtav1", "png"])
def test_every_step_comes_back_with_its_own_frame(version, cameras, monkeypatch):
    monkeypatch.setattr(lazy, "PIECE_BYTES", 1)
    folder = write_lerobot("set", EPISODES, version, cameras)
    loaded = load_dataset(folder)
    batch = all_transitions(loaded.storage)
    assert loaded.storage.spaces.observation_space == spaces.Dict(state=STATE, top=IMAGE)
    assert frame_error(batch.obs["top"]) <= (0 if cameras == "png" else 4)
    assert np.array_equal(batch.obs["state"], STATES) and np.array_equal(batch.action, ACTIONS)
    assert np.array_equal(batch.reward, REWARDS) and np.flatnonzero(batch.terminated).tolist() == ENDS
    assert loaded.report.endswith("Nothing marks terminations, so each episode counts as terminated.")
    valid = all_transitions(load_dataset(folder, reading=ReadOptions(split="valid")).storage)
    assert np.array_equal(valid.obs["top"], batch.obs["top"][7:])


@pytest.mark.parametrize(
    ("space", "keys", "leaf"),
    [
        (spaces.Dict(top=IMAGE), None, "top"),
        (spaces.Dict({CAMERA: IMAGE}), None, CAMERA),
        (spaces.Dict(images=spaces.Dict(top=IMAGE)), None, "images.top"),
        (spaces.Dict(pixels=spaces.Dict(a=IMAGE)), {"observations/pixels.a": CAMERA}, "pixels.a"),
        (spaces.Dict(pixels=spaces.Dict(a=IMAGE)), {"observations/pixels/a": "top"}, "pixels.a"),
        (IMAGE, None, ""),
    ],
)
def test_a_camera_is_found_by_any_of_its_names(space, keys, leaf):
    loaded = load_dataset(write_lerobot("set", EPISODES, cameras="png"), env(space), reading=ReadOptions(keys))
    assert np.array_equal(loaded.storage.leaves[leaf][:7], FRAMES[:7])
    assert loaded.report.endswith("Left out: observation.state.")


@pytest.mark.parametrize(
    "options",
    [
        {"spaces": env(STATE)},
        {"spaces": env(spaces.Dict(state=STATE))},
        {"observation_keys": ["observation.state"]},
        {"reading": ReadOptions({"observations/arm": "state"})},
    ],
)
def test_a_camera_that_is_not_picked_is_not_opened(options):
    shutil.rmtree(write_lerobot("set", EPISODES) / "videos")
    (leaf,) = load_dataset("set", **options).storage.leaves.values()
    assert np.array_equal(leaf[:7], STATES[:7])


def test_inferring_the_spaces_decodes_nothing(monkeypatch):
    write_lerobot("set", EPISODES, "v2.1")
    opened, real = [], av.open
    monkeypatch.setattr(av, "open", lambda path, **options: opened.append(path) or real(path, **options))
    load_dataset("set")
    assert len(opened) == len(set(opened)) == 3


@pytest.mark.parametrize(
    ("columns", "rewards", "terminated", "said"),
    [
        ({"next.reward": None}, at(*ENDS), ENDS, "no rewards, so 3 episodes get 1"),
        (
            {"next.reward": None, "next.success": at(4, 5, 20, 21)},
            at(6, 21),
            [6, 21],
            "1 without a success get nothing",
        ),
        ({"next.done": at(5, 6, 11), "next.success": at(21)}, REWARDS, [6, 21], "In 1 cut episodes"),
        ({"next.done": at(*ENDS), "next.truncated": at(12)}, REWARDS, [6, 21], "In 1 cut episodes"),
    ],
)
def test_ends_and_missing_rewards(columns, rewards, terminated, said):
    loaded = load_dataset(write_lerobot("set", EPISODES, cameras=None, columns=columns))
    batch = all_transitions(loaded.storage)
    assert np.array_equal(batch.reward, rewards) and np.flatnonzero(batch.terminated).tolist() == terminated
    assert said in loaded.report


def test_episodes_without_a_mark_can_be_declared_cut():
    batch = all_transitions(
        load_dataset(write_lerobot("set", EPISODES, cameras=None), reading=ReadOptions(ends="cut")).storage
    )
    assert len(batch) == 22 and not batch.terminated.any()


def test_linked_files_and_a_shape_with_channels_first():
    wanted = load_dataset(write_lerobot("set", EPISODES)).fingerprint
    features = json.loads(Path("set/meta/info.json").read_text())["features"]
    change_info(features=features | {CAMERA: {"dtype": "video", "shape": [3, 64, 64]}})
    for number, path in enumerate([path for path in Path("set").rglob("*") if path.is_file()]):
        path.symlink_to(path.rename(f"blob{number}").resolve())
    assert load_dataset("set").fingerprint == wanted


def end_clips_earlier(frames):
    table, name = pq.read_table(path := first("meta/episodes/*/*")), f"videos/{CAMERA}/to_timestamp"
    pq.write_table(table.drop(name).append_column(name, pa.array(table[name].to_numpy() - frames / 10)), path)


def test_a_clip_may_end_at_the_time_of_its_last_frame_but_no_earlier():
    wanted = load_dataset(write_lerobot("set", episodes_of([7, 1, 6, 9]), per_file=3)).fingerprint
    end_clips_earlier(1)
    assert load_dataset("set").fingerprint == wanted
    end_clips_earlier(1)
    with pytest.raises(lit_rl.DatasetError, match="no frame left"):
        load_dataset("set")


def test_a_clip_that_lacks_a_frame_does_not_take_the_first_of_the_next():
    write_lerobot("set", EPISODES)
    table, path = pq.read_table(first("meta/episodes/*/*")).to_pylist(), first("meta/episodes/*/*")
    table[0][f"videos/{CAMERA}/to_timestamp"] = table[1][f"videos/{CAMERA}/from_timestamp"] = 0.6
    pq.write_table(pa.Table.from_pylist(table), path)
    with pytest.raises(lit_rl.DatasetError, match=r"step 6 is at 0\.600 s, but there is no frame left"):
        load_dataset("set")


def with_one_channel(kind, info):
    features = json.loads(Path("set/meta/info.json").read_text())["features"]
    change_info(features=features | {CAMERA: {"dtype": kind, "shape": [18, 20, 1], "info": info}})
    return load_dataset("set").storage.leaves["top"][:3, :, :, 0]


LINEAR = {"video.use_log": False, "video.depth_min": 1, "video.depth_max": 4, "depth_unit": "m"}


@pytest.mark.parametrize(
    ("info", "distances"),
    [
        ({"is_depth_map": True}, [10, 1999, 10_000]),  # 3.51 × (13.5 / 3.51) ^ (1/3) − 3.5 metres in the middle
        ({"video.is_depth_map": True, **LINEAR}, [1, 2, 4]),
    ],
)
def test_a_depth_video_gives_distances(info, distances):
    write_lerobot("set", episodes_of([3], 16))
    with av.open(str(first("*.mp4")), "w") as container:
        stream = container.add_stream("libx265", 10, options={"x265-params": "lossless=1:log-level=none:pools=1"})
        stream.height, stream.width, stream.pix_fmt = 18, 20, "gray12le"
        for code in (0, 1365, 4095):
            frame = av.VideoFrame(20, 18, "gray12le")
            frame.planes[0].update(np.full(frame.planes[0].buffer_size // 2, code, "<u2"))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    np.testing.assert_allclose(with_one_channel("video", info), np.broadcast_to(distances, (20, 18, 3)).T, rtol=1e-6)
    with pytest.raises(lit_rl.DatasetError, match=r"one channel of 12 bits.*is_depth_map"):
        with_one_channel("video", {})


@pytest.mark.parametrize(("kind", "dtype"), [("TIFF", np.float32), ("TIFF", np.uint16), ("PNG", np.uint16)])
def test_depth_images_keep_their_values(kind, dtype):
    write_lerobot("set", episodes_of([3], 16), cameras=None)
    depths, cells = np.random.default_rng(0).uniform(0, 9000, (3, 18, 20)).astype(dtype), []
    for depth in depths:
        Image.fromarray(depth).save(data := io.BytesIO(), kind)
        cells.append({"bytes": data.getvalue(), "path": None})
    pq.write_table(pq.read_table(path := first("data/*/*")).append_column(CAMERA, pa.array(cells)), path)
    assert np.array_equal(with_one_channel("image", {"is_depth_map": True}), depths)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-200])


def overwrite_frames(path):
    data = path.read_bytes()
    middle = data.index(b"moov") - 100
    path.write_bytes(data[: middle - 60] + b"\xff" * 60 + data[middle:])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: change_info(codebase_version="v4.0"), "format v4.0, but only"),
        (lambda: change_info(total_episodes=4), "lists 3 episodes, but info.json says 4"),
        (lambda: change_info(data_path="../other/{episode_index}.parquet"), "leads outside"),
        (lambda: change_info(video_path=str(Path("{video_key}.mp4").resolve())), "leads outside"),
        (lambda: change_info(data_path="{episode_index.__class__}"), "may only have the fields"),
        (lambda: change_info(data_path="{episode_index:{episode_index.real}}"), "may only have the fields"),
        (lambda: first("info.json").write_text("{"), "meta is damaged"),
        (lambda: first("info.json").unlink(), "lacks .*info.json"),
        (lambda: first("*.jsonl").unlink(), "damaged or incomplete.*episodes.jsonl"),
        (lambda: first("*.parquet").unlink(), "lacks .*episode_000000.parquet"),
        (lambda: first("*.mp4").unlink(), "lacks .*episode_000000.mp4"),
        (lambda: cut_short(first("*.parquet")), "Cannot read .*episode_000000.parquet"),
        (lambda: first("*.mp4").write_text("version 1 of a pointer"), "Cannot decode .*episode_000000.mp4"),
        (lambda: overwrite_frames(first("*.mp4")), "episode_000000.mp4.*download it again"),
        (lambda: write_video(first("*.mp4"), FRAMES[:6]), "step 6 is at 0.600 s, but there is no frame left"),
        (lambda: write_video(first("*.mp4"), FRAMES[:8]), "more frames than the episode's 7 steps"),
        (lambda: write_video(first("*.mp4"), FRAMES[:7, :32]), r"frames of shape \(32, 64, 3\)"),
        (lambda: shutil.copy(first("*1.parquet"), first("*0.parquet")), "0 rows of episode 0, but meta says 7"),
    ],
)
def test_damage_is_refused_with_its_cause(damage, message):
    write_lerobot("set", EPISODES, "v2.1")
    damage()
    with pytest.raises(lit_rl.DatasetError, match=message):
        load_dataset("set")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"timestamp": np.arange(22) / 10}, "step 0 is at 1.400 s, but its frame is at 0.700 s"),
        ({"frame_index": np.arange(22)[::-1]}, "out of order"),
        ({"next.reward": None, "task_reward": REWARDS}, r"dataset_keys: \{rewards: task_reward\}"),
    ],
)
def test_rows_that_could_be_misread_are_refused(columns, message):
    with pytest.raises(lit_rl.DatasetError, match=message):
        load_dataset(write_lerobot("set", EPISODES, columns=columns))


def test_one_long_video_loads_in_well_under_twice_its_size():
    write_lerobot("set", episodes_of([1000]))
    tracemalloc.start()
    load_dataset("set")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.6 * 1000 * 64 * 64 * 3
