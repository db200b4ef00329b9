"""One side of a comparison, as a process: `python sides.py ROW SIDE DEVICE PRECISION`.

After each slice of its steps it prints the processor time that the slice took, and waits for a line.
Some peers run it in environments of their own, so it imports lit_rl and torch only where it uses them.
"""

import importlib
import logging
import os
import sys
import tempfile
import time

from workloads import ENDLESS, UNADAPTED, WARMUP_STEPS, WORKLOADS

# The modules of the peers that have Stable-Baselines3's interface.
PEERS = {
    "sb3": "stable_baselines3",
    "sb3-native": "stable_baselines3",
    "sb3-contrib": "sb3_contrib",
    "sbx": "sbx",
    "sbx-native": "sbx",
}
# Our modules for the peers that have an environment of their own.
PEERS_APART = {"rltools": "rltools_peer", "rejax": "rejax_peer", "rejax-legacy": "rejax_peer"}
# The value of `fast` for each of our sides.
OURS = {"default": "auto", "uncompiled": False}
# For each value of `fast`, the options of the agent and of the data.
AGENT_OPTIONS = {"auto": {}, True: {"fast": True}, False: {"fast": False}}
DATA_OPTIONS = {"auto": {}, True: {"updates_per_batch": 64}, False: {"updates_per_batch": 1}}


def keep_to_one_core():
    """Before torch or JAX is imported."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.environ.update(
        OMP_NUM_THREADS="1", XLA_FLAGS="--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    )


def processor_time():
    """With that of the compiler, which is another process."""
    return time.process_time() + sum(os.times()[2:4])


def mean_score(envs, act, by_success=False):
    """Over the first episode of each copy in a vector environment. Every side plays the same episodes."""
    obs, _ = envs.reset(seed=1_000_000)
    totals = 0.0
    playing = True
    while playing is True or playing.any():
        obs, rewards, terminated, truncated, info = envs.step(act(obs))
        rewards = info["is_success"] * (terminated | truncated) if by_success else rewards
        totals = totals + rewards * playing
        playing = playing & ~(terminated | truncated)
    return float(totals.mean())


class Turns:
    """The first two slices hold all compilation."""

    def __init__(self, slice_steps, clock=processor_time):
        self._slice_steps = slice_steps
        self._next = None
        self._clock = clock
        self._since = 0.0 if clock is processor_time else clock()

    def reached(self, steps):
        if self._next is None and steps > WARMUP_STEPS:
            self._next = steps + self._slice_steps
        if self._next is not None and steps >= self._next:
            self._next += self._slice_steps
            self.hand_over()

    def hand_over(self):
        now = self._clock()
        print(now - self._since, flush=True)
        if not sys.stdin.readline():
            os._exit(0)
        # Work that JAX finishes in the background meanwhile counts too.
        self._since = now if self._clock is processor_time else self._clock()


def make_trainer(directory, device, *callbacks, precision="32-true", **options):
    """The Trainer that `lit-rl fit` makes: CSV logging, checkpoints and the progress bar."""
    import lightning as L
    from lit_rl.callbacks import ProgressBar, RunCheckpoint

    import lit_rl

    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    return L.Trainer(
        **{"accelerator": device, "devices": 1, "max_epochs": -1, "log_every_n_steps": 250, **options},
        precision=precision,
        default_root_dir=directory,
        logger=lit_rl.MetricsFile(directory),
        enable_model_summary=False,
        callbacks=[*callbacks, ProgressBar(), RunCheckpoint()],
    )


def watching(agent, look):
    """A callback that calls `look` after each update. It changes nothing, so the fast path need not check for that."""
    import lightning as L

    return L.pytorch.callbacks.LambdaCallback(
        on_train_start=lambda *_: agent.run_state.learner.after_update.append(lambda _: look())
    )


def train_ours(work, after_update, *, fast, device="cpu", **options):
    """Train without evaluating. `after_update` is given the environment steps so far.

    `fast` is True, False, or "auto", which leaves compiling and the updates of a batch to the library.
    """
    from lit_rl.callbacks import Evaluation

    import lit_rl

    agent = getattr(lit_rl, work.agent)(**{**UNADAPTED, **work.options}, **AGENT_OPTIONS[fast])
    usual = {"warmup_steps": WARMUP_STEPS} if agent.usual_data == "ReplayDataModule" else {}
    given = {"total_steps": ENDLESS, "steps_per_epoch": ENDLESS, **usual, **work.data}
    data = getattr(lit_rl, agent.usual_data)(**given, **DATA_OPTIONS[fast])
    watch = watching(agent, lambda: after_update(data.clock.env_steps))
    with tempfile.TemporaryDirectory() as directory:
        make_trainer(directory, device, watch, Evaluation(episodes=0), **options).fit(agent, data)


def train_peer(work, side, after_step):
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env

    class Watch(BaseCallback):
        def _on_step(self):
            after_step(self.num_timesteps)
            return True

    copies = native_copies if side.endswith("-native") else make_vec_env
    peer = work.peer(importlib.import_module(PEERS[side]), copies)
    peer.learn(ENDLESS, Watch())


def native_copies(env_id, count):
    """Gymnasium's native vector environment behind the peers' interface, with as little in between as they allow."""
    import gymnasium as gym
    from stable_baselines3.common.vec_env import VecEnv

    class Native(VecEnv):
        def reset(self):
            return envs.reset()[0]

        def step_async(self, actions):
            self.actions = actions

        def step_wait(self):
            obs, rewards, terminated, truncated, _ = envs.step(self.actions)
            return obs, rewards, terminated | truncated, infos

        def get_attr(self, *_):
            return [None] * count

        close = set_attr = env_method = env_is_wrapped = get_attr

    envs = gym.make_vec(env_id, count, "vector_entry_point")
    infos = [{}] * count
    return Native(count, envs.single_observation_space, envs.single_action_space)


def time_after_gpu():
    """The time on the clock, once the GPU has finished its work."""
    import torch

    torch.cuda.synchronize()
    return time.perf_counter()


def main(row, side, device="cpu", precision="32-true"):
    work = WORKLOADS[row]
    if device == "cpu":
        keep_to_one_core()
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if side == "rejax-legacy":
        os.environ["XLA_FLAGS"] = f"--xla_cpu_use_thunk_runtime=false {os.environ['XLA_FLAGS']}"
    turns = Turns(work.slice_steps, processor_time if device == "cpu" else time_after_gpu)
    if side in PEERS:
        train_peer(work, side, turns.reached)
    elif side in PEERS_APART:
        importlib.import_module(PEERS_APART[side]).train(work, turns.reached)
    else:
        train_ours(work, turns.reached, fast=OURS[side], device=device, precision=precision)


if __name__ == "__main__":
    main(*sys.argv[1:])
