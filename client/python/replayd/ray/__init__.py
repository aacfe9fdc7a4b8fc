"""Shards on a Ray cluster. Ray places and restarts the servers; no data passes through it."""

from replayd.ray._shards import Shards

__all__ = ["Shards"]

Shards.__module__ = __name__
