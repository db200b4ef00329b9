"""Wrappers, built-in tasks and opponents, and the machinery that steps many environments."""

from lit_rl.envs.games.game_env import GameEnv
from lit_rl.envs.games.openspiel import OpenSpielGame
from lit_rl.envs.games.opponents import perfect_tictactoe
from lit_rl.envs.slalom import Slalom, SlalomDemonstrator, SlalomOperator
from lit_rl.envs.tasks import PredatorPrey, TrafficJunction
from lit_rl.envs.wrappers import ActionRepeat, AtariPreprocessing, KeepEntries, PixelObservation, SuccessReward

__all__ = [
    "ActionRepeat",
    "AtariPreprocessing",
    "GameEnv",
    "KeepEntries",
    "OpenSpielGame",
    "PixelObservation",
    "PredatorPrey",
    "Slalom",
    "SlalomDemonstrator",
    "SlalomOperator",
    "SuccessReward",
    "TrafficJunction",
    "perfect_tictactoe",
]
