"""A profile's table of micro-ops, as the engine takes it. docs/profiles.md has the format."""

import functools
from typing import Any

from wrongpath.parameters.profile import Profile, load_profile
from wrongpath.parameters.units import DIVIDERS, FUSING, UNITS, read_table

CYCLE = 2**12  # in the engine's fixed point

Fields = dict[str, int]
Listed = list[tuple[list[str], Fields]]
Units = list[tuple[list[str], Fields, Fields]]


def uops_for_engine(profile: Profile) -> tuple[Listed, Units]:
    """A table, or its base, is named after the shipped profile whose `units.*` agree with it."""
    profile, name = profile.as_loaded(), str(profile["core.uop_table"])
    listed, agreeing = ([], profile) if name == "units" else _table(name)
    units: Units = []
    for unit, members in UNITS.items():
        own, usual = _unit_fields(profile, unit), _unit_fields(agreeing, unit)
        changed = {field: value for field, value in own.items() if value != usual[field]}
        if changed.keys() & {"ports", "ports.0"}:
            changed |= {field: own[field] for field in ("ports", "ports.0")}
        units.append(([m for m in members if m not in FUSING], own, changed))
        units.append(([m for m in members if m in FUSING], own | {"fuses": 1}, changed))
    return listed, units


def _unit_fields(profile: Profile, unit: str) -> Fields:
    ports = sum(1 << int(port) for port in set(profile.items(f"units.{unit}.ports")))
    occupancy = CYCLE * profile.number(f"units.{unit}.occupancy")
    return {
        "latency": profile.number(f"units.{unit}.latency"),
        "slots": profile.number(f"units.{unit}.uops"),
        "ports": int(ports != 0),
        "ports.0": ports,
        "busy" if unit in DIVIDERS else "interval": occupancy,
    }


@functools.cache
def _table(name: str) -> tuple[Listed, Profile]:
    namesake, rows = read_table(name)
    return [(row["forms"].split("; "), _fields(row)) for row in rows], load_profile(namesake)


def _fields(timing: dict[str, Any]) -> Fields:
    masks = []
    for group in timing.get("ports", "").split():
        count, _, digits = group.rpartition("*")
        masks += [sum(1 << int(digit, 16) for digit in digits)] * int(count or 1)
    fields = {"ports": len(masks)} | {f"ports.{n}": mask for n, mask in enumerate(masks)}
    for name, value in timing.items():
        if isinstance(value, dict):
            fields |= {f"{name}.{operand}": cycles for operand, cycles in value.items()}
        elif name not in ("forms", "ports"):
            fields[name] = round(value * (CYCLE if name in ("busy", "interval") else 1))
    return fields
