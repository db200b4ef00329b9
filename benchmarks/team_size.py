"""What a step of training costs with 10 and with 100 players who talk. It rewrites the table in the manual.

python benchmarks/team_size.py
"""

import tempfile
import time

import lightning as L
from lit_rl.callbacks import Evaluation
from report import hardware, make_parser, replace_table

import lit_rl

PLAYERS = (10, 100)
COPIES = 16
LENGTH = 16
ROLLOUTS = 8


class Stopwatch(L.Callback):
    """Notes the processor time and the steps after each update."""

    def __init__(self):
        self.readings = []

    def on_train_batch_end(self, trainer, agent, *_):
        self.readings.append((time.process_time(), agent.env_steps))


def microseconds_a_step(join, players):
    """With acting and learning, after the first rollout."""
    agent = lit_rl.PPO(communication=join and lit_rl.Communication(join), passes=1, threads=1)
    steps = ROLLOUTS * COPIES * LENGTH
    data = lit_rl.RolloutDataModule(
        "lit_rl/PredatorPrey-v0",
        steps,
        steps_per_epoch=steps,
        num_envs=COPIES,
        rollout_length=LENGTH,
        env_kwargs={"difficulty": "hard", "predators": players, "indices": True},
    )
    stopwatch = Stopwatch()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [stopwatch, Evaluation(episodes=0)]
        L.Trainer(max_epochs=-1, callbacks=callbacks, default_root_dir=folder, **quiet).fit(agent, data)
    time_at = {steps: seconds for seconds, steps in stopwatch.readings}
    return 1e6 * (time_at[steps] - time_at[COPIES * LENGTH]) / (steps - COPIES * LENGTH)


def main():
    make_parser(__doc__).parse_args()
    rows = []
    for join in (None, "mean", "max", "attention"):
        few, many = (microseconds_a_step(join, players) for players in PLAYERS)
        rows.append([f"`{join}`" if join else "No messages", f"{few:,.0f}", f"{many:,.0f}", f"{many / few:.1f}×"])
    header = ["Join", *(f"{players} players (µs)" for players in PLAYERS), "Growth"]
    replace_table("agents/communication.md", "team-size", header, rows, hardware())


if __name__ == "__main__":
    main()
