"""What was read from a data set and what was assumed, in words."""

from dataclasses import dataclass

import numpy as np

from lit_rl.data.datasets.blocks import Block
from lit_rl.data.datasets.rows import Rows
from lit_rl.data.datasets.tables import Recorded


@dataclass
class Tally:
    episodes: int = 0
    usable: int = 0
    steps: int = 0
    terminated: int = 0
    unmarked: int = 0
    guessed: int = 0
    total_return: float = 0.0
    any_reward: bool = False
    without_rewards: int = 0
    paid: int = 0
    clipped: int = 0
    excess: float = 0.0

    @property
    def mean_return(self) -> float:
        return self.total_return / self.episodes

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

    def report(self, source: Recorded, clip_actions: bool) -> str:
        said = [
            f"{self.episodes:,} episodes ({self.terminated:,} terminated), {self.steps:,} steps, "
            f"mean return {self.mean_return:,.1f}."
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
            said.append(
                f"There are no rewards, so {self.paid:,} episodes get 1 on their last step and count as terminated"
                + (f"; {failed:,} without a success get nothing." if failed else ".")
            )
        elif source.of_a_robot and not self.any_reward:
            said.append("All rewards are 0, so they tell nothing of the task. dataset_keys can name another column.")
        if clip_actions:
            by = f", by at most {self.excess:.3g}" if self.clipped else ""
            said.append(f"Clipped {self.clipped:,} of {self.steps:,} actions{by}.")
        if source.left_out:
            said.append(f"Left out: {', '.join(source.left_out)}.")
        return " ".join(said)
