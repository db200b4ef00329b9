"""Our quick SAC configs beside Stable-Baselines3's SAC on RL Zoo's settings, for 60,000 steps of MuJoCo's tasks.

python benchmarks/locomotion.py                            # all four runs, which takes an hour
python benchmarks/locomotion.py hopper --sides lit_rl      # some of them again
"""

import json
import tempfile
from pathlib import Path

import gymnasium as gym
from filelock import FileLock
from learning import RESULTS, command
from report import hardware, make_parser, replace_table
from sides import mean_score, processor_time

TASKS = {"hopper": "Hopper-v5", "half-cheetah": "HalfCheetah-v5"}
STEPS, EPISODES, SEED = 60_000, 50, 0
STORED = RESULTS / "locomotion.json"


def train_ours(task):
    import lit_rl

    with tempfile.TemporaryDirectory() as run_dir:
        quiet = ["--evaluation.episodes=0", "--trainer.enable_progress_bar=false", "--model.threads=1"]
        command("fit", f"--config={task}/sac-quick", f"--seed_everything={SEED}", f"--run_dir={run_dir}", *quiet)
        agent = lit_rl.load(run_dir)
    assert agent.env_steps == STEPS
    return agent


def train_sb3(task):
    import torch
    from stable_baselines3 import SAC

    torch.set_num_threads(1)
    return SAC("MlpPolicy", TASKS[task], learning_starts=10_000, seed=SEED, device="cpu").learn(STEPS)


SIDES = {"lit_rl": train_ours, "Stable-Baselines3": train_sb3}


def score(policy, env_id):
    envs = gym.make_vec(env_id, EPISODES, vectorization_mode="sync")
    return mean_score(envs, lambda obs: policy.predict(obs, deterministic=True)[0])


def stored():
    return json.loads(STORED.read_text()) if STORED.exists() else {}


def main():
    parser = make_parser(__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--sides", nargs="*", default=list(SIDES), choices=list(SIDES))
    options = parser.parse_args()
    for task in options.tasks:
        for side in options.sides:
            started = processor_time()
            policy = SIDES[side](task)
            result = {"seconds": round(processor_time() - started), "score": round(score(policy, TASKS[task]))}
            print(task, side, result, flush=True)
            with FileLock(Path(tempfile.gettempdir()) / "lit-rl-results.lock"):
                results = {**stored(), f"{TASKS[task]}, {side}": {**result, "hardware": hardware()}}
                STORED.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
    rows = [[*name.split(", "), f"{run['score']:,}", f"{run['seconds']:,}"] for name, run in stored().items()]
    machines = "; ".join({run["hardware"] for run in stored().values()})
    replace_table("robots.md", "locomotion", ["Task", "Side", "Return", "Seconds"], rows, machines)


if __name__ == "__main__":
    main()
