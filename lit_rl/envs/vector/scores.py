"""The scores of a vector environment's episodes, added up where its arrays are."""

import numpy as np

from lit_rl.core.arrays import Array, Arrays
from lit_rl.core.summaries import RunningSummaries
from lit_rl.core.transfers import download
from lit_rl.envs.base import Episode
from lit_rl.envs.vector.simulator import Outcome


class Scoreboard:
    def __init__(self, arrays: Arrays, count: int) -> None:
        self._arrays, self._count = arrays, count
        self._sums = arrays.zeros(6, np.float64)  # episodes, scores, squares, lengths, verdicts, successes
        self._origin = arrays.zeros((), np.float64)  # near the scores, whose spread would drown in their squares
        self.restart()

    def restart(self) -> None:
        """Episodes that are under way are not counted."""
        self._scores, self._lengths = (self._arrays.zeros(self._count, np.float64) for _ in range(2))
        self._ended: tuple[Array, Array, Array, Array | None] | None = None

    def add(self, outcome: Outcome, ended: Array | None, only_reset: Array | None) -> None:
        """`ended [E]` and `only_reset [E]` are None where it is known that no copy did."""
        xp, score, success = self._arrays, outcome.score, outcome.success
        score = score if len(score) == self._count else score.reshape(self._count, -1).mean(1)
        scores = self._scores = self._scores + (score if only_reset is None else score * ~only_reset)
        lengths = self._lengths = self._lengths + (1 if only_reset is None else ~only_reset)
        if ended is None:
            self._ended = None
            return
        ended = ended if outcome.game_goes_on is None else ended & ~outcome.game_goes_on
        self._ended, share = (ended, scores, lengths, success), xp.cast(ended, np.float64)
        done_scores, done_lengths = scores * share, lengths * share
        self._origin = xp.where(self._sums[0] > 0, self._origin, done_scores.sum() / xp.maximum(share.sum(), 1))
        offsets = done_scores - self._origin * share
        parts = [share, offsets, offsets * offsets, done_lengths]
        parts += [] if success is None else [share * (success >= 0), share * (success > 0)]
        self._sums[: len(parts)] += xp.stack(parts).sum(1)
        self._scores, self._lengths = scores - done_scores, lengths - done_lengths

    def just_ended(self) -> dict[int, Episode]:
        if self._ended is None:
            return {}
        ended, scores, lengths, success = download(self._ended)
        return {
            copy: Episode(
                float(scores[copy]),
                int(lengths[copy]),
                None if success is None or success[copy] < 0 else bool(success[copy]),
            )
            for copy in np.flatnonzero(ended).tolist()
        }

    def unfinished(self, copy: int) -> Episode:
        return Episode(float(self._scores[copy]), int(self._lengths[copy]))

    def report(self, summaries: RunningSummaries, *, keep: bool) -> int:
        both = self._arrays.concatenate([self._sums, self._origin[None]])
        episodes, scores, squares, lengths, verdicts, successes, origin = both.tolist()
        if not keep:
            self._sums = self._arrays.zeros(6, np.float64)
        summaries.add("return", episodes, scores, squares, origin)
        summaries.add("length", episodes, lengths)
        summaries.add("success", verdicts, successes)
        return int(episodes)
