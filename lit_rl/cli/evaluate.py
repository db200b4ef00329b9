"""`lit-rl evaluate`."""

import json

from lit_rl.cli.saved_policy import count, make_parser, note_cap, open_run


def run(argv: list[str]) -> None:
    parser = make_parser("evaluate", "Score policies on episodes that training never saw.", several=True)
    parser.add_argument("--episodes", type=count, default=100, help="how many (default: 100)")
    parser.add_argument("--json", action="store_true", help="print the scores as an object, or for several runs a list")
    options = parser.parse_args(argv)
    settings = [open_run(path, options) for path in options.runs]  # so that a wrong one is refused at once

    from lit_rl.evaluation.scores import Scores

    listed = []
    for path, setting in zip(options.runs, settings, strict=True):
        with setting.open(options.episodes) as envs:
            episodes, capped = setting.episodes.play(range(options.episodes), envs)
        note_cap(capped, setting.episodes.max_steps)
        scores = Scores.of(episodes).metrics()
        listed.append({"run": path, **scores} if len(settings) > 1 else scores)
        if not options.json:
            print(f"{path}: " * (len(settings) > 1) + _sentence(scores), flush=True)
    if options.json:
        print(json.dumps(listed if len(listed) > 1 else listed[0]))


def _sentence(scores: dict[str, float]) -> str:
    from lit_rl.evaluation.scores import group_returns

    rates = "".join(f", {name.replace('_', ' ')} {rate:.1%}" for name, rate in scores.items() if name.endswith("_rate"))
    return (
        f"Return {scores['return_mean']:.2f} ± {scores['return_std']:.2f} over {scores['episodes']} episodes"
        f"{group_returns(scores)}, mean length {scores['length_mean']:.1f}{rates}"
    )
