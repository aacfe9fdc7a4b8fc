"""A replay buffer for Stable-Baselines3: `DQN(..., replay_buffer_class=ReplayBuffer)`."""

from replayd.sb3._buffer import ReplayBuffer

__all__ = ["ReplayBuffer"]
