"""`lit-rl evaluate`."""

import contextlib
import json

from lit_rl.cli.saved_policy import check_fit, count, make_parser, note_cap, open_run

MAX_ENVS = 20


def run(argv: list[str]) -> None:
    parser = make_parser("evaluate", "Score the greedy policy on episodes that training never saw.")
    parser.add_argument("--episodes", type=count, default=100, help="how many (default: 100)")
    parser.add_argument("--json", action="store_true", help="print return_mean, return_std, length_mean and episodes")
    options = parser.parse_args(argv)
    agent, make_env, seeds, cap = open_run(options, options.episodes)

    from lit_rl.envs.episodes import EPISODE_QUANTITIES, describe_episodes, play_episodes, quantities
    from lit_rl.envs.vector import VectorEnv
    from lit_rl.tally import Tally

    with contextlib.closing(VectorEnv(make_env, min(len(seeds), MAX_ENVS), make_env.name)) as envs:
        check_fit(agent, envs)
        episodes, capped = play_episodes(agent, envs, seeds, cap)
    note_cap(capped, cap)
    tally = Tally(EPISODE_QUANTITIES)
    tally.update(quantities(episodes))
    scores = describe_episodes("", tally.take())
    if options.json:
        print(json.dumps(scores))
        return
    success = f", success rate {scores['success_rate']:.0%}" if "success_rate" in scores else ""
    print(
        f"Return {scores['return_mean']:.2f} ± {scores['return_std']:.2f} over {scores['episodes']} episodes, "
        f"mean length {scores['length_mean']:.1f}{success}"
    )
