"""Comparisons of the simulator with hardware: the host's own, and published figures."""
