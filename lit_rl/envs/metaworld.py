"""Meta-World's tasks, each with a new start and goal for every seed."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from lit_rl.errors import ConfigError, check_count, did_you_mean, import_extra

ARM = np.r_[0:4, 18:22]  # of a state: the hand's position and the gripper's opening, now and a step before
GOAL = np.r_[36:39]
SCENE_ONLY = ("mjRND_SHADOW", "mjRND_REFLECTION", "mjRND_SKYBOX")  # these take most of a software renderer's time


def register_metaworld(env_id: str) -> None:
    tasks = import_extra("metaworld.env_dict", f"The environment {env_id}", "robots").ALL_V3_ENVIRONMENTS
    task = env_id.removeprefix("metaworld/")
    if task not in tasks:
        raise ConfigError(f"Meta-World has no task {task}.{did_you_mean(task, list(tasks))}")
    gym.register(
        env_id, f"{__name__}:MetaWorldTask", max_episode_steps=tasks[task].max_path_length, kwargs={"task": task}
    )


class MetaWorldTask(gym.Env):
    """A Meta-World task that follows the seed of a reset. Its own ids ignore that, so no run could resume exactly."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 80}  # type: ignore[misc]

    def __init__(
        self, task: str, sparse: bool = False, camera: str | None = None, size: int = 64, render_mode: str | None = None
    ) -> None:
        """All but `task` can be `env_kwargs`.

        Args:
            task: Its name, such as `push-v3`.
            sparse: End an episode at its first success, and pay 1 for that and nothing else.
            camera: Observe through this camera, such as `behindGripper`, beside the arm's state and the goal.
            size: The height and width of its images.
            render_mode: `rgb_array`, for videos.
        """
        tasks = import_extra("metaworld.env_dict", "Meta-World", "robots").ALL_V3_ENVIRONMENTS
        self._task = tasks[task](render_mode=render_mode, camera_name="corner2")
        # What Meta-World's own environments with a visible goal set. It has no public way to draw goals from a seed.
        vars(self._task).update(_partially_observable=False, _freeze_rand_vec=False, _set_task_called=True)
        vars(self._task).pop("sawyer_observation_space", None)  # cached, with the goal clipped to 0
        self._task.seeded_rand_vec = True
        self._sparse = sparse
        self._camera = camera
        self.render_mode = render_mode
        self.action_space = self._task.action_space
        self.observation_space = _vector(39)
        if camera is not None:
            self._open_camera(camera, check_count("size", size))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._task.np_random = self.np_random
        self.state, _ = self._task.reset()
        return self._observed(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.state, reward, _, truncated, info = self._task.step(action)
        success = bool(info["success"])
        reward = float(success if self._sparse else reward)
        return self._observed(), reward, self._sparse and success, truncated, {**info, "success": success}

    def render(self) -> Any:
        return self._task.render()[::-1, ::-1]  # the camera hangs upside down

    def close(self) -> None:
        if self._camera is not None:
            self._renderer.close()
        self._task.close()

    def _open_camera(self, name: str, size: int) -> None:
        import mujoco

        model = self._task.model
        cameras = [model.camera(number).name for number in range(model.ncam)]
        if name not in cameras:
            raise ConfigError(f"There is no camera {name}. The task has {', '.join(cameras)}.")
        model.vis.quality.offsamples = 0
        self._renderer = mujoco.Renderer(model, size, size)
        for flag in SCENE_ONLY:
            self._renderer.scene.flags[getattr(mujoco.mjtRndFlag, flag)] = False
        image = gym.spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(image=image, arm=_vector(len(ARM)), goal=_vector(len(GOAL)))

    def _observed(self) -> np.ndarray | dict[str, np.ndarray]:
        state = self.state.astype(np.float32)
        if self._camera is None:
            return state
        self._renderer.update_scene(self._task.data, self._camera)
        return {"image": self._renderer.render(), "arm": state[ARM], "goal": state[GOAL]}


def _vector(size: int) -> gym.spaces.Box:
    return gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)
