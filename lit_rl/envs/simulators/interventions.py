"""The actions that a vector environment reports as executed, read without asking a device."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from lit_rl.backend.arrays import HOST, Array, moved
from lit_rl.envs.interventions import (
    ENTRY,
    FORBIDDEN,
    INTERVENTION_FIX,
    INTERVENTION_KEY,
    Intervention,
    ReportedActions,
    is_legal,
    on_host,
)
from lit_rl.envs.simulators.checks import Checks
from lit_rl.envs.simulators.copies import refuse_action_wrappers_in_workers
from lit_rl.envs.simulators.infos import Info, final_info_in, has_objects
from lit_rl.envs.simulators.simulator import Simulator
from lit_rl.spaces.values import MisfitError


class InterventionReader:
    """Reads a vector environment's reports of executed actions. It is made at the first of them."""

    def __init__(self, simulator: Simulator, checks: Checks) -> None:
        refuse_action_wrappers_in_workers(simulator.layers[-1])
        self._simulator = simulator
        self._checks = checks
        self._layout = simulator.spaces.actions
        self._reader = ReportedActions(self._layout)

    def read(
        self, info: Info, chosen: Array, mask: Array | None, ended: Array, only_reset: Array | None
    ) -> Intervention | None:
        """What was executed for the flat actions `chosen [E, D]` under `mask`. None if all are known to be ours."""
        xp = self._simulator.arrays
        rows = xp.zeros(self._simulator.count, bool)
        actions = chosen
        for given, reported in self._reports(info, ended):
            if only_reset is not None:
                given = given & ~only_reset
            outside = self._reader.outside(reported)
            self._checks.forbid(given & outside, f"{ENTRY} outside {self._layout.space}. {INTERVENTION_FIX}")
            replaced = given & ~outside & self._reader.differs(reported, chosen)
            actions = xp.merged(replaced, self._reader.executed(xp.zeroed(reported, outside)), actions)
            rows = rows | replaced
        if not xp.may_have_any(rows):
            return None
        if mask is not None:
            self._checks.forbid(rows & ~is_legal(self._layout, actions, mask), FORBIDDEN)
        return Intervention(rows, actions)

    def _reports(self, info: Info, ended: Array) -> Iterator[tuple[Array, Array]]:
        """The copies `[E]` that gave one and their flat actions `[E, D]`, of the info and then of its final one."""
        if info.get(INTERVENTION_KEY) is not None:
            yield self._report(info)
        final = final_info_in(info)
        if final.get(INTERVENTION_KEY) is not None:
            given, reported = self._report(final)
            yield given & ended, reported

    def _report(self, info: Info) -> tuple[Array, Array]:
        simulator = self._simulator
        values = info[INTERVENTION_KEY]
        given = simulator.reported(info, INTERVENTION_KEY)
        if not (has_objects(values) or isinstance(values, list)):
            return given, self._reader.flat(values, (simulator.count,), self._leaf)
        if len(values) != simulator.count:
            raise MisfitError(f"{ENTRY} for {len(values)} of {simulator.count} copies", "Give None for the others")
        present = np.array([value is not None for value in values])
        reported = np.zeros((simulator.count, self._layout.dims))
        for copy in np.flatnonzero(present):
            reported[copy] = self._reader.flat(values[copy])
        present, reported = moved((present, reported), simulator.arrays)
        return given & present, reported

    def _leaf(self, leaf: Any) -> Any:
        xp = self._simulator.arrays
        if has_objects(leaf):  # within a dictionary, Gymnasium leaves None for the copies that gave none
            blank = next((np.zeros_like(value) for value in leaf if value is not None), 0)
            leaf = on_host([blank if value is None else value for value in leaf])
        return on_host(leaf) if xp is HOST else torch.as_tensor(leaf).detach().to(xp.device)
