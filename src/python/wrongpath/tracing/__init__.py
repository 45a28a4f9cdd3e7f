"""Traces of a run, for other tools."""

from wrongpath import forward_moved_names

forward_moved_names(__name__)
