"""CPU profiles and simulation settings."""

from wrongpath.parameters.profile import Profile, cpu_names, load_profile, parse_overrides

__all__ = ["Profile", "cpu_names", "load_profile", "parse_overrides"]
