"""What a policy emits comes back in batches. Here it is a function of the observation, which a test can recompute."""

import functools

import numpy as np
import pytest
import simulated
import tasks
import torch
import zoo
from helpers import all_transitions, assert_same_weights, fit, keeping, make_data, make_trainer, write_cartpole_data
from lit_rl.callbacks import RunCheckpoint
from probes import SaveAt
from torch import nn
from vector_tasks import TensorTallies

import lit_rl
from lit_rl.functional import weighted_mean
from lit_rl.types.batches import Trajectory


def emissions(obs):
    """A float vector and a whole number, neither of which is ever zero."""
    obs = obs if isinstance(obs, torch.Tensor) else obs[min(obs.keys())]
    first = obs.float()[..., 0].clamp(max=9)
    return {"pair": torch.stack([first.exp(), first.abs() + 1], -1), "sign": (first > 0).long() + 1}


class Emitting(lit_rl.OffPolicyAgent):
    """Its loss depends on what it has emitted."""

    emits = True

    def make_networks(self, features):
        self.critic = nn.Linear(features, 1)

    def advance(self, obs, mask, state, exploring):
        rows = self.features(obs)
        actions = torch.randint(2, (len(rows), self.spaces.actions.dims), device=rows.device)
        return lit_rl.Sampled(actions, state, extras=emissions(obs) if self.emits else {})

    def loss(self, batch):
        errors = self.critic(self.features(batch.obs))[:, 0]
        if self.emits:
            errors = (errors - batch.extras["pair"][:, 1]) * batch.emitted
        return lit_rl.Loss(weighted_mean(errors.square(), batch.weight))


class EmittingOnPolicy(lit_rl.OnPolicyAgent):
    """It keeps its rollouts."""

    def __init__(self, context=0, whole_episodes=False, **kwargs):
        super().__init__(**kwargs)
        self.needs = lit_rl.RolloutNeeds(context=context, whole_episodes=whole_episodes)
        self.rollouts = []

    def data_needs(self):
        return self.needs

    def make_networks(self, features):
        self.policy = self.make_policy(features)

    def advance(self, obs, mask, state, exploring):
        choice = self.policy.choose(self.features(obs), mask, exploring=exploring)
        return lit_rl.Sampled(self.policy.to_action(choice), state, choice, emissions(obs))

    def prepare_rollout(self, rollout):
        self.rollouts.append(rollout.clone())
        return rollout if self.needs.whole_episodes else rollout[:, self.needs.context :].reshape(-1)

    def loss(self, batch):
        check(batch)
        return lit_rl.Loss(sum(weight.square().sum() for weight in self.policy.parameters()))


def check(batch):
    """The extras are right where they were emitted, and zeros elsewhere."""
    for name, wanted in emissions(batch.obs).items():
        found = batch.extras[name]
        assert found.dtype == wanted.dtype
        torch.testing.assert_close(found[batch.emitted], wanted[batch.emitted])
        assert not found[~batch.emitted].any()


def batches_of(agent, env, steps=80, **options):
    batches = []
    data = fit(agent, env, steps, [keeping(batches)], **options)
    for batch in batches:
        check(batch)
    return data, batches


def test_the_warm_up_has_emitted_nothing_and_all_later_steps_have():
    data, batches = batches_of(Emitting(n_step=3), tasks.Noise, updates_per_step=1, collect_steps=8)
    assert all_transitions(data).emitted.tolist() == [False] * 40 + [True] * 40
    assert any(batch.emitted.any() for batch in batches)


def test_a_batch_has_the_extras_before_the_policy_has_acted_and_asking_for_them_moves_no_generator():
    agents = [Emitting(), Emitting()]
    torch.manual_seed(0)
    _, batches = batches_of(agents[0], tasks.Noise, 42, warmup_steps=41, updates_per_step=1)
    after_asking = torch.get_rng_state()
    assert len(batches) == 1 and not batches[0].emitted.any()
    torch.manual_seed(0)
    fit(agents[1], tasks.Noise, 42, warmup_steps=50)
    assert torch.equal(after_asking, torch.get_rng_state())


