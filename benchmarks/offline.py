"""Our offline agents beside d3rlpy's: the same file, networks, batch and updates, in alternating slices."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import lightning as L
import numpy as np
from d3rlpy_peer import SLICES, score
from learning import make_datasets
from lit_rl.callbacks import Evaluation
from sides import make_trainer

from lit_rl.cli.arguments import read_request
from lit_rl.cli.parser import FitCLI
from lit_rl.runs.options.recipes import to_plain

SEEDS = range(3)
# d3rlpy's networks have no LayerNorm, and it takes one fixed factor for rewards.
AS_D3RLPY = ["--model.layer_norm=false", "--model.reward_scale=0.1"]
# Each config, and the flags that make it the same method as d3rlpy's.
ROWS = {
    "cartpole-offline/cql": [
        "--model.dueling=false",
        "--model.layer_norm=false",
        "--model.head={class_path: MeanHead, init_args: {kappa: 1}}",
        "--model.n_step=1",
        "--model.target_every_updates=100",
        "--model.target_tau=1",
        "--model.lr_scheduler=null",
        "--model.reward_scale=1",
    ],
    "hopper-offline/iql": [*AS_D3RLPY, "--model.inverse_temperature=3"],
    "hopper-offline/td3bc": [*AS_D3RLPY, "--model.saturation_weight=0"],
}
EPISODES = 50


class _TakeTurns(L.Callback):
    def __init__(self, peer):
        self.peer = peer
        self.ours = []
        self.peers = []

    def on_train_epoch_start(self, trainer, agent):
        self.since = time.process_time()
        self.updates = trainer.global_step

    def on_train_epoch_end(self, trainer, agent):
        updates = trainer.global_step - self.updates
        self.ours.append(updates / (time.process_time() - self.since))
        print(file=self.peer.stdin, flush=True)
        self.peers.append(updates / answer(self.peer))


def answer(peer):
    """The peer's next number. Its own log shares the stream."""
    for line in peer.stdout:
        if line.startswith("answer "):
            return float(line.split()[1])
    raise RuntimeError("d3rlpy_peer.py failed. Is d3rlpy installed for --d3rlpy-python?")


def made(config, flags, seed):
    cli = FitCLI(read_request([f"--config={config}", *flags, f"--seed_everything={seed}"]))
    cli.config.data.updates_per_epoch = cli.config.data.total_updates // SLICES
    parts = cli.parser.instantiate(cli.config)
    return parts.model, parts.data


def race(python, config, seed):
    """The rates of each slice and the score, ours and then the peer's."""
    agent, data = made(config, ROWS[config], seed)
    settings = json.dumps([type(agent).__name__, to_plain(agent.arguments), to_plain(data.arguments), seed, EPISODES])
    command = [python, Path(__file__).with_name("d3rlpy_peer.py"), settings]
    with subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:
        answer(peer)  # it has loaded
        turns = _TakeTurns(peer)
        with tempfile.TemporaryDirectory() as directory:
            make_trainer(directory, "cpu", turns, Evaluation(episodes=0)).fit(agent, data)
        ours = score(lambda obs: agent.predict(obs)[0], data.make_env.env, EPISODES)
        return turns.ours, ours, turns.peers, answer(peer)


def described(scores):
    return f"**{statistics.median(scores):.4g}** ({', '.join(f'{one:.4g}' for one in scores)})"


def row_of(python, config):
    races = [race(python, config, seed) for seed in SEEDS]
    our_rates, our_scores, their_rates, their_scores = zip(*races, strict=True)
    ratio = np.median(np.divide(our_rates, their_rates))
    speeds = [f"{np.median(our_rates):,.0f} (**{ratio:.2f}×**)", f"{np.median(their_rates):,.0f}"]
    return [f"`{config}`", *speeds, described(our_scores), described(their_scores)]


def measure(options):
    configs = options.only or ROWS
    make_datasets(configs)
    rows = [row_of(options.d3rlpy_python, config) for config in configs]
    return ["Config", "Updates a second", "d3rlpy's", "Return (seeds 0, 1, 2)", "d3rlpy's"], rows
