"""The classes of instruction that the keys `units.*` time."""

import functools
import tomllib
from typing import Any

from wrongpath.files import ROOT, read_toml

FORMAT = 1
TABLES = ROOT / "configs" / "uops"
_FILE = tomllib.loads((TABLES / "units.toml").read_text())

UNITS: dict[str, list[str]] = _FILE["members"]
DIVIDERS: list[str] = _FILE["dividers"]
FUSING: list[str] = _FILE["fusing"]


@functools.cache
def read_table(name: str) -> tuple[str, list[dict[str, Any]]]:
    """A table's namesake, and its rows after those of its base.

    The namesake is the shipped profile whose `units.*` agree with it: that of its name, or its
    base's.
    """
    table = read_toml(TABLES / f"{name}.toml", FORMAT)
    namesake, inherited = read_table(table["base"]) if "base" in table else (name, [])
    return namesake, inherited + table["timings"]
