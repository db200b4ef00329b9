"""`lit-rl evaluate`."""

import json
import sys

from lit_rl.cli.saved_policy import count, make_parser, open_run, played_sentence


def run(argv: list[str]) -> None:
    parser = make_parser("evaluate", "Score policies on episodes that training never saw.", several=True)
    parser.add_argument("--episodes", type=count, default=100, help="how many (default: 100)")
    parser.add_argument("--json", action="store_true", help="print the scores as an object, or for several runs a list")
    options = parser.parse_args(argv)
    evaluators = [open_run(path, options) for path in options.runs]  # so that a wrong one is refused at once
    listed = []
    for path, evaluator in zip(options.runs, evaluators, strict=True):
        all_scores = evaluator.scores_by_opponent(options.episodes)
        joined = evaluator.joined(all_scores)
        report = {**joined.metrics(), "episodes_cut": joined.episodes_cut, "task": joined.task}
        label = ""
        if len(evaluators) > 1:
            report = {"run": path, **report}
            label = f"{path}: "
        listed.append(report)
        for scores in all_scores:
            played = played_sentence(scores.task, scores.episodes_cut)
            if not options.json:
                print(f"{label}{_sentence(scores.metrics())}. {played}", flush=True)
            elif scores.episodes_cut:
                print(f"{label}{played}", file=sys.stderr)
    if options.json:
        print(json.dumps(listed if len(listed) > 1 else listed[0]))


def _sentence(scores: dict[str, float]) -> str:
    from lit_rl.evaluation.scores import group_returns

    shares = {name: value for name, value in scores.items() if name.endswith(("_rate", "intervention_share"))}
    rates = "".join(f", {name.replace('_', ' ')} {share:.1%}" for name, share in shares.items())
    return (
        f"Return {scores['return_mean']:.2f} ± {scores['return_std']:.2f} over {scores['episodes']} episodes"
        f"{group_returns(scores)}, mean length {scores['length_mean']:.1f}{rates}"
    )
