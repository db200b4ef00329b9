"""The scores of a vector environment's episodes, added up where its arrays are."""

from collections.abc import Sequence

import numpy as np

from lit_rl.backend.arrays import Array, Arrays
from lit_rl.backend.transfers import download
from lit_rl.envs.base import Episode
from lit_rl.envs.keys import logged_names
from lit_rl.envs.simulators.simulator import RawStep
from lit_rl.metrics.summaries import RunningSummaries


class InfoBoard:
    """The whole-array twin of `InfoValues`, for E copies and K keys."""

    def __init__(self, arrays: Arrays, count: int, keys: Sequence[str]) -> None:
        self._arrays, self._shape = arrays, (count, len(keys))
        self._names = [name for names in zip(*map(logged_names, keys), strict=True) for name in names]
        self._sums = arrays.zeros((2, 2 * len(keys)), np.float64)  # episodes, and their values

    def restart(self) -> None:
        self._total, self._steps, self._last = (self._arrays.zeros(self._shape, np.float64) for _ in range(3))

    def add(self, values: Array | None, ended: Array | None, only_reset: Array | None) -> None:
        xp = self._arrays
        if values is not None:
            given = xp.isfinite(values) if only_reset is None else xp.isfinite(values) & ~only_reset[:, None]
            self._total, self._steps = self._total + xp.where(given, values, 0.0), self._steps + given
            self._last = xp.where(given, values, self._last)
        if ended is not None:
            counted = xp.concatenate([(self._steps > 0) & ended[:, None]] * 2, 1)
            both = xp.concatenate([self._total / xp.maximum(self._steps, 1), self._last], 1)
            self._ended = counted, both
            self._sums = self._sums + xp.stack([xp.cast(counted, np.float64), both * counted]).sum(1)
            self._total, self._steps = xp.zeroed(self._total, ended), xp.zeroed(self._steps, ended)

    def just_ended(self, copy: int) -> dict[str, float]:
        counted, both = (array[copy].tolist() for array in self._ended)
        return {name: value for name, value, counts in zip(self._names, both, counted, strict=True) if counts}

    def report(self, summaries: RunningSummaries, *, keep: bool) -> None:
        for name, episodes, total in zip(self._names, *self._sums.tolist(), strict=True):
            summaries.add(name, episodes, total)
        self._sums = self._sums * keep


class Scoreboard:
    def __init__(self, arrays: Arrays, count: int, info_keys: Sequence[str] = ()) -> None:
        self._arrays, self._count = arrays, count
        self._info = InfoBoard(arrays, count, info_keys) if info_keys else None
        self._sums = arrays.zeros(6, np.float64)  # episodes, scores, squares, lengths, verdicts, successes
        self._origin = arrays.zeros((), np.float64)  # near the scores, whose spread would drown in their squares
        self._intervention_sums: Array | None = None  # episodes with any, and their number
        self.restart()

    def restart(self) -> None:
        """Episodes that are under way are not counted."""
        self._scores, self._lengths = (self._arrays.zeros(self._count, np.float64) for _ in range(2))
        self._ended: tuple[Array, Array, Array, Array | None, Array | None] | None = None
        self._interventions: Array | None = None  # [E], in the running episodes; None until there is one
        if self._info is not None:
            self._info.restart()

    def count_interventions(self, copies: Array) -> None:
        """For the step that is added next."""
        counts = self._arrays.cast(copies, np.float64)
        self._interventions = counts if self._interventions is None else self._interventions + counts

    def add(self, step: RawStep, ended: Array | None, only_reset: Array | None) -> None:
        """`ended [E]` and `only_reset [E]` are None where it is known that no copy did."""
        xp, score, success = self._arrays, step.score, step.success
        score = score if len(score) == self._count else score.reshape(self._count, -1).mean(1)
        scores = self._scores = self._scores + (score if only_reset is None else score * ~only_reset)
        lengths = self._lengths = self._lengths + (1 if only_reset is None else ~only_reset)
        ended = ended if ended is None or step.game_goes_on is None else ended & ~step.game_goes_on
        if self._info is not None:
            self._info.add(step.logged, ended, only_reset)
        if ended is None:
            self._ended = None
            return
        self._ended, share = (ended, scores, lengths, success, self._interventions), xp.cast(ended, np.float64)
        done_scores, done_lengths = scores * share, lengths * share
        self._origin = xp.where(self._sums[0] > 0, self._origin, done_scores.sum() / xp.maximum(share.sum(), 1))
        offsets = done_scores - self._origin * share
        parts = [share, offsets, offsets * offsets, done_lengths]
        parts += [] if success is None else [share * (success >= 0), share * (success > 0)]
        self._sums[: len(parts)] += xp.stack(parts).sum(1)
        self._scores, self._lengths = scores - done_scores, lengths - done_lengths
        if self._interventions is not None:
            done = self._interventions * share
            sums = xp.stack([xp.cast(done > 0, np.float64), done]).sum(1)
            self._intervention_sums = sums if self._intervention_sums is None else self._intervention_sums + sums
            self._interventions = self._interventions - done

    def just_ended(self) -> dict[int, Episode]:
        if self._ended is None:
            return {}
        ended, scores, lengths, success, interventions = download(self._ended)
        return {
            copy: Episode(
                float(scores[copy]),
                int(lengths[copy]),
                None if success is None or success[copy] < 0 else bool(success[copy]),
                extras=self._info.just_ended(copy) if self._info else {},
                interventions=0 if interventions is None else int(interventions[copy]),
            )
            for copy in np.flatnonzero(ended).tolist()
        }

    def unfinished(self, copy: int) -> Episode:
        interventions = 0 if self._interventions is None else int(self._interventions[copy])
        return Episode(float(self._scores[copy]), int(self._lengths[copy]), interventions=interventions)

    def report(self, summaries: RunningSummaries, *, keep: bool) -> int:
        both = self._arrays.concatenate([self._sums, self._origin[None]])
        episodes, scores, squares, lengths, verdicts, successes, origin = both.tolist()
        if not keep:
            self._sums = self._arrays.zeros(6, np.float64)
        summaries.add("return", episodes, scores, squares, origin)
        summaries.add("length", episodes, lengths)
        summaries.add("success", verdicts, successes)
        if self._intervention_sums is not None:
            summaries.add("interventions", *self._intervention_sums.tolist())
            self._intervention_sums = self._intervention_sums * keep
        if self._info is not None:
            self._info.report(summaries, keep=keep)
        return int(episodes)
