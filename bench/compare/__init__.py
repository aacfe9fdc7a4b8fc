"""Measures replayd beside other replay buffers. docs/comparison.md gives the method."""
