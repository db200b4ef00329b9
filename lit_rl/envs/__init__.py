"""Making environments, and stepping many of them."""

from lit_rl.envs.wrappers import ActionRepeat, AtariPreprocessing, PixelObservation

__all__ = ["ActionRepeat", "AtariPreprocessing", "PixelObservation"]
