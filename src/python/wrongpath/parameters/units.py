"""The classes of instruction that the keys `units.*` time."""

import tomllib

from wrongpath.files import ROOT

TABLES = ROOT / "configs" / "uops"
_FILE = tomllib.loads((TABLES / "units.toml").read_text())

UNITS: dict[str, list[str]] = _FILE["members"]
DIVIDERS: list[str] = _FILE["dividers"]
FUSING: list[str] = _FILE["fusing"]


def namesake_of(table: str) -> str:
    """The shipped profile whose `units.*` agree with a table: that of its name, or its base's."""
    return str(tomllib.loads((TABLES / f"{table}.toml").read_text()).get("base", table))
