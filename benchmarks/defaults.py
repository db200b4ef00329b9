"""Trains our agents and Stable-Baselines3's with no tuning, on tasks that have no packaged config.

python benchmarks/defaults.py                             # every task and side
python benchmarks/defaults.py Reacher-v5 --sides general  # a part; the table keeps the rest
python benchmarks/defaults.py --report                    # only rewrite the table
"""

import json
import statistics
import tempfile
import time
from pathlib import Path

from learning import RESULTS, command, machines_of
from report import hardware, make_parser, replace_table

SEEDS, EPISODES, FIRST_EPISODE_SEED = range(3), 50, 10**6
SIDES = ("sb3", "defaults", "general")
TASKS = {  # the agent, and the steps that each side gets
    "FrozenLake-v1": ("DQN", 50_000),
    "MinAtar/SpaceInvaders-v1": ("DQN", 100_000),
    "InvertedDoublePendulum-v5": ("PPO", 61_440),
    "Walker2d-v5": ("PPO", 102_400),
    "Swimmer-v5": ("PPO", 102_400),
    "InvertedPendulum-v5": ("SAC", 10_000),
    "Reacher-v5": ("SAC", 10_000),
    "Pusher-v5": ("TD3", 10_000),
}


def make_env(task):
    import gymnasium as gym

    if task.startswith("MinAtar/") and task not in gym.registry:
        from minatar.gym import register_envs

        register_envs()
    return gym.make(task)


def train(task, side, seed):
    """Returns something with Stable-Baselines3's `predict`."""
    import stable_baselines3

    import lit_rl

    agent, steps = TASKS[task]
    if side == "sb3":
        return getattr(stable_baselines3, agent)("MlpPolicy", make_env(task), seed=seed, device="cpu").learn(steps)
    with tempfile.TemporaryDirectory() as folder:
        chosen = f"--model={agent}" if side == "defaults" else f"--config={general_config(agent)}"
        flags = [f"--data.env={task}", f"--data.total_steps={steps}", f"--seed_everything={seed}"]
        command("fit", chosen, *flags, "--evaluation.episodes=0", "--trainer.accelerator=cpu", f"--run_dir={folder}")
        return lit_rl.load(folder)


def mean_return(policy, task):
    """One loop for both libraries, on the same episodes."""
    total = 0.0
    with make_env(task) as env:
        for episode in range(EPISODES):
            obs, ended = env.reset(seed=FIRST_EPISODE_SEED + episode)[0], False
            while not ended:
                action = policy.predict(obs, deterministic=True)[0]
                obs, reward, terminated, truncated, _ = env.step(action if action.ndim else action.item())
                total, ended = total + float(reward), terminated or truncated
    return total / EPISODES


def measure(task, side):
    import torch

    torch.set_num_threads(1)
    runs = []
    for seed in SEEDS:
        started = time.process_time()
        policy = train(task, side, seed)
        seconds = round(time.process_time() - started)
        runs.append({"return": round(mean_return(policy, task), 3), "seconds": seconds, "hardware": hardware()})
        print(f"{task}, {side}, seed {seed}: {runs[-1]['return']} in {seconds} s", flush=True)
    path_of(task, side).parent.mkdir(exist_ok=True)
    path_of(task, side).write_text("[\n" + ",\n".join(f" {json.dumps(run)}" for run in runs) + "\n]\n")


def general_config(agent):
    from lit_rl.cli.configs import packaged

    return name if (name := f"general/{agent.lower()}") in packaged() else None


def path_of(task, side):
    return RESULTS / "defaults" / f"{Path(task).name.lower()}-{side}.json"


def cell(runs):
    returns, seconds = [run["return"] for run in runs], statistics.median(run["seconds"] for run in runs)
    return f"**{statistics.mean(returns):.4g}** ({', '.join(f'{each:.4g}' for each in returns)}), {seconds} s"


def report():
    rows, measured = [], {}
    for task, (agent, steps) in TASKS.items():
        sides = [json.loads(path.read_text()) if (path := path_of(task, side)).exists() else [] for side in SIDES]
        measured[task] = [run for runs in sides for run in runs]
        rows.append([task, agent, f"{steps:,}", *(cell(runs) if runs else "" for runs in sides)])
    header = ["Task", "Agent", "Steps", "Stable-Baselines3's defaults", "Our defaults", "Our `general/` config"]
    replace_table("from-sb3.md", "untuned", header, rows, machines_of(measured))


def main():
    parser = make_parser(__doc__)
    parser.add_argument("tasks", nargs="*", help=", ".join(TASKS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--report", action="store_true", help="train nothing")
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(f"there is no row for {', '.join(unknown)}")
    for task in [] if options.report else options.tasks or TASKS:
        for side in options.sides:
            if side != "general" or general_config(TASKS[task][0]):
                measure(task, side)
    report()


if __name__ == "__main__":
    main()
