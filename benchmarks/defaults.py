"""Trains our agents and Stable-Baselines3's with no tuning, and rewrites the table in the manual.

python benchmarks/defaults.py                        # every task and side
python benchmarks/defaults.py Reacher --sides ours   # a part; the table keeps the rest
python benchmarks/defaults.py --report               # only rewrite the table
"""

import functools
import json
import re
import statistics
import tempfile
import time

import lightning as L
import stable_baselines3
import torch
from learning import RESULTS, machines_of
from lit_rl.callbacks import Evaluation
from report import hardware, make_parser, replace_table
from stable_baselines3.common.preprocessing import is_image_space
from untuned_tasks import TASKS, make_env

import lit_rl

SEEDS = range(3)
EPISODES = 30
FIRST_EPISODE_SEED = 10**6
MAX_EPISODE_STEPS = 5_000


def train_sb3(name, seed):
    task = TASKS[name]
    env = make_env(name)
    policy = "CnnPolicy" if is_image_space(env.observation_space) else "MlpPolicy"
    return getattr(stable_baselines3, task.agent)(policy, env, seed=seed, device="cpu").learn(task.steps)


def train_ours(name, seed):
    """Checkpoints and logs are written as usual. Only evaluation is off, as the other side has none."""
    task = TASKS[name]
    L.seed_everything(seed, verbose=False)
    agent = getattr(lit_rl, task.agent)()
    data = getattr(lit_rl, agent.usual_data)(functools.partial(make_env, name), task.steps)
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [Evaluation(episodes=0)]
        L.Trainer(accelerator="cpu", max_epochs=-1, default_root_dir=folder, callbacks=callbacks, **quiet).fit(
            agent, data
        )
    return agent


SIDES = {"sb3": train_sb3, "ours": train_ours}


def mean_return(policy, name):
    """One loop for both libraries, on the same episodes, in the task's usual reward units."""
    total = 0.0
    with TASKS[name].make() as env:
        for episode in range(EPISODES):
            obs, _ = env.reset(seed=FIRST_EPISODE_SEED + episode)
            for _ in range(MAX_EPISODE_STEPS):
                action, _ = policy.predict(obs, deterministic=True)
                obs, reward, terminated, truncated, _ = env.step(action if action.ndim else action.item())
                total += float(reward)
                if terminated or truncated:
                    break
    return total / EPISODES


def measure(name, side):
    torch.set_num_threads(1)
    runs = []
    for seed in SEEDS:
        started = time.process_time()
        policy = SIDES[side](name, seed)
        seconds = round(time.process_time() - started, 1)
        runs.append({"return": round(mean_return(policy, name), 3), "seconds": seconds, "hardware": hardware()})
        print(f"{name}, {side}, seed {seed}: {runs[-1]['return']} in {seconds} s", flush=True)
    path_of(name, side).parent.mkdir(exist_ok=True)
    path_of(name, side).write_text("[\n" + ",\n".join(f" {json.dumps(run)}" for run in runs) + "\n]\n")


def path_of(name, side):
    stem = "-".join(re.findall("[a-z0-9]+", name.lower()))
    return RESULTS / "defaults" / f"{stem}-{side}.json"


def median_of(runs, key):
    return statistics.median(run[key] for run in runs)


def scores(runs):
    each = ", ".join(f"{run['return']:.4g}" for run in runs)
    return f"**{median_of(runs, 'return'):.4g}** ({each})"


def report():
    rows = []
    measured = {"lit_rl": [], "stable_baselines3": []}
    for name, task in TASKS.items():
        if not all(path_of(name, side).exists() for side in SIDES):
            continue
        theirs, ours = (json.loads(path_of(name, side).read_text()) for side in SIDES)
        measured["lit_rl"] += ours
        measured["stable_baselines3"] += theirs
        seconds = f"{median_of(ours, 'seconds'):.0f}"
        held_out = "yes" if task.held_out else ""
        rows.append([name, task.agent, f"{task.steps:,}", held_out, scores(theirs), scores(ours), seconds])
    header = ["Task", "Agent", "Steps", "Held out", "Stable-Baselines3", "lit_rl", "Our processor time (s)"]
    if rows:
        replace_table("from-sb3.md", "untuned", header, rows, machines_of(measured))


def main():
    parser = make_parser(__doc__)
    parser.add_argument("tasks", nargs="*", help="; ".join(TASKS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--report", action="store_true", help="train nothing")
    options = parser.parse_args()
    unknown = set(options.tasks) - set(TASKS)
    if unknown:
        parser.error(f"there is no row for {'; '.join(unknown)}")
    if not options.report:
        for name in options.tasks or TASKS:
            for side in options.sides:
                measure(name, side)
    report()


if __name__ == "__main__":
    main()
