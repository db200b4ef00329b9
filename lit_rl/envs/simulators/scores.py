"""The scores of a vector environment's episodes, added up where its arrays are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lit_rl.backend.arrays import Array, Arrays
from lit_rl.backend.transfers import download
from lit_rl.envs.base import Episode
from lit_rl.envs.keys import logged_names
from lit_rl.envs.simulators.simulator import RawStep
from lit_rl.metrics.summaries import RunningSummaries


class InfoBoard:
    """Gathers K numbers from `info` over the episodes of E copies, as `InfoValues` does for one."""

    def __init__(self, arrays: Arrays, count: int, keys: Sequence[str]) -> None:
        self._arrays = arrays
        self._shape = (count, len(keys))
        mean_names, final_names = zip(*map(logged_names, keys), strict=True)
        self._names = [*mean_names, *final_names]
        self._sums = arrays.zeros((2, 2 * len(keys)), np.float64)  # episodes, and their values

    def restart(self) -> None:
        self._total = self._arrays.zeros(self._shape, np.float64)
        self._steps = self._arrays.zeros(self._shape, np.float64)
        self._last = self._arrays.zeros(self._shape, np.float64)

    def add(self, values: Array | None, ended: Array | None, only_reset: Array | None) -> None:
        """Take one step's `values [E, K]`, which are NaN where none was given."""
        xp = self._arrays
        if values is not None:
            given = xp.isfinite(values)
            if only_reset is not None:
                given = given & ~only_reset[:, None]
            self._total = self._total + xp.where(given, values, 0.0)
            self._steps = self._steps + given
            self._last = xp.where(given, values, self._last)
        if ended is not None:
            counted = xp.concatenate([(self._steps > 0) & ended[:, None]] * 2, 1)
            logged = xp.concatenate([self._total / xp.maximum(self._steps, 1), self._last], 1)  # [E, 2K]
            self._ended = (counted, logged)
            self._sums = self._sums + xp.stack([xp.cast(counted, np.float64), logged * counted]).sum(1)
            self._total = xp.zeroed(self._total, ended)
            self._steps = xp.zeroed(self._steps, ended)

    def just_ended(self, copy: int) -> dict[str, float]:
        counted, logged = (array[copy].tolist() for array in self._ended)
        return {name: value for name, value, counts in zip(self._names, logged, counted, strict=True) if counts}

    def report(self, summaries: RunningSummaries, *, keep: bool) -> None:
        for name, episodes, total in zip(self._names, *self._sums.tolist(), strict=True):
            summaries.add(name, episodes, total)
        self._sums = self._sums * keep


class _Endings(NamedTuple):
    """The episodes of E copies at a step that may have ended some."""

    ended: Array
    scores: Array
    lengths: Array
    success: Array | None
    interventions: Array | None


class Scoreboard:
    """Adds up the running episodes of E copies, and keeps the sums of those that have ended."""

    def __init__(self, arrays: Arrays, count: int, info_keys: Sequence[str] = ()) -> None:
        self._arrays = arrays
        self._count = count
        self._info = InfoBoard(arrays, count, info_keys) if info_keys else None
        self._sums = arrays.zeros(6, np.float64)  # episodes, scores, squares, lengths, verdicts, successes
        self._origin = arrays.zeros((), np.float64)  # near the scores, whose spread would drown in their squares
        self._intervention_sums: Array | None = None  # episodes with any, and their number
        self.restart()

    def restart(self) -> None:
        """Drop the episodes that are under way."""
        self._scores = self._arrays.zeros(self._count, np.float64)
        self._lengths = self._arrays.zeros(self._count, np.float64)
        self._endings: _Endings | None = None
        self._interventions: Array | None = None  # [E], in the running episodes; None until there is one
        if self._info is not None:
            self._info.restart()

    def count_interventions(self, copies: Array) -> None:
        """Count one for these copies, in the step that is added next."""
        counts = self._arrays.cast(copies, np.float64)
        self._interventions = counts if self._interventions is None else self._interventions + counts

    def add(self, step: RawStep, ended: Array | None, only_reset: Array | None) -> None:
        """Take one step. `ended [E]` and `only_reset [E]` are None where it is known that no copy did."""
        score = step.score
        if len(score) != self._count:
            score = score.reshape(self._count, -1).mean(1)  # over a team
        if only_reset is None:
            self._scores = self._scores + score
            self._lengths = self._lengths + 1
        else:
            self._scores = self._scores + score * ~only_reset
            self._lengths = self._lengths + ~only_reset
        if ended is not None and step.game_goes_on is not None:
            ended = ended & ~step.game_goes_on
        if self._info is not None:
            self._info.add(step.logged, ended, only_reset)
        self._endings = None
        if ended is not None:
            self._endings = _Endings(ended, self._scores, self._lengths, step.success, self._interventions)
            self._move_to_sums(ended, step.success)

    def just_ended(self) -> dict[int, Episode]:
        """The episodes that the last step ended, by copy."""
        if self._endings is None:
            return {}
        ended, scores, lengths, success, interventions = download(self._endings)
        return {
            copy: Episode(
                score=float(scores[copy]),
                length=int(lengths[copy]),
                success=None if success is None or success[copy] < 0 else bool(success[copy]),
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

    def _move_to_sums(self, ended: Array, success: Array | None) -> None:
        xp = self._arrays
        done = xp.cast(ended, np.float64)
        scores = self._scores * done
        lengths = self._lengths * done
        self._origin = xp.where(self._sums[0] > 0, self._origin, scores.sum() / xp.maximum(done.sum(), 1))
        offsets = scores - self._origin * done
        parts = [done, offsets, offsets * offsets, lengths]
        if success is not None:
            parts += [done * (success >= 0), done * (success > 0)]
        self._sums[: len(parts)] += xp.stack(parts).sum(1)
        self._scores = self._scores - scores
        self._lengths = self._lengths - lengths
        if self._interventions is not None:
            interventions = self._interventions * done
            sums = xp.stack([xp.cast(interventions > 0, np.float64), interventions]).sum(1)
            self._intervention_sums = sums if self._intervention_sums is None else self._intervention_sums + sums
            self._interventions = self._interventions - interventions
