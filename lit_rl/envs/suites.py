"""Third-party suites, whose ids are registered only when one of them is asked for."""

import os
import re
import sys
import warnings

import gymnasium as gym

from lit_rl.envs import slalom
from lit_rl.envs.games import foraging
from lit_rl.envs.metaworld import register_metaworld
from lit_rl.errors import import_extra

_ROBOTICS = re.compile(r"Fetch|Hand(Reach|Manipulate)|PointMaze|AntMaze|AdroitHand|FrankaKitchen")
_ZOO_EXTRAS = {"classic": "games", "atari": "atari-games"}  # the others have the name of their suite


def register_suite(env_id: str, renders: bool) -> None:
    """Register the suite that `env_id` belongs to, if it is one that an extra provides."""
    if env_id in gym.registry:
        return
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # it would print into a command's output
    purpose = f"The environment {env_id}"
    if env_id.startswith("ALE/") or "NoFrameskip-" in env_id:
        ale = import_extra("ale_py", purpose, "atari")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    elif env_id.startswith("MinAtar/"):
        import_extra("minatar.gym", purpose, "minatar").register_envs()
    elif env_id.startswith("popgym-"):
        import_extra("popgym", purpose, "popgym")
    elif env_id.startswith("mpe/"):
        import_extra("mpe2", purpose, "mpe")
    elif env_id.startswith(foraging.PREFIX):
        import_extra("lbforaging", purpose, "foraging")
    elif env_id == slalom.SLALOM_ID:
        gym.register(env_id, f"{slalom.__name__}:Slalom", max_episode_steps=slalom.TIME_LIMIT)
    elif env_id.startswith("metaworld/"):
        register_metaworld(env_id)
    elif _ROBOTICS.match(env_id):
        import_extra("gymnasium_robotics", purpose, "robots")
    elif env_id.startswith("dm_control/"):
        with warnings.catch_warnings():
            if not renders and sys.platform == "linux" and "DISPLAY" not in os.environ:
                # dm_control picks its OpenGL back end on import, and complains if there is no screen.
                warnings.filterwarnings("ignore", module="glfw")
            import_extra("dm_control", purpose, "dmc")
            import_extra("shimmy", purpose, "dmc")


class _StickyAction(gym.Wrapper):
    """Saves MinAtar's last action, which it may repeat even across a reset, so that a resumed run has it back."""

    def state_dict(self) -> dict[str, int]:
        return {"last_action": int(self.get_wrapper_attr("game").last_action)}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.get_wrapper_attr("game").last_action = state["last_action"]


def with_lasting_state(env_id: str, env: gym.Env) -> gym.Env:
    """Expose what a suite keeps from one episode to the next."""
    if env_id.startswith("MinAtar/"):
        return _StickyAction(env)
    return env


def extra_for(env_id: str) -> str:
    """The extra that installs what one of Gymnasium's or PettingZoo's own environments depends on."""
    spec = gym.registry.get(env_id)
    if spec is None:
        suite = env_id.partition("/")[0]
        return _ZOO_EXTRAS.get(suite, suite)
    for family in ("box2d", "mujoco"):
        if str(spec.entry_point).startswith(f"gymnasium.envs.{family}"):
            return family
    return "classic"
