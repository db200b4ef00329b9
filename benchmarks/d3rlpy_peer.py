"""d3rlpy's side of `offline.py`. It pins an old Gymnasium, so it runs in a virtual environment of its own."""

import sys
import time

import gymnasium as gym
import numpy as np

DATASET = "datasets/cartpole-mixed.npz"
WIDTHS, BATCH, LR, TARGET_PERIOD = [64, 64], 128, 1e-3, 100
SLICES, SLICE_UPDATES, EPISODES = 10, 1000, 100


def score(predict):
    """The mean return of a function from a batch of observations to actions."""
    envs = [gym.make("CartPole-v1") for _ in range(EPISODES)]
    playing, total = {env: env.reset(seed=10_000 + number)[0] for number, env in enumerate(envs)}, 0.0
    while playing:
        for env, action in zip(list(playing), predict(np.array(list(playing.values()))), strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(int(action))
            total += reward
            if terminated or truncated:
                del playing[env]
    return total / EPISODES


def main(seed):
    import d3rlpy

    d3rlpy.seed(seed)
    arrays = np.load(DATASET)
    dataset = d3rlpy.dataset.MDPDataset(
        *(arrays[name] for name in ("observations", "actions", "rewards", "terminals")),
        timeouts=arrays["timeouts"] & ~arrays["terminals"],
    )
    agent = d3rlpy.algos.DiscreteCQLConfig(
        batch_size=BATCH,
        learning_rate=LR,
        target_update_interval=TARGET_PERIOD,
        encoder_factory=d3rlpy.models.VectorEncoderFactory(WIDTHS),
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
    ).create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    epochs = agent.fitter(dataset, SLICES * SLICE_UPDATES, SLICE_UPDATES, **quiet)
    print("answer 0", flush=True)
    for _ in range(SLICES):
        input()
        started = time.perf_counter()
        next(epochs)
        print(f"answer {time.perf_counter() - started}", flush=True)
    print(f"answer {score(agent.predict)}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
