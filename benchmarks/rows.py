"""The configs that `learning.py` trains, and how each is scored."""

from typing import NamedTuple


class Measure(NamedTuple):
    label: str
    metric: str  # a key of `lit-rl evaluate --json`
    goal: float | None = None
    flags: tuple[str, ...] = ()

    @property
    def lower_is_better(self):
        return self.metric in ("length_mean", "loss_rate")


class Row(NamedTuple):
    seeds: int
    episodes: int
    measures: tuple[Measure, ...]  # the first is also drawn as a curve
    beside_random: bool = False


def returns(seeds, goal=None, episodes=100, beside_random=False):
    return Row(seeds, episodes, (Measure("return", "return_mean", goal),), beside_random)


def wins(seeds, goal):
    return Row(seeds, 1000, (Measure("wins against random play", "win_rate", goal),))


def team(seeds, label, metric, goal=None):
    both = (Measure(f"{label}, greedy", metric, goal), Measure(f"{label}, sampled", metric, None, ("--sampled",)))
    return Row(seeds, 500, both, beside_random=True)


TICTACTOE = tuple(
    Measure(f"losses to {name} play in seat {seat}", "loss_rate", 0.01, (f"--opponent={opponent}", f"--seat={seat}"))
    for name, opponent in (("random", "random"), ("perfect", "lit_rl.envs:perfect_tictactoe"))
    for seat in range(2)
)

TABLES = {
    "replay": {
        "cartpole/dqn": returns(5, 475),
        "cartpole/dqn-quick": returns(5, 475),
        "cartpole/qrdqn": returns(5, 475),
        "acrobot/qrdqn": returns(3, -90),
        "lunarlander/qrdqn": returns(3, 200),
        "taxi/dqn": returns(3, 7),
        "cartpole/c51": returns(3, 475),
        "cartpole/iqn": returns(3, 475),
        "cartpole/fqf": returns(3, 475),
        "cartpole/rainbow": returns(3, 475),
        "mountaincar/rainbow": returns(3, -115),
        "minatar-breakout/rainbow": returns(3, 12),
        "pendulum/cqn": returns(3, -200),
        "pendulum/sac": returns(3, -200),
        "pendulum/td3": returns(3, -200),
        "cartpole/sac": returns(3, 475),
        "dmc-cartpole-swingup/cqn": returns(3, 800),
        "dmc-cartpole-swingup/cqnas": returns(3, 800),
        "dmc-cup-catch/cqn": returns(3, 900),
        "dmc-walker-walk/cqn": returns(1, 700),
    },
    "memory-and-games": {
        "popgym-repeat-previous/r2d2": returns(3, 0.9),
        "popgym-repeat-previous/dqn": returns(3),
        "popgym-position-cartpole/r2d2": returns(3, 0.9),
        "popgym-position-cartpole/dqn": returns(3),
        "tictactoe/dqn": Row(3, 1000, TICTACTOE),
        "connect-four/rainbow": wins(3, 0.9),
        "backgammon/dqn": wins(3, 0.65),
        "hanabi-small/r2d2": returns(3, 3, 1000, beside_random=True),
        "hanabi-small/r2d2-vdn": returns(3, 3, 1000),
    },
    "on-policy": {
        "cartpole/ppo": returns(3, 475, 500),
        "pendulum/ppo": returns(3, -200, 500),
        "taxi/ppo": returns(3, 7, 500),
        "cartpole/pqn": returns(3),
        "minatar-breakout/pqn": returns(3),
        "predator-prey-easy/ic3net": team(3, "steps", "length_mean", 9.5),
        "predator-prey-easy/iric": team(1, "steps", "length_mean"),
        "predator-prey-medium/ic3net": team(1, "steps", "length_mean", 16),
        "traffic-junction-easy/ic3net": team(3, "success", "success_rate", 0.9),
        "traffic-junction-easy/iric": team(1, "success", "success_rate"),
        "traffic-junction-medium/ic3net": team(1, "success", "success_rate"),
        "simple-spread/ic3net": team(1, "return", "return_mean"),
        "simple-spread/ppo": team(1, "return", "return_mean"),
    },
    "from-data": {
        "mountaincar-sparse/cqn": Row(3, 100, (Measure("success", "success_rate", 0.9),)),
        "mountaincar-sparse/cqn-no-demos": Row(3, 100, (Measure("success", "success_rate"),)),
        "cartpole-offline/cql": returns(3, 450),
        "cartpole-offline/bcq": returns(3, 450),
    },
}
ROWS = {config: row for table in TABLES.values() for config, row in table.items()}
