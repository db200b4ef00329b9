"""`lit-rl evaluate`."""

import json

from lit_rl.cli.saved_policy import count, make_parser, note_cap, open_envs, open_run


def run(argv: list[str]) -> None:
    parser = make_parser("evaluate", "Score a policy on episodes that training never saw.")
    parser.add_argument("--episodes", type=count, default=100, help="how many (default: 100)")
    parser.add_argument("--json", action="store_true", help="print return_mean, return_std, length_mean and episodes")
    options = parser.parse_args(argv)
    trial, make_env = open_run(options)

    from lit_rl.evaluation.episodes import score_episodes

    with open_envs(trial, make_env, options, options.episodes) as envs:
        episodes, capped = trial.play(range(options.episodes), envs)
    note_cap(capped, trial.max_steps)
    scores = score_episodes(episodes)
    if options.json:
        print(json.dumps(scores))
        return
    rates = "".join(f", {name.replace('_', ' ')} {rate:.1%}" for name, rate in scores.items() if name.endswith("_rate"))
    print(
        f"Return {scores['return_mean']:.2f} ± {scores['return_std']:.2f} over {scores['episodes']} episodes, "
        f"mean length {scores['length_mean']:.1f}{rates}"
    )
