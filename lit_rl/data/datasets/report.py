"""What was read from a data set and what was assumed, in words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lit_rl.data.datasets.blocks import Block
from lit_rl.data.datasets.pauses import Idleness
from lit_rl.data.datasets.rows import Rows
from lit_rl.data.datasets.tables import OpenDataset
from lit_rl.data.replay.storage import Storage

MOST_TASKS_LISTED = 10


@dataclass
class Tally:
    """Counts over the blocks that have been read."""

    episodes: int = 0
    usable: int = 0  # episodes with a step to learn from
    steps: int = 0
    terminated: int = 0
    unmarked: int = 0  # episodes whose end only `next_observations` shows
    guessed: int = 0  # cut episodes whose last observation stands in for the one after it
    total_return: float = 0.0
    any_reward: bool = False
    without_rewards: int = 0  # episodes
    paid: int = 0  # those of them that were given a reward
    clipped: int = 0  # actions
    excess: float = 0.0  # the most that one of them lay outside its Box

    def add(self, block: Block, rows: Rows) -> None:
        self.episodes += len(block.lengths)
        self.usable += len(rows.sizes)
        self.steps += int(block.lengths.sum())
        self.terminated += int(block.flags("terminals").sum())
        self.unmarked += block.unmarked_ends
        self.guessed += rows.guessed
        self.total_return += float(block.fields["rewards"].sum(dtype=np.float64))
        self.any_reward |= bool(block.fields["rewards"].any())
        if block.paid is not None:
            self.without_rewards += len(block.lengths) - block.unmarked_ends
            self.paid += block.paid
        self.clipped += len(rows.excess)
        self.excess = float(rows.excess.max(initial=self.excess))

    def report(self, source: OpenDataset, clip_actions: bool) -> str:
        said = [
            f"{self.episodes:,} episodes ({self.terminated:,} terminated), {self.steps:,} steps, "
            f"mean return {self.total_return / self.episodes:,.1f}."
        ]
        if self.unmarked:
            said.append(
                f"{self.unmarked:,} of them end only because next_observations is not the observation that follows."
            )
        if self.usable < self.episodes:
            said.append(
                f"{self.episodes - self.usable:,} of them have no step whose outcome is known, and are not used."
            )
        said += source.notes
        if self.guessed:
            said.append(f"In {self.guessed:,} cut episodes the last observation stands in for the one after it.")
        if self.without_rewards:
            failed = self.without_rewards - self.paid
            rule = f"There are no rewards, so {self.paid:,} episodes get 1 on their last step and count as terminated"
            if failed:
                rule += f"; {failed:,} without a success get nothing"
            said.append(f"{rule}.")
        elif source.of_a_robot and not self.any_reward:
            said.append("All rewards are 0, so they tell nothing of the task. dataset_keys can name another column.")
        if self.clipped:
            said.append(f"Clipped {self.clipped:,} of {self.steps:,} actions, by at most {self.excess:.3g}.")
        elif clip_actions:
            said.append(f"Clipped 0 of {self.steps:,} actions.")
        if source.left_out:
            said.append(f"Left out: {', '.join(source.left_out)}.")
        return " ".join(said)


def describe_tasks(tasks: Sequence[str]) -> list[str]:
    if not tasks:
        return []
    listed = [f"{number} for {text!r}" for number, text in enumerate(tasks[:MOST_TASKS_LISTED])]
    if len(tasks) > MOST_TASKS_LISTED:
        listed.append("and so on, as in agent.spaces.tasks")
    return [f"The observation's `task` is {', '.join(listed)}."]


def describe_idleness(idleness: Idleness, storage: Storage, *, drops: bool) -> list[str]:
    if not idleness.idle.any():
        return []
    steps = np.count_nonzero(storage.columns["back"][: storage.written])
    idle = f"{idleness.idle.sum() / steps:.1%} of the steps are idle"
    if not drops:
        return [f"{idle}, and are kept; `pauses: drop` would leave out those that serve no purpose."]
    waits = idleness.idle.sum() - idleness.pauses.sum()
    if not waits:
        return [f"{idle}, and are left out as pauses."]
    return [
        f"{idle}: {idleness.pauses.sum() / steps:.1%} are left out as pauses, and {waits / steps:.1%} are kept, as "
        "they wait for something, are paid, creep on or end an episode."
    ]
