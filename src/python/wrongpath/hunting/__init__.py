"""Searches for a program that leaks despite a design."""
