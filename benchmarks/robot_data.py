"""What large cameras and pretrained encoders cost, and how good estimates are. It rewrites the manual's tables.

python benchmarks/robot_data.py cache        # needs 3 GB of disk
python benchmarks/robot_data.py features     # needs the `robots` and `pretrained` extras, and OpenGL
python benchmarks/robot_data.py estimates
python benchmarks/robot_data.py routes RUN   # how often a run of a slalom config takes each route
"""

import collections
import concurrent.futures
import io
import multiprocessing
import resource
import shutil
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import lightning as L
import numpy as np
from learning import make_datasets
from lit_rl.callbacks import Evaluation
from report import hardware, make_parser, replace_table

import lit_rl
from lit_rl.envs import Slalom

EPISODES = 50
STEPS = 400
TIMED_UPDATES = 300
FEATURE_UPDATES = 1500
SLOW_UPDATES = 10
SNAPSHOT_STEPS = (1000, 2000, 2500, 3000, 8000)
HORIZON = 700  # the discount leaves a thousandth of what follows


class Stopwatch(L.Callback):
    """Notes the processor time before the first update and after each."""

    def __init__(self):
        self.times = []

    def on_train_batch_start(self, *_):
        self.times = self.times or [time.process_time()]

    def on_train_batch_end(self, *_):
        self.times.append(time.process_time())

    @property
    def updates_a_second(self):
        return (len(self.times) - 2) / (self.times[-1] - self.times[1])


def fit(agent, data, *callbacks):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [*callbacks, Evaluation(episodes=0)]
        L.Trainer(max_epochs=-1, accelerator="cpu", callbacks=callbacks, default_root_dir=folder, **quiet).fit(
            agent, data
        )


def write_vga_episodes(folder):
    """In ALOHA's layout. All are copies of one, which makes no difference to the costs."""
    import h5py
    from PIL import Image

    rng = np.random.default_rng(0)
    scene = Image.fromarray(rng.integers(256, size=(30, 80, 3), dtype=np.uint8)).resize((1280, 480))
    frames = []
    for step in range(STEPS):
        scene.crop((step, 0, step + 640, 480)).save(data := io.BytesIO(), "JPEG", quality=50)
        frames.append(np.frombuffer(data.getvalue(), np.uint8))
    padded = [np.pad(frame, (0, max(map(len, frames)) - len(frame))) for frame in frames]
    folder.mkdir()
    with h5py.File(folder / "episode_0.hdf5", "w") as file:
        file["observations/images/top"] = padded
        file["observations/images/wrist"] = padded[::-1]
        file["observations/qpos"] = rng.normal(size=(STEPS, 14))
        file["action"] = rng.normal(size=(STEPS, 14))
    for number in range(1, EPISODES):
        shutil.copy(folder / "episode_0.hdf5", folder / f"episode_{number}.hdf5")


def train_on_cameras(folder, cache):
    stopwatch = Stopwatch()
    start = time.process_time()
    data = lit_rl.OfflineDataModule(
        folder / "set", TIMED_UPDATES, batch_size=32, image_size=(96, 128), cache=cache, cache_dir=str(folder / "cache")
    )
    fit(lit_rl.BC(threads=1), data, stopwatch)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return [f"{stopwatch.times[0] - start:,.0f}", f"{stopwatch.updates_a_second:.1f}", f"{peak / 1e9:.2f}"]


def cache():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        write_vga_episodes(Path(folder, "set"))
        for label, uses_cache in (("In memory", False), ("Cached, the first run", None), ("Cached, a later run", None)):
            with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                rows.append([label, *process.submit(train_on_cameras, Path(folder), uses_cache).result()])
    header = ["Frames", "Loading (s)", "Updates a second", "Peak memory (GB)"]
    replace_table("cameras.md", "frame-cache", header, rows, f"{hardware()}, 1 thread")


class EncodingEachBatch(lit_rl.BC):
    def frame_encoders(self):
        return {}


def clone_from_camera(agent_class, updates):
    L.seed_everything(0)
    agent = agent_class(encoder=lit_rl.Pretrained("facebook/dinov2-small", size=70, grid=3), threads=1)
    data = lit_rl.OfflineDataModule(
        "datasets/metaworld-push-camera.npz",
        updates,
        batch_size=64,
        env="metaworld/push-v3",
        env_kwargs={"sparse": True, "max_episode_steps": 150, "camera": "behindGripper"},
        observation_keys=["image", "arm"],
    )
    stopwatch = Stopwatch()
    start = time.process_time()
    fit(agent, data, stopwatch)
    return agent, stopwatch.times[0] - start, stopwatch.updates_a_second


