"""Our offline agents beside d3rlpy's: the same file, networks, batch and updates, in alternating slices."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import lightning as L
from d3rlpy_peer import SLICES, score
from learning import make_datasets
from lit_rl.callbacks import Evaluation
from sides import make_trainer

from lit_rl.cli.arguments import read_request
from lit_rl.cli.parser import FitCLI
from lit_rl.runs.options.recipes import to_plain

SEEDS = range(3)
PLAIN_CQL = [  # as d3rlpy's DiscreteCQL is
    *(
        "--model.dueling=false",
        "--model.layer_norm=false",
        "--model.head={class_path: MeanHead, init_args: {kappa: 1}}",
    ),
    *("--model.n_step=1", "--model.target_every_updates=100", "--model.target_tau=1", "--model.lr_scheduler=null"),
    "--model.reward_scale=1",
]
AS_D3RLPY = ["--model.layer_norm=false", "--model.reward_scale=0.1"]  # it takes one fixed factor
CONTROL = [f"{task}-offline/{agent}" for task in ("pendulum", "hopper") for agent in ("bc", "iql", "td3bc")]


class _TakeTurns(L.Callback):
    def __init__(self, peer):
        self.peer, self.ours, self.peers = peer, [], []

    def on_train_epoch_start(self, trainer, agent):
        self.since, self.updates = time.process_time(), trainer.global_step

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


def trained(agent, data, episodes, *callbacks):
    """Its score."""
    with tempfile.TemporaryDirectory() as directory:
        make_trainer(directory, "cpu", *callbacks, Evaluation(episodes=0)).fit(agent, data)
    return score(lambda obs: agent.predict(obs)[0], data.make_env.env, episodes)


def race(python, agent, data, seed, episodes):
    settings = json.dumps([type(agent).__name__, to_plain(agent.arguments), to_plain(data.arguments), seed, episodes])
    command = [python, Path(__file__).with_name("d3rlpy_peer.py"), settings]
    with subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:
        answer(peer)  # it has loaded
        ours = trained(agent, data, episodes, turns := _TakeTurns(peer))
        return turns.ours, turns.peers, ours, answer(peer)


def described(scores):
    return f"**{statistics.median(scores):.4g}** ({', '.join(f'{one:.4g}' for one in scores)})"


def compared(python, config, flags, episodes):
    """The cells for speed and for scores, each ours and then the peer's."""
    ours, peers, *scores = zip(
        *(race(python, *made(config, flags, seed), seed, episodes) for seed in SEEDS), strict=True
    )
    ours, peers = ([rate for run in side for rate in run] for side in (ours, peers))
    ratio = statistics.median(one / other for one, other in zip(ours, peers, strict=True))
    speeds = [f"{statistics.median(ours):,.0f} (**{ratio:.2f}×**)", f"{statistics.median(peers):,.0f}"]
    return speeds, list(map(described, scores))


def measure(options):
    make_datasets(["cartpole-offline/cql"])
    speeds, scores = compared(options.d3rlpy_python, "cartpole-offline/cql", PLAIN_CQL, 100)
    return ["", "lit_rl", "d3rlpy"], [["Updates a second", *speeds], ["Median score (seeds 0, 1, 2)", *scores]]


def measure_control(options):
    make_datasets(configs := options.only or CONTROL)
    rows = []
    for config in configs:
        if config.endswith("/bc"):
            speeds, scores = ["", ""], [described([trained(*made(config, [], seed), 50) for seed in SEEDS]), ""]
        else:
            own = "--model.inverse_temperature=3" if config.endswith("/iql") else "--model.saturation_weight=0"
            speeds, scores = compared(options.d3rlpy_python, config, [*AS_D3RLPY, own], 50)
        rows.append([f"`{config}`", *scores, *speeds])
        print(rows[-1], flush=True)
    return ["Config", "Return (seeds 0, 1, 2)", "d3rlpy's", "Updates a second", "d3rlpy's"], rows
