"""Checks of a victim or a CPU that need no attacker."""
