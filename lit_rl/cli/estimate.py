"""`lit-rl estimate`."""

import argparse
import json
import math

import lit_rl
from lit_rl.cli.saved_policy import count, read_flag
from lit_rl.cli.trust_flags import add_trust_flags


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="lit-rl estimate", description="Estimate a policy's discounted return from rewarded data."
    )
    parser.add_argument("run", metavar="RUN_OR_CKPT", help="a checkpoint, or a run directory for its last.ckpt")
    parser.add_argument("datasets", nargs="+", metavar="DATASET", help="as for data.dataset")
    parser.add_argument("--dataset_keys", help="as for data.dataset_keys, such as '{rewards: score}'")
    parser.add_argument("--dataset_split", help="as for data.dataset_split")
    parser.add_argument("--dataset_ends", help="terminated or cut, for data that only says where episodes end")
    parser.add_argument("--cache_dir", help="as for data.cache_dir")
    parser.add_argument("--gamma", type=float, help="the discount (default: the agent's)")
    parser.add_argument("--updates", type=count, default=10_000, help="of the new critic (default: 10000)")
    parser.add_argument("--sampled", action="store_true", help="let a stochastic policy draw its actions")
    parser.add_argument("--seed", type=count, default=0, help="of the critic and its batches (default: 0)")
    parser.add_argument("--json", action="store_true", help="print the numbers as JSON")
    add_trust_flags(parser)
    options = parser.parse_args(argv)

    data = lit_rl.OfflineDataModule(
        options.datasets,
        dataset_keys=read_flag(options.dataset_keys, "--dataset_keys", dict, "a mapping, such as '{rewards: score}'"),
        dataset_split=options.dataset_split,
        dataset_ends=options.dataset_ends,
        cache_dir=options.cache_dir,
    )
    estimate = lit_rl.estimate_return(
        lit_rl.load(options.run, trusted=options.trusted),
        data,
        gamma=options.gamma,
        updates=options.updates,
        sampled=options.sampled,
        seed=options.seed,
    )
    if options.json:
        numbers = {name: value if math.isfinite(value) else None for name, value in estimate._asdict().items()}
        print(json.dumps(numbers))
        return
    print(f"Estimated discounted return: {estimate.value:.4g}")
    print(f"The rewards allow {estimate.lowest:.4g} to {estimate.highest:.4g}.", end=" ")
    print(f"{estimate.out_of_bounds:.1%} of the fitted values lie beyond that.")
    print(f"The policy's action error on this data is {estimate.action_error:.3f}.")
