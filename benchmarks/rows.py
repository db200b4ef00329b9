"""The configs that `learning.py` trains, and how each is scored."""

from typing import NamedTuple


class Measure(NamedTuple):
    label: str
    metric: str  # a key of `lit-rl evaluate --json`, or else what training logged last, as a rule under `eval/`
    flags: tuple[str, ...] = ()


class Row(NamedTuple):
    seeds: int
    episodes: int
    measures: tuple[Measure, ...]  # the first is also drawn as a curve
    beside_random: bool = False
    shortened: tuple[str, ...] = ()  # flags that fit a GPU's config to a CPU


def returns(seeds, episodes=100, beside_random=False):
    return Row(seeds, episodes, (Measure("return", "return_mean"),), beside_random)


def successes(seeds):
    return Row(seeds, 50, (Measure("success", "success_rate"),))


def wins(seeds):
    return Row(seeds, 1000, (Measure("wins against random play", "win_rate", ("--opponent=random",)),))


def team(seeds, label, metric):
    both = (Measure(f"{label}, greedy", metric), Measure(f"{label}, sampled", metric, ("--sampled",)))
    return Row(seeds, 500, both, beside_random=True)


def talking(seeds, first, *others):
    muted = Measure(f"{first.label}, muted", first.metric, ("--muted",))
    return Row(seeds, 500, (first, *others, muted))


SUCCESS = Measure("success", "success_rate")
STEPS = Measure("steps", "length_mean")
TRAFFIC = (Measure("success", "success_rate"), Measure("cars that get through", "info/final_cars_through_mean"))
GATES = (Measure("return", "return_mean"), Measure("open gates at the end of training", "train/gate_open_rate"))

TICTACTOE = tuple(
    Measure(f"losses to {name} play in seat {seat}", "loss_rate", (f"--opponent={opponent}", f"--seat={seat}"))
    for name, opponent in (("random", "random"), ("perfect", "lit_rl.envs:perfect_tictactoe"))
    for seat in range(2)
)

TAG = tuple(
    Measure(label, f"{group}/return_mean", (f"--opponent={{{at_random}}}",))
    for label, group, at_random in (
        ("predators' return against random prey", "adversary", "agent: random"),
        ("random play: the predators' return", "adversary", "agent: random, adversary: random"),
        ("prey's return against random predators", "agent", "adversary: random"),
        ("random play: the prey's return", "agent", "agent: random, adversary: random"),
    )
)
AGAINST_SEARCH = (
    Measure("wins against random play", "win_rate", ("--opponent=random",)),
    Measure("wins against MCTS at 100 simulations", "win_rate", ("--opponent=mcts-100",)),
    Measure("losses to it", "loss_rate", ("--opponent=mcts-100",)),
)
WITH_SEARCH = tuple(
    Measure(f"wins against `{opponent}`, {label}", "win_rate", (f"--opponent={opponent}", f"--simulations={count}"))
    for opponent, count, label in (
        ("mcts-100", 32, "32 simulations"),
        ("mcts-100", 0, "no search"),
        ("mcts-1000", 32, "32 simulations"),
    )
)
POKER = (Measure("exploitability", "exploitability"), Measure("chips against random play", "return_mean"))
PAPER_ON_CPU = ("--data.batch_size=32", "--data.total_steps=5000")

