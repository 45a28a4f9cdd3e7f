"""Experiments: single runs, the mode matrix, and the verdicts of attacks."""