def test_a_ring_that_wraps_keeps_each_step_s_own_extras():
    data, _ = batches_of(Emitting(), tasks.Noise, 120, capacity=30)
    check(all_transitions(data, n_step=2))
    assert all_transitions(data).emitted.all()


@pytest.mark.parametrize("env", [tasks.Noise, zoo.Leaves])
def test_sequences_and_whole_teams_have_extras_at_their_valid_steps(env):
    data = fit(Emitting(), env, 60, warmup_steps=0, updates_per_step=0.05)
    check(all_transitions(data, whole_teams=True))
    data.storage.columns["opens"] = np.ones(data.storage.capacity, bool)
    batch = all_transitions(data, sequences=True, sequence_length=3, context=2, whole_teams=True)
    check(batch)
    assert type(batch) is Trajectory and batch.emitted.shape[2] == data.spaces.team_size
    assert torch.equal(batch.emitted, batch.valid) and not batch.valid.all()


def test_a_loss_of_transitions_gets_the_extras_of_sequences():
    checked = []

    class Remembering(Emitting):
        def advance(self, obs, mask, state, exploring):
            actions = torch.randint(3, (len(self.features(obs)), 1))
            return lit_rl.Sampled(actions, state, extras={"pair": (actions + 1.0).repeat(1, 2)})

        def loss(self, batch):
            checked.append(batch.extras["pair"][:, 0].equal((batch.action[:, 0] + 1.0) * (batch.weight > 0)))
            checked.append(self.features(batch[1:].obs).equal(self.features(batch.obs)[1:]))
            return super().loss(batch)

    memory = lit_rl.Recurrence(hidden_size=4, sequence_length=3, burn_in=2)
    fit(Remembering(recurrence=memory), tasks.Noise, 20, warmup_steps=0)
    assert checked and all(checked)


def test_hindsight_leaves_the_extras_as_they_were_emitted():
    _, batches = batches_of(Emitting(), tasks.Line, hindsight=lit_rl.Hindsight(share=1))
    assert batches[-1].emitted.any()


def test_given_demonstrations_have_emitted_nothing_and_relabelled_ones_keep_their_extras():
    write_cartpole_data(steps=20)
    demonstrations = lit_rl.Demonstrations("data.npz", pretrain_updates=2, relabel=True, success_return=0)
    _, batches = batches_of(Emitting(), "CartPole-v1", 160, demonstrations=demonstrations)
    assert not batches[0].emitted.any()
    emitted = torch.cat([batch.emitted for batch in batches[2:]])
    demonstrated = torch.cat([batch.demonstrated for batch in batches[2:]])
    assert emitted[~demonstrated].all() and 0 < emitted[demonstrated].float().mean() < 1


def resumed(agent, source=None, *callbacks, steps=120):
    torch.manual_seed(0)
    data = make_data(tasks.Noise, steps, steps_per_epoch=20, updates_per_step=1)
    make_trainer(RunCheckpoint("again" if source else "run"), *callbacks).fit(agent, data, ckpt_path=source)
    return data


def test_a_resume_is_exact_with_files_from_before_and_after_the_first_extras():
    whole, parts = Emitting(), Emitting()
    resumed(whole, None, SaveAt(31, "middle.ckpt"))
    data = resumed(parts, "run/middle.ckpt")
    assert_same_weights(whole, parts)
    check(all_transitions(data))


def test_a_replay_that_was_saved_without_extras_gains_them():
    silent = Emitting()
    silent.emits = False
    assert all_transitions(resumed(silent, steps=60)).extras is None
    batch = all_transitions(resumed(Emitting(), "run/last.ckpt", steps=80))
    check(batch)
    assert batch.emitted.sum() == 20


