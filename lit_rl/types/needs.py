"""What an agent asks of its data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lit_rl.errors import check_count


@dataclass(frozen=True)
class Needs:
    """What an agent asks of its batches. The DataModule's own explicit options win.

    Args:
        whole_episodes: A rollout is one episode from each environment, and not a fixed number of steps.
        passes: Shuffled passes over each rollout.
        max_kl: Drop the rest of a rollout once the statistic `kl` of a batch's loss is above this.
        action_values: A rollout has the actions that were taken as `choice`, and also `next_mask`.
        stored_state: Entries of the policy's state that a trajectory has for every step. A replay can give
            `last_action`, `last_reward` and `started`.
        sequence_length: Steps of one player that are learned from together. None means all of an episode, or of a
            rollout.
        team_state: In a team, record the environment's state for the critic.
        state_tables: In a large team's rollout, that state may come as a table that holds each state once.
        on_policy: Learn from rollouts, and not from a replay or a data set.
        context: Steps before a sequence, or before a rollout, that come with it for the memory to read.
        sequences: Replay a `Trajectory`, and not a `Transition`.
        stride: Steps between the starts of replayed sequences.
        memory_shapes: Entries of the policy's state that a replay stores, for a sequence's memory to start from.
        gamma: The discount for one replayed step.
        n_step: Steps in a replayed return.
        prioritized: Replay by the errors that the agent reports.
        action_sequence: Replay this many actions in a row, not one.
        whole_teams: A batch has the rows of all players of a team, side by side. So must a prepared rollout, and the
            recorded one also has `next_valid`.
        demonstrations: The loss has no meaning without demonstrations.
        clones_actions: The loss copies a batch's actions, whether there are demonstrations or not.
        learns_values: The loss reads rewards and terminations, so a data set must say how its episodes end.
        cached_state: Entries of the policy's state that follow from the `context` alone. The present weights make
            them anew before each rollout, so that the policy acts as it will be unrolled.
        updates_per_step: A replay's updates for each environment step.
        rules: Learn from self-play by a game's rules, and not from an environment.
        afterstates: With `rules`, the game is also observed right after each move, before chance.
    """

    whole_episodes: bool = False
    passes: int = 1
    max_kl: float | None = None
    action_values: bool = False
    stored_state: tuple[str, ...] = ()
    sequence_length: int | None = 1
    team_state: bool = False
    state_tables: bool = False
    on_policy: bool = False
    context: int = 0
    sequences: bool = False
    stride: int = 1
    memory_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict, hash=False)
    gamma: float = 0.99
    n_step: int = 1
    prioritized: bool = False
    action_sequence: int | None = None
    whole_teams: bool = False
    demonstrations: bool = False
    clones_actions: bool = False
    learns_values: bool = True
    cached_state: tuple[str, ...] = ()
    updates_per_step: float = 0.25
    rules: bool = False
    afterstates: bool = False

    def __post_init__(self) -> None:
        check_count("passes", self.passes)
        check_count("context", self.context, minimum=0)
        check_count("stride", self.stride)
        if self.sequence_length is not None:
            check_count("sequence_length", self.sequence_length)

    @property
    def yields_episodes(self) -> bool:
        """Whether each row of a batch is a whole episode, so that batches differ in length."""
        if self.on_policy:
            return self.whole_episodes
        return self.sequences and self.sequence_length is None

    @property
    def most_replayed_steps(self) -> int | None:
        """The `steps` of a replayed trajectory with a sequence of full length. None for any other batch."""
        if self.on_policy or not self.sequences or self.sequence_length is None:
            return None
        return self.context + self.sequence_length

    @property
    def imitates(self) -> bool:
        """Whether the loss copies the data's actions whatever came of them."""
        return self.demonstrations or (self.clones_actions and not self.learns_values)

    @property
    def has_memory(self) -> bool:
        """Whether the policy carries anything from one step to the next."""
        return bool(self.sequences or self.stored_state or self.memory_shapes or self.action_sequence)

    def steps_per_row(self, rollout_length: int) -> int:
        """The steps in a row of a prepared rollout. Each player's last row may be padded."""
        return min(self.sequence_length or rollout_length, rollout_length)


@dataclass(frozen=True)
class RolloutNeeds(Needs):
    """The `Needs` of an agent that learns from rollouts."""

    on_policy: bool = True
