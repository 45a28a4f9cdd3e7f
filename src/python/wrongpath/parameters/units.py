"""The classes of instruction that the keys `units.*` time."""

import tomllib

from wrongpath.files import ROOT

TABLES = ROOT / "configs" / "uops"
_FILE = tomllib.loads((TABLES / "units.toml").read_text())

UNITS: dict[str, list[str]] = _FILE["members"]
DIVIDERS: list[str] = _FILE["dividers"]
FUSING: list[str] = _FILE["fusing"]
