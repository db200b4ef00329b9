"""rejax as a side of the throughput benchmark. It runs in an environment that has rejax and no torch.

It compiles gymnax's version of the environment into its loop, so it does not pay for Gymnasium as the other sides do.
"""

import functools
from importlib.metadata import version

import jax
import rejax
from workloads import CAPACITY, ENDLESS, EPSILON, WARMUP_STEPS

VERSION = "0.1.2"  # the next one goes through the whole replay to draw each batch


def shared_options(work):
    return {
        "env": work.data["env"],
        "num_envs": work.data["num_envs"],
        "learning_rate": work.options["lr"],
        "total_timesteps": ENDLESS,
    }


def replay_options(work):
    return {
        "buffer_size": CAPACITY,
        "fill_buffer": WARMUP_STEPS,
        "batch_size": work.data["batch_size"],
        "num_epochs": round(work.data["updates_per_step"] * work.data["num_envs"]),  # updates for each vector step
        "polyak": 1 - work.options["target_tau"],
    }


def dqn(work):
    """Its hidden layers are always 64×64."""
    return rejax.DQN.create(
        **shared_options(work),
        **replay_options(work),
        agent_kwargs={"activation": "relu"},
        ddqn=False,
        eps_start=EPSILON,
        eps_end=EPSILON,
        max_grad_norm=work.options["max_grad_norm"],
        target_update_freq=round(work.options["target_every_updates"] / work.data["updates_per_step"]),
    )


def sac(work):
    return rejax.SAC.create(
        **shared_options(work),
        **replay_options(work),
        hidden_layer_sizes=work.options["hidden_sizes"],
    )


def ppo(work):
    rows = work.data["num_envs"] * work.data["rollout_length"]
    return rejax.PPO.create(
        **shared_options(work),
        agent_kwargs={"activation": "tanh"},
        num_steps=work.data["rollout_length"],
        num_minibatches=rows // work.data["batch_size"],
        num_epochs=work.options["passes"],
        max_grad_norm=0.5,
    )


ALGORITHMS = {"DQN": dqn, "SAC": sac, "PPO": ppo}


def train(work, after_step):
    """Train without end, a slice in each compiled call. `after_step` is given the environment steps so far."""
    if version("rejax") != VERSION:
        raise RuntimeError(f"The benchmark needs rejax=={VERSION}.")
    algorithm = ALGORITHMS[work.agent](work)
    steps_per_iteration = work.data["num_envs"] * work.data.get("rollout_length", 1)
    iterations = work.slice_steps // steps_per_iteration

    # This is the loop of its `train`, less the evaluation. Donating the state spares a copy of the replay.
    @functools.partial(jax.jit, donate_argnums=0)
    def train_slice(state):
        return jax.lax.fori_loop(0, iterations, lambda _, state: algorithm.train_iteration(state), state)

    state = jax.jit(algorithm.init_state)(jax.random.PRNGKey(0))
    while True:
        state = jax.block_until_ready(train_slice(state))
        after_step(int(state.global_step))
