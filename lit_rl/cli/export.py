"""`lit-rl export`."""

import argparse

import lit_rl
from lit_rl.cli.trust_flags import add_trust_flags


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="lit-rl export", description="Write the greedy policy as a program.")
    parser.add_argument("run", metavar="RUN_OR_CKPT", help="a checkpoint, or a run directory for its last.ckpt")
    parser.add_argument("--out", required=True, help="a new file: .onnx, or .pt2 for torch.export.load")
    add_trust_flags(parser)
    options = parser.parse_args(argv)
    inputs, outputs = lit_rl.export(lit_rl.load(options.run, trusted=options.trusted), options.out)
    print(f"Wrote {options.out}\nInputs: {', '.join(inputs)}\nOutputs: {', '.join(outputs)}")
