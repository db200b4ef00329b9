"""CQL beside d3rlpy's DiscreteCQL: the same file, network, batch and updates, in alternating slices."""

import runpy
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import lightning as L
from d3rlpy_peer import BATCH, DATASET, LR, SLICE_UPDATES, SLICES, TARGET_PERIOD, WIDTHS, score
from lit_rl.callbacks import Evaluation
from sides import make_trainer

import lit_rl

HERE = Path(__file__).parent
SEEDS = range(3)


class _TakeTurns(L.Callback):
    def __init__(self, peer):
        self.peer, self.ours, self.peers = peer, [], []

    def on_train_epoch_start(self, trainer, agent):
        self.since = time.perf_counter()

    def on_train_epoch_end(self, trainer, agent):
        self.ours.append(SLICE_UPDATES / (time.perf_counter() - self.since))
        print(file=self.peer.stdin, flush=True)
        self.peers.append(SLICE_UPDATES / answer(self.peer))


def answer(peer):
    """The peer's next number. Its own log shares the stream."""
    for line in peer.stdout:
        if line.startswith("answer "):
            return float(line.split()[1])
    raise RuntimeError("d3rlpy_peer.py failed. Is d3rlpy installed for --d3rlpy-python?")


def race(python, seed):
    L.seed_everything(seed, verbose=False)
    plain = {"dueling": False, "layer_norm": False, "head": lit_rl.MeanHead(kappa=1.0), "normalize_obs": True}
    agent = lit_rl.CQL(hidden_sizes=WIDTHS, lr=LR, target_every_updates=TARGET_PERIOD, **plain)
    data = lit_rl.OfflineDataModule(DATASET, SLICES * SLICE_UPDATES, updates_per_epoch=SLICE_UPDATES, batch_size=BATCH)
    command, pipes = [python, HERE / "d3rlpy_peer.py", str(seed)], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as peer, tempfile.TemporaryDirectory() as directory:
        answer(peer)  # it has loaded
        turns = _TakeTurns(peer)
        make_trainer(directory, "cpu", turns, Evaluation(episodes=0)).fit(agent, data)
        theirs = answer(peer)
    return turns.ours, turns.peers, score(lambda obs: agent.predict(obs)[0]), theirs


def measure(options):
    runpy.run_path(str(HERE.parent / "examples" / "make_datasets.py"), run_name="__main__")
    ours, peers, *scores = zip(*(race(options.d3rlpy_python, seed) for seed in SEEDS), strict=True)
    ours, peers = ([rate for run in side for rate in run] for side in (ours, peers))
    ratio = statistics.median(one / other for one, other in zip(ours, peers, strict=True))
    described = [f"**{statistics.median(side):.4g}** ({', '.join(f'{one:.4g}' for one in side)})" for side in scores]
    speeds = [f"{statistics.median(ours):,.0f} (**{ratio:.2f}×**)", f"{statistics.median(peers):,.0f}"]
    return ["", "lit_rl", "d3rlpy"], [["Updates a second", *speeds], ["Median score (seeds 0, 1, 2)", *described]]