def features():
    """The slow way is run for a few updates only. They show that it learns the same weights."""
    make_datasets(["metaworld-push-camera/bc"])
    slow, slow_start, slow_rate = clone_from_camera(EncodingEachBatch, SLOW_UPDATES)
    short, _, _ = clone_from_camera(lit_rl.BC, SLOW_UPDATES)
    agent, start, rate = clone_from_camera(lit_rl.BC, FEATURE_UPDATES)
    arrays = np.load("datasets/metaworld-push-camera.npz")
    obs = {name: arrays[f"observations/{name}"][::20] for name in ("image", "arm")}
    difference = abs(slow.predict(obs)[0] - short.predict(obs)[0]).max()
    success = lit_rl.evaluate(agent, episodes=20).success_rate
    rows = [
        [
            "Stored",
            f"{rate:,.1f}",
            f"{start + FEATURE_UPDATES / rate:,.0f}",
            f"succeeds in {success:.0%} of 20 episodes",
        ],
        [
            "Worked out for each batch",
            f"{slow_rate:,.2f}",
            f"{slow_start + FEATURE_UPDATES / slow_rate:,.0f}, from its first {SLOW_UPDATES}",
            f"after those, its actions differ from the other's by {difference:.2g} at most",
        ],
    ]
    header = ["Features", "Updates a second", f"Seconds for {FEATURE_UPDATES:,} updates, with loading", "The policy"]
    replace_table("cameras.md", "stored-features", header, rows, f"{hardware()}, 1 thread")


class Snapshots(L.Callback):
    def __init__(self):
        self.policies = {}

    def on_train_batch_end(self, trainer, agent, *_):
        for steps in SNAPSHOT_STEPS:
            if agent.env_steps >= steps and steps not in self.policies:
                self.policies[steps] = agent.snapshot()


def true_return(policy, gamma):
    """From the first states of the data set, whose episodes have the seeds from 0 on."""
    envs = gym.make_vec("Pendulum-v1", 200, max_episode_steps=HORIZON + 1)
    obs, _ = envs.reset(seed=0)
    total = 0.0
    for step in range(HORIZON):
        obs, rewards, *_ = envs.step(policy.predict(obs)[0])
        total += gamma**step * rewards.mean()
    return total


def estimates():
    dataset = "datasets/pendulum-mixed.npz"
    make_datasets(["pendulum-offline/iql"])
    L.seed_everything(0)
    snapshots = Snapshots()
    agent = lit_rl.SAC(threads=1)
    fit(agent, lit_rl.ReplayDataModule("Pendulum-v1", SNAPSHOT_STEPS[-1]), snapshots)
    true = [true_return(policy, agent.gamma) for policy in snapshots.policies.values()]
    estimated = [lit_rl.estimate_return(policy, dataset).value for policy in snapshots.policies.values()]
    rows = []
    for steps, value, estimate in zip(SNAPSHOT_STEPS, true, estimated, strict=True):
        ranks = [1 + sum(other > own for other in values) for own, values in ((value, true), (estimate, estimated))]
        rows.append([f"{steps:,}", f"{value:.0f}", f"{estimate:.0f}", *ranks])
    header = ["Steps of training", "True return", "Estimate", "True rank", "Estimated rank"]
    replace_table("validation.md", "estimates", header, rows, hardware())


def routes(run):
    """A route is where it passes the three rows of posts."""
    agent = lit_rl.load(run)
    env = gym.wrappers.TimeLimit(Slalom(), 200)
    counts = collections.Counter()
    for seed in range(300):
        obs, _ = env.reset(seed=10_000 + seed)
        path = []
        state = None
        has_ended = False
        while not has_ended:
            action, state = agent.predict(obs, state, deterministic=False)
            obs, reward, terminated, truncated, _ = env.step(action)
            has_ended = terminated or truncated
            path.append(obs)
        path = np.array(path)
        first, second, third = (path[abs(path[:, 1] - row).argmin(), 0] for row in (-0.5, 0, 0.5))
        route = (int(np.sign(first)), int(np.sign(second) * (abs(second) > 0.3)), int(np.sign(third)))
        counts[route if reward else "failed"] += 1
    for route, count in counts.most_common():
        print(f"{route}: {count / counts.total():.0%}")


def main():
    parser = make_parser(__doc__)
    parser.add_argument("table", choices=["cache", "features", "estimates", "routes"])
    parser.add_argument("run", nargs="?")
    options = parser.parse_args()
    if options.table == "routes":
        routes(options.run)
    else:
        {"cache": cache, "features": features, "estimates": estimates}[options.table]()


if __name__ == "__main__":
    main()
