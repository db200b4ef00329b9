"""A vector environment's values, read into our arrays. Its own buffers are never kept, as it may reuse them."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from lit_rl.backend.arrays import HOST, Array, Arrays, arrays_for
from lit_rl.backend.transfers import map_arrays, torch_dtype
from lit_rl.envs.action_wrappers import translate_interventions
from lit_rl.envs.gym.adapter import layers_of
from lit_rl.envs.gym.single_player import (
    LEARNING_REWARD,
    LEARNING_TERMINATED,
    mask_of,
    mask_owner,
    refuse_unsaved_statistics,
)
from lit_rl.envs.interventions import INTERVENTION_KEY
from lit_rl.envs.keys import Keys, locate
from lit_rl.envs.locks import EnvLock
from lit_rl.envs.simulators.copies import local_layers, refuse_statistics_in_workers
from lit_rl.envs.simulators.infos import FINAL_KEYS, Info, as_objects, batched_info, filled, final_info_in, has_objects
from lit_rl.errors import ConfigError, EnvError
from lit_rl.runs.generators import keeping_global_generators
from lit_rl.spaces import Spaces
from lit_rl.spaces.description import from_foreign
from lit_rl.spaces.observations import MASK_KEY
from lit_rl.spaces.values import (
    FLAG_FIX,
    MASK_FIX,
    SPACE_FIX,
    SUCCESS_FIX,
    SUCCESS_KEYS,
    VECTOR_REWARD_FIX,
    MisfitError,
    mask_in,
    missing_success,
    to_dtype,
)
from lit_rl.types.protocols import Observed

PRIVILEGED_GROUP = "critic"
OLD_VECTOR_API_FIX = "That is the old Gym API, which Stable-Baselines3's VecEnv has too. Use gymnasium.vector's"
DECLARE_MODE = (
    'Give its class the line `metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}` if it resets a '
    "copy on the step that ends it, with NEXT_STEP if on the step after, or with DISABLED if only on request"
)


class RawStep(NamedTuple):
    """A step as the environment tells it, for E copies in R rows."""

    observed: Observed  # in the same-step mode, after any reset
    reward: Array  # [R], for the learner
    terminated: Array  # [E]
    truncated: Array  # [E]
    score: Array  # [R], the reward that is reported
    final: Observed | None = None  # in the same-step mode: the last observation, in the rows that ended
    success: Array | None = None  # [E], 1 or 0, or −1 where nothing was said
    lost_life: Array | None = None  # [E], a termination for the learner alone
    game_goes_on: Array | None = None  # [E], an end that does not end the score
    logged: Array | None = None  # [E, K], the values of the K `info` keys to log; NaN where none was given
    with_intervention: Info | None = None  # the info, if it reports executed actions


class Simulator:
    """Reads Gymnasium's `VectorEnv`, and what looks like one but deals in tensors. Subclasses read other libraries."""

    arrays: Arrays = HOST
    frame_stack = 1  # of its own observations, which are then cut to their newest frame
    is_borrowed = False  # the caller's own instance is never closed
    shows_same_state_again = True  # so resetting some copies leaves the observations of the others as they were
    resets_without_reward = True  # in the next-step mode
    pays_for_staying_solved = False  # so a termination at its success would forfeit rewards
    bootstraps_success = False
    must_show_mode = False  # until its first step for a learner
    lock = EnvLock(())
    remake: Callable[[int], Any] | None = None  # makes it anew with a seed

    def __init__(self, env: Any, name: str, keys: Keys) -> None:
        self.keys = keys
        self.findings: dict[str, np.bool_] = {}  # on a device: for each fault, whether it has occurred
        self.env = env
        self.name = name
        self.layers = layers_of(env, (gym.Wrapper, gym.vector.VectorWrapper))
        refuse_unsaved_statistics([*self.layers, *local_layers(self.layers[-1])])
        refuse_statistics_in_workers(self.layers[-1])
        self.count = int(self.attribute("num_envs"))
        self.spaces = self.read_spaces()
        self.metadata: Info = self.attribute("metadata") or {}
        self.declared_mode = self.read_mode()
        self._tensor_device: torch.device | None = None
        has_copies = isinstance(self.layers[-1], gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv)
        self._masks_by_call = has_copies and all(self.layers[-1].call("has_wrapper_attr", "action_masks"))
        self._mask_owner = mask_owner(self.layers)
        self._is_new = True
        self.hook_wrappers()

    @property
    def mode(self) -> AutoresetMode:
        """Its autoreset mode, or the usual one of its kind if it declares none. `Checks` watches that guess."""
        usual = AutoresetMode.NEXT_STEP if self._tensor_device is None else AutoresetMode.SAME_STEP
        return self.declared_mode or usual

    @property
    def rows(self) -> int:
        return self.count * self.spaces.team_size

    def instances(self) -> list[object]:
        """Itself without wrappers, and the single environments in it, where those are in this process."""
        inner = self.layers[-1]
        if isinstance(inner, gym.vector.SyncVectorEnv):
            return [inner, *(env.unwrapped for env in inner.envs)]
        return [inner]

    def hook_wrappers(self) -> None:
        """Have the action wrappers translate reported interventions."""
        layers = layers_of(self.env, (gym.Wrapper, gym.vector.VectorWrapper))
        self._hooks = translate_interventions([*layers, *local_layers(layers[-1])])

    def attribute(self, name: str) -> Any:
        """An attribute of the outermost layer that has it, or None."""
        values = (getattr(layer, name, None) for layer in self.layers)
        return next((value for value in values if value is not None), None)

    def read_spaces(self) -> Spaces:
        given = [self.attribute(f"single_{kind}_space") for kind in ("observation", "action")]
        if any(space is None for space in given):
            raise ConfigError(f"{self.name} needs single_observation_space and single_action_space, for one copy.")
        observations, actions = map(from_foreign, given)
        spaces = self.keys.spaces(observations, actions)
        seen = spaces.observation_space
        groups = dict(seen.spaces) if isinstance(seen, gym.spaces.Dict) else {}
        if self.keys.observations is None and len(groups) > 1 and groups.pop(PRIVILEGED_GROUP, None) is not None:
            return dataclasses.replace(spaces, observation_space=gym.spaces.Dict(groups))  # a real robot lacks it
        return spaces

    def read_mode(self) -> AutoresetMode | None:
        # Some environments write their mode into the dictionary that all others inherit.
        mode = None if self.metadata is gym.vector.VectorEnv.metadata else self.metadata.get("autoreset_mode")
        if mode is None:
            mode = getattr(self.layers[-1], "autoreset_mode", None)
        try:
            return None if mode is None else AutoresetMode(mode)
        except ValueError as error:
            raise ConfigError(f"{self.name} declares {mode!r}, which is no gymnasium.vector.AutoresetMode.") from error

    def reset(self, seed: int) -> Observed:
        """Restart all copies. The first call settles `arrays`, `mode` and `spaces.masked`."""
        with keeping_global_generators(torch.device(self.attribute("device") or "cpu")):  # simulators seed those
            result = self.call_reset(seed)
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | list)):
            raise MisfitError("no info from reset", OLD_VECTOR_API_FIX)
        obs = result[0]
        info = batched_info(result[1])
        if self._is_new:
            self._is_new = False
            first = self.spaces.observations.split(obs)[0]
            if isinstance(first, Tensor):
                self._tensor_device = first.device
                self.arrays = arrays_for(first.device)
            self.spaces = dataclasses.replace(self.spaces, masked=self._raw_mask(obs, info) is not None)
        return self.observe(obs, info)

    def reset_ended(self, ended: Array) -> Observed | None:
        """Restart the copies that are True, if there are any, and show all. This waits for a device."""
        if not ended.any():
            return None
        obs, info = self.call_reset_of(ended)
        return self.observe(obs, batched_info(info))

    def step(self, actions: Array) -> RawStep:
        result = self.call_step(actions)
        if len(result) != 5:
            raise MisfitError(f"{len(result)} values from step", OLD_VECTOR_API_FIX)
        obs, reward, terminated, truncated, info = result
        if type(info) is not dict:
            info = batched_info(info)
        score = self.column(reward, "rewards", np.float32, self.rows)
        terminated = self.column(terminated, "flags", bool)
        truncated = self.column(truncated, "flags", bool)
        step = RawStep(self.observe(obs, info), score, terminated, truncated, score)
        if info:
            step = self.read_info(step, info)
        key = self.keys.success
        if key and step.success is None and self.arrays is HOST and np.count_nonzero(terminated | truncated):
            raise missing_success(key, info)
        if self.bootstraps_success and step.success is not None:
            solved = terminated & (step.success > 0)
            step = step._replace(terminated=terminated & ~solved, truncated=truncated | solved)
        return step

    def render(self) -> Any:
        """A picture of the first copy."""
        with contextlib.suppress(NotImplementedError):
            frames = self.env.render()
            if isinstance(frames, Tensor):
                frames = frames.numpy(force=True)
            return frames[0] if isinstance(frames, tuple | list) or np.ndim(frames) == 4 else frames

    def close(self) -> None:
        self.lock.release()
        self._hooks.close()
        if not self.is_borrowed and hasattr(self.env, "close"):
            self.env.close()

    # What other libraries do otherwise.

    def call_reset(self, seed: int) -> tuple[Any, Info]:
        return self.env.reset(seed=seed)

    def call_reset_of(self, ended: Array) -> tuple[Any, Info]:
        return self.env.reset(options={"reset_mask": self.to_theirs(self.arrays.copy(ended))})

    def call_step(self, actions: Array) -> tuple[Any, Any, Any, Any, Info]:
        return self.env.step(self.to_theirs(self.spaces.actions.to_env(actions)))

    def read_info(self, step: RawStep, info: Info) -> RawStep:
        """The step with all that its info tells."""
        xp = self.arrays
        last = final_info_in(info)
        ended = step.terminated | step.truncated
        entry = functools.partial(self._entry, info, last, ended)
        if self.keys.info:
            missing = xp.zeros(self.count, np.float32) + np.nan
            logged = [entry(key, np.float32, missing, may_be_shared=True) for key in self.keys.info]
            step = step._replace(logged=xp.stack(logged, 1))
        final = next((info[key] for key in FINAL_KEYS if info.get(key) is not None), None)
        if final is not None:
            step = step._replace(final=self._final(final, last, ended))
        candidates = [self.keys.success] if self.keys.success else SUCCESS_KEYS
        key = next((key for key in candidates if key in info or key in last), None)
        if key and xp.may_have_any(ended):
            unsaid = xp.zeros(self.count, np.float32) - np.inf
            step = step._replace(success=self._verdicts(entry(key, np.float32, unsaid), ended, key))
        if INTERVENTION_KEY in info or INTERVENTION_KEY in last:
            step = step._replace(with_intervention=info)
        if LEARNING_REWARD in info or LEARNING_REWARD in last:
            step = step._replace(reward=entry(LEARNING_REWARD, np.float32, step.reward))
        if LEARNING_TERMINATED in info or LEARNING_TERMINATED in last:
            step = step._replace(lost_life=entry(LEARNING_TERMINATED, bool, xp.zeros(self.count, bool)))
        return step

    # Conversions.

    def to_theirs(self, nest: Any) -> Any:
        """Our arrays as the kind that the environment takes."""
        if self._tensor_device is None or self.arrays is not HOST:
            return nest
        return map_arrays(lambda array: torch.from_numpy(array).to(self._tensor_device), nest)

    def to_ours(self, value: Any, dtype: Any, what: str, fix: str = SPACE_FIX) -> Array:
        """A copy among our arrays, without loss. On a device a loss is noted, as asking would make the host wait."""
        if self.arrays is HOST:
            return to_dtype(value, dtype, what, fix)
        given = torch.as_tensor(value).detach().to(self.arrays.device)
        cast = given.to(torch_dtype(dtype), copy=True)
        if given.dtype not in (cast.dtype, torch.bool) and not cast.is_floating_point():
            self.note(cast != given, f"{what} with a value that {np.dtype(dtype)} cannot hold. {fix}")  # type: ignore[arg-type]
        return cast  # type: ignore[return-value]

    def note(self, flags: Array, what: str) -> None:
        """Remember on the device whether any flag of a fault has been set."""
        self.findings[what] = flags.any() | self.findings.get(what, False)

    def column(self, value: Any, what: str, dtype: Any, rows: int | None = None) -> Array:
        """One number for each copy, or for each of `rows`."""
        fix = FLAG_FIX if dtype is bool else "Give numbers"
        array = self.to_ours(value, dtype, what, fix)
        rows = rows or self.count
        if tuple(array.shape) not in ((rows,), (rows, 1)):
            fix = VECTOR_REWARD_FIX if dtype is not bool and array.ndim > 1 else "Give one for each"
            raise self.error(f"{what} of shape {tuple(array.shape)}, but declares {self.count:,} copies. {fix}")
        return array.reshape(rows)

    def reported(self, info: Info, key: str) -> Array:
        """The copies that gave this entry. Gymnasium fills the others with zeros."""
        if f"_{key}" in info:
            return self.column(info[f"_{key}"], f'info["_{key}"]', bool)
        return ~self.arrays.zeros(self.count, bool)

    def observe(self, obs: Any, info: Info) -> Observed:
        return Observed(self._read_leaves(obs), self._mask(self._raw_mask(obs, info)))

    def error(self, what: str) -> EnvError:
        return EnvError(f"{self.name} returned {what}.")

    def _entry(
        self, info: Info, last: Info, ended: Array, key: str, dtype: type, default: Array, may_be_shared: bool = False
    ) -> Array:
        """`[E]`: each copy's value of a key, from the `last` info where it has ended, or else its `default`."""
        what = f'info["{key}"]'
        for source, rows in ((info, None), (last, ended)):
            part, name = locate(source, key)
            if name not in part:
                continue
            values = part[name]
            given = self.reported(part, name)
            if has_objects(values):
                given = given & np.array([value is not None for value in values])
            if rows is not None:
                given = given & rows
            if may_be_shared and np.ndim(values) == 0:  # as simulators give a mean over copies
                values = self.to_ours(values, dtype, what)
            else:
                values = self.column(filled(values), what, dtype)
            default = self.arrays.where(given, values, default)
        return default

    def _read_leaves(self, obs: Any) -> dict[str, Array]:
        leaves = {}
        for (name, space), value in zip(self.spaces.leaves.items(), self.spaces.split(obs), strict=True):
            what = f"observation {name}".strip()
            shape = tuple(np.shape(value))
            if shape and shape[1:] == space.shape and shape[0] != self.rows:
                raise self.error(f"an {what} for {shape[0]:,} copies, but declares {self.count:,} copies")
            if shape != (self.rows, *space.shape):
                raise self.error(f"an {what} of shape {shape}, but declares the space {space} for each copy")
            leaves[name] = self.to_ours(value if self.frame_stack == 1 else value[:, -1], space.dtype, f"an {what}")
        return leaves

    def _verdicts(self, counts: Array, ended: Array, key: str) -> Array:
        """`RawStep.success` from the flags or counts `[E]` of successes, which are −inf where none was given."""
        xp = self.arrays
        unsaid = counts == -np.inf
        misfits = ended & ~unsaid & ~((counts >= 0) & (counts == xp.floor(counts)))
        what = f'info["{key}"] with a value that is no flag and no count. {SUCCESS_FIX}'
        if xp is not HOST:
            self.note(misfits, what)
        elif np.count_nonzero(misfits):
            raise self.error(what)
        return xp.cast(counts > 0, np.int8) - xp.cast(unsaid, np.int8)

    def _raw_mask(self, obs: Any, info: Info) -> Any:
        if self.spaces.observations.holds_mask:
            return obs[MASK_KEY]
        mask = mask_in(info) if info else None
        if mask is not None:
            return mask
        if self._masks_by_call:
            return as_objects(self.layers[-1].call("action_masks"))
        return None if self._mask_owner is None else mask_of(self._mask_owner)

    def _mask(self, raw: Any) -> Array | None:
        """Flat masks `[R, mask_size]`. A copy that gave none has no legal action here."""
        layout = self.spaces.actions
        xp = self.arrays
        if not self.spaces.masked:
            if raw is not None:
                raise self.error("an action mask, though its first reset gave none")
            return None
        if raw is None:
            return xp.zeros((self.rows, layout.mask_size), bool)
        if isinstance(raw, list) and len(raw) == self.rows and xp is HOST:
            raw = as_objects(raw)
        if has_objects(raw):
            return np.stack([np.zeros(layout.mask_size, bool) if m is None else layout.flatten_mask(m) for m in raw])
        return layout.flatten_mask(
            map_arrays(lambda mask: self.to_ours(mask, bool, "an action mask", MASK_FIX), raw), (self.rows,)
        )

    def _final(self, raw: Any, info: Info, ended: Array) -> Observed:
        """The last observations, in the rows that ended."""
        if has_objects(raw):  # Gymnasium has an object for each copy that ended
            raw = self._densely(raw, np.flatnonzero(ended))
        has_mask = self.spaces.observations.holds_mask or mask_in(info) is not None
        # A method would give the new episode's mask.
        return self.observe(raw, info) if has_mask else Observed(self._read_leaves(raw), None)

    def _densely(self, objects: np.ndarray, copies: np.ndarray) -> Any:
        """One batch from these copies' observations, with zeros for the others."""

        def gathered(space: Any, values: list[Any]) -> Any:
            if isinstance(space, gym.spaces.Dict):
                return {key: gathered(child, [value[key] for value in values]) for key, child in space.items()}
            if isinstance(space, gym.spaces.Tuple):
                return tuple(gathered(child, [value[at] for value in values]) for at, child in enumerate(space))
            dense = np.zeros((self.rows, *space.shape), space.dtype)
            dense[copies] = to_dtype(values, space.dtype, "a final observation") if values else 0
            return dense

        whole = self.keys.read_from(from_foreign(self.attribute("single_observation_space")))
        return gathered(whole if self.spaces.critic else self.spaces.observation_space, objects[copies].tolist())


def _shows_one_copy(wrapper: gym.Wrapper) -> bool:
    """Whether it makes a single environment of a batch of one, as ManiSkill's `CPUGymWrapper` does."""
    inner: Any = wrapper.unwrapped
    if inner.num_envs != 1:
        return False
    if any(cls.__name__ == "CPUGymWrapper" for cls in type(wrapper).__mro__):
        return True
    single = getattr(inner, "single_observation_space", None)
    return bool(getattr(wrapper, "observation_space", None) == single != getattr(inner, "observation_space", None))


def is_vector_env(env: object) -> bool:
    """Whether this is an environment that steps all of its copies at once."""
    if isinstance(env, gym.vector.VectorEnv):
        return True
    inner = getattr(env, "unwrapped", env)
    if isinstance(inner, gym.Env):  # as Isaac Lab's are
        is_batched = hasattr(inner, "num_envs") and hasattr(inner, "single_action_space")
        return is_batched and not any(_shows_one_copy(layer) for layer in layers_of(env, gym.Wrapper)[:-1])
    return not isinstance(env, type) and all(hasattr(env, name) for name in ("num_envs", "reset", "step"))
