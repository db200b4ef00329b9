"""d3rlpy's side of `offline.py`. It pins an old Gymnasium, so it runs in a virtual environment of its own."""

import json
import sys
import time

import gymnasium as gym
import numpy as np

SLICES = 10


def score(predict, env_id, episodes):
    """The mean return of a function from a batch of observations to actions."""
    envs = [gym.make(env_id) for _ in range(episodes)]
    playing, total = {env: env.reset(seed=10_000 + number)[0] for number, env in enumerate(envs)}, 0.0
    while playing:
        for env, action in zip(list(playing), predict(np.float32(list(playing.values()))), strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(action)
            total += reward
            if terminated or truncated:
                del playing[env]
    return total / episodes


def configured(d3rlpy, name, ours, data):
    """From the arguments of our agent and our DataModule."""
    encoder, scalers = d3rlpy.models.VectorEncoderFactory(ours["hidden_sizes"]), d3rlpy.preprocessing
    common = {
        "batch_size": data["batch_size"],
        "gamma": ours["gamma"],
        "observation_scaler": scalers.StandardObservationScaler(),
    }
    if name == "CQL":
        period = ours["target_every_updates"]
        return d3rlpy.algos.DiscreteCQLConfig(
            learning_rate=ours["lr"], target_update_interval=period, encoder_factory=encoder, **common
        )
    for part in ("actor", "critic"):
        # It has no linear decay. Its TD3+BC steps the actor's schedule only with the actor.
        steps = data["total_updates"] // (ours.get("actor_every_updates", 1) if part == "actor" else 1)
        decay = d3rlpy.optimizers.CosineAnnealingLRFactory(T_max=steps, eta_min=0.02 * ours["lr"])
        common[f"{part}_optim_factory"] = d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=decay)
        common |= {f"{part}_learning_rate": ours["lr"], f"{part}_encoder_factory": encoder}
    common["reward_scaler"] = scalers.MultiplyRewardScaler(multiplier=ours["reward_scale"])
    common |= {"action_scaler": scalers.MinMaxActionScaler(), "tau": ours["target_tau"]}
    if name == "TD3BC":
        return d3rlpy.algos.TD3PlusBCConfig(alpha=ours["q_weight"], **common)
    options = {
        "expectile": ours["expectile"],
        "weight_temp": ours["inverse_temperature"],
        "max_weight": ours["max_weight"],
    }
    return d3rlpy.algos.IQLConfig(value_encoder_factory=encoder, **options, **common)


def main(name, ours, data, seed, episodes):
    import d3rlpy

    d3rlpy.seed(seed)
    arrays, steps = np.load(data["dataset"]), ours["n_step"]
    dataset = d3rlpy.dataset.MDPDataset(
        arrays["observations"].astype(np.float32),
        *(arrays[name] for name in ("actions", "rewards", "terminals")),
        timeouts=arrays["timeouts"] & ~arrays["terminals"],
        transition_picker=d3rlpy.dataset.MultiStepTransitionPicker(steps, ours["gamma"]) if steps > 1 else None,
    )
    agent = configured(d3rlpy, name, ours, data).create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    epochs = agent.fitter(dataset, data["total_updates"], data["total_updates"] // SLICES, **quiet)
    print("answer 0", flush=True)
    for _ in range(SLICES):
        input()
        started = time.process_time()
        next(epochs)
        print(f"answer {time.process_time() - started}", flush=True)
    print(f"answer {score(agent.predict, data['env'], episodes)}", flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
