"""This checkout beside an earlier commit: whether the same seeds give the same weights, and the default path's speed.

python benchmarks/against_commit.py 7631b58

The two versions run in processes of their own and take turns, an epoch each, so that both meet the same noise.
"""

import argparse
import hashlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from report import hardware, make_parser, markdown

EPOCHS = 20
# Defaults differ between commits, so those that have changed are given.
FIXED = {"normalize_obs": False, "reward_scale": 1.0, "lr_scheduler": None}
SMALL = {"hidden_sizes": [64, 64]}
EPSILON = {"class_path": "EpsilonGreedy", "init_args": {"decay_steps": 10_000}}
SUPPORT = {"class_path": "CategoricalHead", "init_args": {"v_min": -10, "v_max": 10}}
PLAIN = {"dueling": False, "double": False, "layer_norm": False, "n_step": 1, "exploration": EPSILON, **SMALL}
REPLAY = {"batch_size": 128, "warmup_steps": 100, "updates_per_step": 0.25}
ONE_ENV = {**REPLAY, "num_envs": 1, "batch_size": 32}
PRIORITIES = {"sampler": {"class_path": "PrioritizedSampler", "init_args": {"anneal_steps": 100_000}}}

# The agent, its options, the environment, the steps of an epoch, and the DataModule's options.
WORK = {
    "DQN, 1 environment, batch 32": ("DQN", PLAIN, "CartPole-v1", 400, ONE_ENV),
    "Rainbow, 8 environments": ("Rainbow", {"head": SUPPORT, **SMALL}, "CartPole-v1", 200, {**REPLAY, **PRIORITIES}),
    "CQN": ("CQN", SMALL, "Pendulum-v1", 200, ONE_ENV),
    "R2D2": ("R2D2", {}, "CartPole-v1", 120, {**ONE_ENV, **PRIORITIES}),
    "SAC": ("SAC", {"temperature": 0.2, "layer_norm": False, **SMALL}, "Pendulum-v1", 200, ONE_ENV),
    "PPO": (
        "PPO",
        {"passes": 4, "normalize_values": False},
        "CartPole-v1",
        2048,
        {"rollout_length": 512, "num_envs": 2, "batch_size": 256},
    ),
    "IC3Net": ("IC3Net", {}, "lit_rl/PredatorPrey-v0", 1600, {}),
}


def train(row):
    """One side. It prints the seconds of each epoch and waits for a line, and at the end prints its weights' hash."""
    import lightning as L
    from lit_rl.callbacks import Evaluation, ProgressBar

    import lit_rl

    class TakeTurns(L.Callback):
        def on_train_epoch_start(self, *_):
            input()
            self.started = time.process_time()

        def on_train_epoch_end(self, *_):
            print(time.process_time() - self.started, flush=True)

    name, options, env, steps, data_options = WORK[row]
    L.seed_everything(0, verbose=False)
    agent = getattr(lit_rl, name)(**FIXED, **options)
    data = getattr(lit_rl, agent.usual_data)(env, (EPOCHS + 1) * steps, steps_per_epoch=steps, **data_options)
    callbacks, logger = [TakeTurns(), Evaluation(episodes=0), ProgressBar()], lit_rl.MetricsFile(".")
    quiet = {"enable_checkpointing": False, "enable_model_summary": False, "log_every_n_steps": 250}
    L.Trainer(accelerator="cpu", max_epochs=EPOCHS, callbacks=callbacks, logger=logger, **quiet).fit(agent, data)
    # Sorted by content, so that neither their names nor their order matter.
    weights = b"".join(sorted(tensor.detach().numpy().tobytes() for tensor in agent.parameters()))
    print(hashlib.sha256(weights).hexdigest(), agent.global_step, flush=True)


def compare(row, earlier):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    sides = [
        subprocess.Popen(
            [sys.executable, Path(__file__).resolve(), "--side", row],
            cwd=tempfile.mkdtemp(dir=earlier),
            env={**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": path},
            **pipes,
        )
        for path in (str(earlier), "")
    ]
    ratios = []
    for _ in range(EPOCHS):
        theirs, ours = (float(_turn(side)) for side in sides)
        ratios.append(theirs / ours)
    theirs, ours = (side.communicate()[0].split() for side in sides)
    print(row, "is done", file=sys.stderr)
    return [
        row,
        f"{statistics.median(ratios[1:]):.2f}×",
        f"{'equal' if theirs == ours else 'differ'} after {ours[1]} updates",
    ]


def _turn(side):
    print(file=side.stdin, flush=True)
    return side.stdout.readline()


def main():
    parser = make_parser(__doc__)
    parser.add_argument("commit", nargs="?", default="HEAD")
    parser.add_argument("--only", nargs="+", choices=WORK, metavar="ROW", help="measure only these rows")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        return train(options.side)
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", options.commit], check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for name in ("callbacks", "configs"):
            shutil.move(Path(folder, name), Path(folder, "lit_rl"))
        rows = [compare(row, Path(folder)) for row in options.only or WORK]
    print(markdown(["Work", f"Speed over {options.commit}'s", "Weights"], rows))
    print(f"\nMeasured on {hardware()}, 1 thread.")


if __name__ == "__main__":
    main()
