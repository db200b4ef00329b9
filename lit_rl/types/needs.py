"""What an agent asks of its data."""

from dataclasses import dataclass, field

from lit_rl.errors import check_count


@dataclass(frozen=True)
class SequenceNeeds:
    """The sequences that a recurrent agent learns from."""

    length: int | None  # None means whole episodes
    burn_in: int = 0
    stride: int = 1  # steps between the starts of sequences
    stored_state: dict[str, tuple[int, ...]] = field(default_factory=dict)  # entries of the policy's state


@dataclass(frozen=True)
class DataNeeds:
    """What an agent asks of replayed batches. The DataModule's own explicit options win.

    Attributes:
        gamma: The discount for one step.
        n_step: Steps in a return.
        prioritized: Sample by the errors that the agent reports.
        action_sequence: Sample this many actions in a row, not one.
        fixed_shapes: Give all batches one shape, as a compiled graph needs.
        sequences: Sample sequences, not transitions.
        whole_teams: Sample the rows of all players together.
        demonstrations: The loss has no meaning without demonstrations.
        clones_actions: The loss copies a batch's actions, whether there are demonstrations or not.
        team_state: In a team, record the environment's state as `critic_obs`.
        learns_values: The loss reads rewards and terminations, so a data set must say how its episodes end.
    """

    gamma: float
    n_step: int = 1
    prioritized: bool = False
    action_sequence: int | None = None
    fixed_shapes: bool = False
    sequences: SequenceNeeds | None = None
    whole_teams: bool = False
    demonstrations: bool = False
    clones_actions: bool = False
    team_state: bool = False
    learns_values: bool = True

    @property
    def whole_episodes(self) -> bool:
        return self.sequences is not None and self.sequences.length is None


@dataclass(frozen=True)
class RolloutNeeds:
    """What an on-policy agent asks of its rollouts.

    Args:
        whole_episodes: A rollout is one episode from each environment, and not a fixed number of steps.
        passes: Shuffled passes over each rollout.
        max_kl: Drop the rest of a rollout once the statistic `kl` of a batch's loss is above this.
        action_values: Record the actions that were taken as `choice`, and also `next_mask`.
        stored_state: Entries of the policy's state to record before each step.
        sequence_length: A row of the prepared rollout is this many steps of one player; None means all its steps.
        team_state: In a team, record the environment's state as `critic_obs`.
        state_tables: A large team's `critic_obs` may be a table, which holds each state once for all its players.
    """

    whole_episodes: bool = False
    passes: int = 1
    max_kl: float | None = None
    action_values: bool = False
    stored_state: tuple[str, ...] = ()
    sequence_length: int | None = 1
    team_state: bool = False
    state_tables: bool = False

    def __post_init__(self) -> None:
        check_count("passes", self.passes)

    def steps_per_row(self, rollout_length: int) -> int:
        """Where this does not divide the rollout, each player's last row is padded."""
        return min(self.sequence_length or rollout_length, rollout_length)
