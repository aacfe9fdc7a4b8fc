"""Episode replay buffers for RLlib: `{"type": "replayd.rllib.EpisodeReplayBuffer"}`."""

from replayd.rllib._buffers import EpisodeReplayBuffer, PrioritizedEpisodeReplayBuffer

__all__ = ["EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer"]
