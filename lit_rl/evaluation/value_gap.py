"""What a critic predicted at the start of each episode, beside the discounted return that followed."""

import math

import numpy as np

from lit_rl.envs.base import Step
from lit_rl.types.protocols import Decision, Exploring, Learns, Observed, PolicyState

# Each row's record is kept among the policy's state, which is cleared and rearranged with the episodes.
RECORD = "value_gap"
COLUMNS = range(5)
BEGUN, PREDICTED, EARNED, DISCOUNT, STEPS = COLUMNS


class ValueGap:
    """Acts as an agent does, and notes its predicted and its earned returns. `watch` must be shown every step."""

    def __init__(self, agent: Learns, max_steps: int) -> None:
        self._agent = agent
        self._policy = agent.acting
        self._max_steps = max_steps
        self._has_critic = True  # until it gives no prediction
        self.spaces = self._policy.spaces
        self.device = self._policy.device
        self.pairs: list[tuple[float, float]] = []  # predicted and earned, for each episode that ended

    def initial_state(self, batch_size: int) -> PolicyState:
        return {**self._policy.initial_state(batch_size), RECORD: np.zeros((batch_size, len(COLUMNS)))}

    def decide(self, observed: Observed, state: PolicyState, exploring: Exploring | None = None) -> Decision:
        record = state[RECORD]
        state = _without_record(state)
        if self._has_critic and not record[:, BEGUN].all():
            self._begin(record, self._agent.expected_returns(observed, state))
        decision = self._policy.decide(observed, state, exploring)
        return decision._replace(state={**decision.state, RECORD: record})

    def watch(self, actions: np.ndarray | None, step: Step, state: PolicyState) -> None:
        if actions is None or not self._has_critic:
            return
        record = state[RECORD]
        record[:, EARNED] += record[:, DISCOUNT] * step.reward
        record[:, DISCOUNT] *= np.where(step.terminated, 0, self._agent.gamma)
        record[:, STEPS] += 1
        ended = [row for row, episode in enumerate(step.episodes) if episode or record[row, STEPS] >= self._max_steps]
        cut = [row for row in ended if record[row, DISCOUNT]]
        if cut:  # a critic also counts what would follow a time limit, which no episode gets to see
            rest = self._agent.expected_returns(step.reached, _without_record(state))
            if rest is not None:
                record[cut, PREDICTED] -= record[cut, DISCOUNT] * rest[cut]
        self.pairs += [(float(record[row, PREDICTED]), float(record[row, EARNED])) for row in ended]

    def _begin(self, record: np.ndarray, predictions: np.ndarray | None) -> None:
        """Note the predictions for the rows whose episode has just started."""
        if predictions is None:
            self._has_critic = False
            return
        is_new = record[:, BEGUN] == 0
        record[is_new, BEGUN] = 1
        record[is_new, PREDICTED] = predictions[is_new]
        record[is_new, DISCOUNT] = 1


def gap_metrics(pairs: list[tuple[float, float]]) -> dict[str, float]:
    if not pairs:
        return {}
    predicted, earned = (math.fsum(values) / len(pairs) for values in zip(*pairs, strict=True))
    return {"discounted_return": earned, "value_gap": predicted - earned}


def _without_record(state: PolicyState) -> PolicyState:
    return {name: array for name, array in state.items() if name != RECORD}