@simulated.on("cuda")
def test_a_replay_and_a_rollout_on_a_device_hold_extras():
    data, batches = batches_of(Emitting(), TensorTallies, 24, num_envs=4, warmup_steps=8, batch_size=8)
    assert data.storage.arrays.device is not None and batches[-1].emitted.any()
    agent = EmittingOnPolicy(context=2)
    make_trainer().fit(agent, lit_rl.RolloutDataModule(TensorTallies, 24, num_envs=4, rollout_length=3))
    check(agent.rollouts[-1])


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        (lambda calls: {"value": torch.zeros(())}, "one entry for each of 2 rows"),
        (lambda calls: {"value": torch.zeros(2, calls)}, "names and shapes must stay the same"),
        (lambda calls: {f"value{calls}": torch.zeros(2)}, "names and shapes must stay the same"),
    ],
)
def test_extras_that_cannot_be_stored_are_refused(extras, message):
    class Careless(Emitting):
        emits = False
        calls = 0

        def advance(self, obs, mask, state, exploring):
            self.calls += 1
            return super().advance(obs, mask, state, exploring)._replace(extras=extras(self.calls))

    with pytest.raises(lit_rl.ConfigError, match=message):
        fit(Careless(), tasks.Noise, 8, warmup_steps=0)


def test_needs_that_cannot_be_met_are_refused():
    agent = EmittingOnPolicy()
    agent.needs = lit_rl.Needs(passes=2)
    with pytest.raises(lit_rl.ConfigError, match="on_policy=True"):
        make_trainer().fit(agent, lit_rl.RolloutDataModule(tasks.Noise))
    agent = Emitting()
    agent.data_needs = lambda: lit_rl.Needs(sequences=True, stored_state=("plan",))
    with pytest.raises(lit_rl.ConfigError, match="cannot give the state's 'plan'"):
        fit(agent, tasks.Noise)


@pytest.mark.parametrize("whole_episodes", [False, True])
def test_a_rollout_has_extras_wherever_a_player_acted(whole_episodes):
    agent = EmittingOnPolicy(whole_episodes=whole_episodes)
    data = lit_rl.RolloutDataModule(zoo.Shifts, 16, num_envs=2, rollout_length=None if whole_episodes else 6)
    make_trainer().fit(agent, data)
    for rollout in agent.rollouts:
        check(rollout)
        assert torch.equal(rollout.emitted, rollout.valid) and not rollout.valid.all()
        assert torch.equal(rollout.weight, rollout.valid.float()) and torch.equal(rollout.action, rollout.choice)


def rollouts_with_context(context, source=None, *callbacks, **options):
    torch.manual_seed(0)
    agent = EmittingOnPolicy(context)
    env = functools.partial(tasks.Counter, 7)
    data = lit_rl.RolloutDataModule(env, 30, num_envs=2, rollout_length=3, batch_size=6, **options)
    make_trainer(RunCheckpoint("again" if source else "run"), *callbacks).fit(agent, data, ckpt_path=source)
    return agent.rollouts


@pytest.mark.parametrize("context", [pytest.param(2, marks=pytest.mark.exhaustive), 5])
def test_the_context_of_a_rollout_is_the_steps_before_it_also_after_a_resume(context):
    rollouts = rollouts_with_context(context, None, SaveAt(2, "middle.ckpt"))
    steps = torch.cat([rollout[:, context:] for rollout in rollouts], 1)
    for number, rollout in enumerate(rollouts):
        start = 3 * number
        real = min(start, context)
        padding = rollout[:, : context - real]
        assert padding.ended.all() and not padding.valid.any() and not rollout.weight[:, :context].any()
        for name in ("obs", "action", "reward", "ended", "valid", "emitted"):
            found = getattr(rollout, name)[:, context - real : context]
            assert torch.equal(found, getattr(steps, name)[:, start - real : start])
    for again, before in zip(rollouts_with_context(context, "run/middle.ckpt"), rollouts[2:], strict=True):
        torch.testing.assert_close(again.flat_dict(), before.flat_dict())


def test_a_restart_between_rollouts_ends_the_episodes_of_the_context():
    class Restart(lit_rl.callbacks.Evaluation):
        def on_train_batch_end(self, trainer, *_):
            trainer.datamodule.collector.restart_all()

    for rollout in rollouts_with_context(2, None, Restart(episodes=0))[1:]:
        assert rollout.valid.all() and rollout.ended[0, :, 0].tolist() == [False, True, False, False, False]
