"""Reinforcement learning on PyTorch Lightning.

Names are imported on first use: loading Lightning takes seconds, and `lit-rl --help` should not.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
