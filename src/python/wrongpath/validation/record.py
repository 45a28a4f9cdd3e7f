"""What was measured on one real part, kept as a TOML file so that any host can compare with it."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, FiniteFloat

from wrongpath.files import ROOT, make_folder, read_toml, validated, write_atomically
from wrongpath.parameters import Profile
from wrongpath.validation.programs import Timing

FORMAT = 1
SHIPPED = ROOT / "configs" / "hardware"
HEADER = (
    "# Measured on hardware by `wrongpath probe --record`. docs/commands.md describes the keys."
)


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Part(_Table):
    vendor: str
    family: int
    model: int
    stepping: str = ""
    brand: str = ""
    virtual: bool = False

    @classmethod
    def of_host(cls) -> "Part":
        text = Path("/proc/cpuinfo").read_text()
        fields = dict(re.findall(r"^(.*?)\s*: (.*)$", text, re.MULTILINE))
        return cls(
            vendor=fields.get("vendor_id", ""),
            family=int(fields.get("cpu family", 0)),
            model=int(fields.get("model", 0)),
            stepping=fields.get("stepping", ""),
            brand=fields.get("model name", ""),
            virtual="hypervisor" in fields.get("flags", "").split(),
        )

    def is_described_by(self, profile: Profile) -> bool:
        keys = ("vendor", "family", "model")
        return all(getattr(self, key) == profile[f"identity.{key}"] for key in keys)


class Probes(_Table):
    """The figures of guest/probe."""

    binary: str  # its SHA-256
    microbenchmarks: dict[str, FiniteFloat]
    speculation: dict[str, FiniteFloat] = {}


class Programs(_Table):
    """The figures of guest/programs."""

    binary: str
    routines: str
    versions: dict[str, str]
    timings: dict[str, Timing]


class Record(_Table):
    part: Part
    probes: Probes
    programs: Programs | None = None

    @classmethod
    def read(cls, path: Path) -> "Record":
        return validated(path, cls, read_toml(path, FORMAT))

    def write(self, path: Path) -> None:
        lines = _toml({"format": FORMAT} | self.model_dump(exclude_none=True))
        make_folder(path.parent)
        write_atomically(path, "\n".join([HEADER, *lines, ""]).encode())


def shipped_records() -> dict[str, Record]:
    """By the name of the part's profile."""
    return {path.stem: Record.read(path) for path in sorted(SHIPPED.glob("*.toml"))}


def record_of(profile: Profile) -> Record | None:
    return next((r for r in shipped_records().values() if r.part.is_described_by(profile)), None)


def _toml(table: Mapping[str, Any], within: str = "") -> Iterator[str]:
    plain = {key: value for key, value in table.items() if not isinstance(value, dict)}
    if within and (plain or not table):
        yield f"\n[{within.removesuffix('.')}]"
    for key, value in plain.items():
        yield f"{_key(key)} = {json.dumps(value, ensure_ascii=False)}"
    for key, value in table.items():
        if key not in plain:
            yield from _toml(value, f"{within}{_key(key)}.")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name, ensure_ascii=False)
