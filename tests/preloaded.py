"""What the parent of `forking` imports once."""

import gc

import probes  # noqa: F401
import torch._dynamo  # noqa: F401  # optimizers import it at their first use
import wandb  # noqa: F401

import lit_rl.cli.fit

for name in lit_rl.__all__:
    getattr(lit_rl, name)
gc.freeze()
