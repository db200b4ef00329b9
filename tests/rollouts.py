"""Short runs of agents that learn from rollouts."""

from helpers import keeping, make_trainer

import lit_rl


def train(agent, env, steps, *callbacks, **options):
    """The batches that the agent got."""
    batches = []
    keep = keeping(batches)
    make_trainer(keep, *callbacks).fit(agent, lit_rl.RolloutDataModule(env, steps, seed=0, **options))
    return batches
