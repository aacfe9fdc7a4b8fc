"""Replay buffers for TorchRL, with the names and the arguments of those in `torchrl.data`."""

from replayd.torchrl._buffers import TensorDictPrioritizedReplayBuffer, TensorDictReplayBuffer

__all__ = ["TensorDictPrioritizedReplayBuffer", "TensorDictReplayBuffer"]
