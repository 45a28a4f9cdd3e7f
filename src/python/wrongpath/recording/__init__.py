"""Runs a program with the log of events on, and finds places in that log."""
