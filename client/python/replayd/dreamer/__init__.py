"""A drop-in for DreamerV3's replay buffer. It imports nothing of DreamerV3's."""

from replayd.dreamer._replay import Replay

__all__ = ["Replay"]

Replay.__module__ = __name__