TABLES = {
    "q-learning": {
        "cartpole/dqn": returns(10),
        "cartpole/dqn-quick": returns(10),
        "cartpole/qrdqn": returns(10),
        "acrobot/qrdqn": returns(10),
        "lunarlander/qrdqn": returns(5),
        "taxi/dqn": returns(10),
        "cartpole/c51": returns(10),
        "cartpole/iqn": returns(10),
        "cartpole/fqf": returns(10),
        "cartpole/rainbow": returns(10),
        "mountaincar/rainbow": returns(10),
        "minatar-breakout/rainbow": returns(3),
        "pong/dqn": returns(1, 20),
    },
    "coarse-to-fine": {
        "pendulum/cqn": returns(10),
        "dmc-cartpole-swingup/cqn": returns(5),
        "dmc-cartpole-swingup/cqnas": returns(5),
        "dmc-cartpole-swingup-pixels/cqn": returns(1, 20),
        "dmc-cup-catch/cqn": returns(5),
        "dmc-walker-walk/cqn": returns(5),
        "mountaincar-sparse/cqn": Row(10, 100, (Measure("success", "success_rate"),)),
        "mountaincar-sparse/cqn-no-demos": Row(10, 100, (Measure("success", "success_rate"),)),
    },
    "actor-critic": {
        "pendulum/sac": returns(10),
        "pendulum/td3": returns(10),
        "cartpole/sac": returns(10),
        "half-cheetah/sac-quick": returns(3),
        "hopper/sac-quick": returns(5),
        "hopper/sac": returns(1),
        "half-cheetah/simba": returns(3),
        "walker2d/simba": returns(3),
        "hopper/simba": returns(1),
        "envpool-half-cheetah/sac": returns(5, beside_random=True),
    },
    "ppo": {
        "cartpole/ppo": returns(10, 500),
        "pendulum/ppo": returns(10, 500),
        "taxi/ppo": returns(10, 500),
        "cartpole/ppo-native": returns(10),
        "vmas-balance/ppo": returns(5, beside_random=True),
    },
    "pqn": {
        "cartpole/pqn": returns(10),
        "minatar-breakout/pqn": returns(5),
    },
    "offline": {
        "cartpole-offline/cql": returns(10),
        "cartpole-offline/bcq": returns(10),
        "pendulum-offline/bc": returns(10),
        "pendulum-offline/iql": returns(10),
        "pendulum-offline/td3bc": returns(10),
        "hopper-offline/bc": returns(10, 50),
        "hopper-offline/iql": returns(10, 50),
        "hopper-offline/td3bc": returns(10, 50),
    },
    "memory": {
        "popgym-repeat-previous/r2d2": returns(10),
        "popgym-repeat-previous/ppo": returns(10),
        "popgym-repeat-previous/dqn": returns(10),
        "popgym-repeat-previous-medium/ppo": returns(10),
        "popgym-repeat-previous-medium/ppo-lstm": returns(10),
        "popgym-position-cartpole/r2d2": returns(10),
        "popgym-position-cartpole/ppo": returns(10),
        "popgym-position-cartpole/dqn": returns(10),
        "pendulum-no-velocity/sac": returns(10),
        "pendulum-no-velocity/sac-no-memory": returns(10),
    },
    "games": {
        "tictactoe/dqn": Row(5, 1000, TICTACTOE),
        "connect-four/rainbow": wins(10),
        "connect-four/ppo": Row(5, 500, AGAINST_SEARCH),
        "backgammon/dqn": wins(5),
        "backgammon/ppo": wins(1),
        "hanabi-small/r2d2": returns(5, 1000, beside_random=True),
        "hanabi-small/r2d2-vdn": returns(5, 1000),
        "hanabi-small/mappo": returns(5, 1000),
    },
    "search": {
        "connect-four/alphazero": Row(3, 200, WITH_SEARCH),
        "breakthrough/alphazero": Row(5, 100, WITH_SEARCH[:2]),
        "backgammon/afterstate-td": wins(3),
    },
    "live": {
        "kuhn-poker/ppo": Row(10, 1000, POKER),
        "leduc-poker/ppo": Row(3, 1000, POKER),
        "tiny-bridge/ppo": Row(10, 1000, (Measure("points against a random side", "return_mean"),)),
        "hanabi-small/ppo": returns(5, 1000),
    },
    "teams": {
        "speaker-listener/mappo": returns(5, 300, beside_random=True),
        "speaker-listener/ppo": returns(5, 300),
        "simple-spread/mappo": returns(5, 300, beside_random=True),
        "simple-spread/ppo": returns(5, 300),
        "simple-tag/mappo": Row(5, 200, TAG),
        "foraging/qmix": returns(1, 500, beside_random=True),
        "foraging/vdn": returns(2, 500),
    },
    "communication": {
        "predator-prey-hard/ppo": talking(5, STEPS),
        "predator-prey-hard/ppo-silent": Row(5, 500, (STEPS,)),
        "traffic-junction-hard/ppo": talking(3, *TRAFFIC),
        "traffic-junction-hard/ppo-silent": Row(5, 500, TRAFFIC),
        "traffic-junction-medium/ppo": talking(5, *TRAFFIC),
        "traffic-junction-medium/ppo-silent": Row(10, 500, TRAFFIC),
        "predator-prey-modes/competitive": talking(5, *GATES),
        "predator-prey-modes/competitive-silent": Row(10, 500, GATES[:1]),
        "predator-prey-modes/cooperative": talking(5, *GATES),
        "predator-prey-modes/cooperative-silent": Row(10, 500, GATES[:1]),
    },
    "ic3net": {
        "predator-prey-easy/ic3net": team(5, "steps", "length_mean"),
        "predator-prey-easy/commnet": team(5, "steps", "length_mean"),
        "predator-prey-easy/ic": team(5, "steps", "length_mean"),
        "predator-prey-easy/iric": team(5, "steps", "length_mean"),
        "predator-prey-medium/ic3net": team(1, "steps", "length_mean"),
        "traffic-junction-easy/ic3net": team(5, "success", "success_rate"),
        "traffic-junction-easy/commnet": team(5, "success", "success_rate"),
        "traffic-junction-easy/ic": team(5, "success", "success_rate"),
        "traffic-junction-easy/iric": team(5, "success", "success_rate"),
        "traffic-junction-medium/ic3net": team(1, "success", "success_rate"),
        "simple-spread/ic3net": team(5, "return", "return_mean"),
    },
    "slalom": {
        "slalom/flow-bc": Row(10, 200, (SUCCESS, Measure("success, sampled", "success_rate", ("--sampled",)))),
        "slalom/bc": Row(10, 200, (SUCCESS,)),
        "slalom/cqnas": Row(5, 200, (SUCCESS,)),
        "slalom/cqn": Row(10, 200, (SUCCESS,)),
        "slalom/sac-takeover": Row(
            10, 200, (SUCCESS, Measure("share of training steps taken over", "train/intervention_share"))
        ),
    },
    "noisy": {
        "metaworld-push-noisy/cqnas": successes(3),
        "metaworld-push-noisy/bc": successes(10),
        "metaworld-push-noisy/flow-bc": successes(10),
        "metaworld-push-noisy/rlpd": successes(3),
        "metaworld-sweep-noisy/cqnas": successes(3),
        "metaworld-sweep-noisy/bc": successes(10),
        "metaworld-sweep-noisy/flow-bc": successes(10),
        "metaworld-push-noisy-camera/cqnas": successes(1),
        "metaworld-push-noisy-camera/cqnas-dinov2": successes(1),
    },
    "robots": {
        "metaworld-push/cqn": successes(5),
        "metaworld-push/cqnas": successes(5),
        "metaworld-push/rlpd": successes(5),
        "metaworld-push/bc": successes(10),
        "metaworld-push/cqn-no-demos": successes(10),
        "metaworld-pick-place/cqn": successes(5),
        "metaworld-pick-place/cqnas": successes(5),
        "metaworld-pick-place/rlpd": successes(5),
        "metaworld-pick-place/bc": successes(10),
        "metaworld-pick-place/cqn-no-demos": successes(10),
        "metaworld-door-open/cqn": successes(10),
        "metaworld-push-camera/cqn": successes(1),
        "metaworld-push-camera/cqnas-paper": Row(
            1, 50, (Measure("success, shortened", "success_rate"),), shortened=PAPER_ON_CPU
        ),
        "metaworld-push-camera/bc": successes(5),
        "fetch-reach/sac": successes(10),
        "fetch-reach/cqn": successes(10),
    },
}
PAGES = {
    "memory": "memory.md",
    "games": "games.md",
    "live": "games.md",
    "robots": "robots.md",
    "slalom": "robots.md",
    "noisy": "robots.md",
}  # any other has its own in agents/
ROWS = {config: row for table in TABLES.values() for config, row in table.items()}
