"""What a critic predicted at the start of each episode, beside the discounted return that followed."""

import math

import numpy as np

from lit_rl.envs.base import Step
from lit_rl.types.protocols import Decision, Exploring, Learns, Observed, PolicyState

# Kept among the policy's state, which is cleared and rearranged with the episodes.
RECORD = "value_gap"
BEGUN, PREDICTED, EARNED, DISCOUNT, STEPS = range(5)


class ValueGap:
    """A policy that also keeps these records, if `watch` is shown every step."""

    def __init__(self, agent: Learns, max_steps: int) -> None:
        self._agent = agent
        self._policy = agent.acting
        self._gamma = agent.gamma
        self.spaces = self._policy.spaces
        self.device = self._policy.device
        self.pairs: list[tuple[float, float]] = []  # predicted and earned, for each episode that ended
        self._predicts, self._max_steps = True, max_steps

    def initial_state(self, batch_size: int) -> PolicyState:
        return {**self._policy.initial_state(batch_size), RECORD: np.zeros((batch_size, 5))}

    def decide(self, observed: Observed, state: PolicyState, exploring: Exploring | None = None) -> Decision:
        record, own = state[RECORD], _without_record(state)
        if self._predicts and not record[:, BEGUN].all():
            values, new = self._agent.expected_returns(observed, own), record[:, BEGUN] == 0
            self._predicts = values is not None
            if values is not None:
                record[new, BEGUN], record[new, PREDICTED], record[new, DISCOUNT] = 1, values[new], 1
        decision = self._policy.decide(observed, own, exploring)
        return decision._replace(state={**decision.state, RECORD: record})

    def watch(self, actions: np.ndarray | None, steps: Step, state: PolicyState) -> None:
        if actions is None or not self._predicts:
            return
        record = state[RECORD]
        record[:, EARNED] += record[:, DISCOUNT] * steps.reward
        record[:, DISCOUNT] *= np.where(steps.terminated, 0, self._gamma)
        record[:, STEPS] += 1
        if ended := [
            row for row, episode in enumerate(steps.episodes) if episode or record[row, STEPS] >= self._max_steps
        ]:
            # A critic also counts what would follow a time limit, which no episode gets to see.
            is_cut = record[ended, DISCOUNT].any()
            rest = self._agent.expected_returns(steps.reached, _without_record(state)) if is_cut else None
            for row in ended:
                beyond = record[row, DISCOUNT] * rest[row] if rest is not None and record[row, DISCOUNT] else 0.0
                self.pairs.append((float(record[row, PREDICTED] - beyond), float(record[row, EARNED])))


def gap_metrics(pairs: list[tuple[float, float]]) -> dict[str, float]:
    if not pairs:
        return {}
    predicted, earned = (math.fsum(values) / len(pairs) for values in zip(*pairs, strict=True))
    return {"discounted_return": earned, "value_gap": predicted - earned}


def _without_record(state: PolicyState) -> PolicyState:
    return {name: array for name, array in state.items() if name != RECORD}
