"""Reads the measurements of uops.info (Abel and Reineke), and names them as the engine does."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from examples import Example, assemble
from wrongpath._engine import form_name

FILE_NAMES = {"goldencove": "alderlakep"}
OPERANDS = {
    "R8l": "r8", "XMM": "x", "YMM": "y", "I8": "2", "I16": "0x1234", "I32": "0x12345678",
    "I64": "0x123456789abcdef", "Rel8": ".+2", "Rel32": ".+0x1000", "SEG": "ds", "CR": "cr3",
    "DR": "dr0", "VSIB_XMM": "vsibx", "VSIB_YMM": "vsiby",
}  # fmt: skip
MNEMONICS = {
    "PREFETCH_EXCLUSIVE": "prefetch", "PUSHF": "pushfw", "POPF": "popfw", "XLAT": "xlatb",
    "PCMPESTRI64": "pcmpestriq", "PCMPESTRM64": "pcmpestrmq",
    "VPCMPESTRI64": "vpcmpestriq", "VPCMPESTRM64": "vpcmpestrmq",
}  # fmt: skip
ADDRESS_PARTS = {"B": "{b}", "I": "{i}*1", "IS": "{i}*4", "D8": "8", "D32": "0x1000", "R": "rip"}
# Where rows share a form, these operands make one a special case, the first most of all.
SPECIAL = ("0", "AL", "AX", "EAX", "RAX", "I64", "I16", "I32", "Rel32")


@dataclass(frozen=True)
class Row:
    name: str
    form: str
    example: Example
    latency: tuple[float, float] | None
    """The least and the most over all pairs of a source and a result."""
    bounded: tuple[bool, bool]
    """Whether each of those is only an upper bound."""
    throughput: float | None
    slots: int
    ports: tuple[str, ...]
    """A set of ports for each micro-op, as uops.info numbers them."""


def read(folder: Path, cpu: str) -> dict[str, Row]:
    """The ordinary row of each form that the engine implements."""
    with (folder / f"{FILE_NAMES.get(cpu, cpu)}.csv").open(encoding="utf-8") as file:
        records = [record for record in csv.DictReader(file) if _is_wanted(record)]
    records.sort(key=lambda record: _oddness(record["instruction"]))
    examples = [_example(record["instruction"]) for record in records]
    codes = assemble([example.text() for example in examples])
    rows: dict[str, Row] = {}
    for record, example, code in zip(records, examples, codes, strict=True):
        form = form_name(code) if code else ""
        if form and form not in rows:
            rows[form] = _row(record, form, example)
    return rows


def _is_wanted(record: dict[str, str]) -> bool:
    # The engine takes MPX for NOPs, and EVEX encodings would take the names of VEX ones.
    other = record["family"].startswith(("MPX", "AVX512")) or "Moffs" in record["instruction"]
    return bool(record["uops"]) and not other


def _split(name: str) -> tuple[str, list[str], list[str]]:
    head, _, operands = name.removesuffix(")").partition(" (")
    mnemonic, *tags = MNEMONICS.get(head, head).split("_")
    return mnemonic.lower(), tags, operands.split(", ") if operands else []


def _oddness(name: str) -> tuple[bool, list[bool]]:
    _, tags, operands = _split(name)
    odd = bool({"W", "REPNE", "REX64", "D32"} & set(tags))
    return odd, [special in operands for special in SPECIAL]


def _example(name: str) -> Example:
    mnemonic, tags, listed = _split(name)
    operands = [OPERANDS.get(operand, operand.lower()) for operand in listed]
    if mnemonic == "lea":
        operands.append(f"[{'+'.join(ADDRESS_PARTS[tag] for tag in tags)}]")
    elif mnemonic.startswith(("prefetch", "clflush", "clwb", "cldemote", "invlpg")):
        operands = ["m8"]
    elif mnemonic in ("push", "enter", "leave") and "W" in tags:
        mnemonic += "w"
    prefixes = [tag.lower() for tag in tags if tag in ("LOCK", "REPE", "REPNE")]
    return Example(" ".join([*prefixes, mnemonic]), tuple(operands))


def _row(record: dict[str, str], form: str, example: Example) -> Row:
    figures = re.findall(r"(≤?)([\d.]+)", record["latency"])
    measured = record["throughput"].split("/")[-1].strip()
    uops = re.findall(r"(\d+)\*F?[pP](\w+)", record["ports"])
    return Row(
        name=record["instruction"],
        form=form,
        example=example,
        latency=(float(figures[0][1]), float(figures[-1][1])) if figures else None,
        bounded=(bool(figures[0][0]), bool(figures[-1][0])) if figures else (False, False),
        throughput=float(measured) if measured else None,
        slots=round(float(record["uops"].split("/")[0])),
        ports=tuple(ports for count, ports in uops for _ in range(int(count))),
    )
