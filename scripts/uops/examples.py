"""Writes and assembles examples of instruction forms."""

import re
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

LEGACY = ("ax", "cx", "dx", "bx", "sp", "bp", "si", "di")
REGISTERS = {
    "r64": [f"r{name}" for name in LEGACY] + [f"r{n}" for n in range(8, 16)],
    "r32": [f"e{name}" for name in LEGACY] + [f"r{n}d" for n in range(8, 16)],
    "r16": [*LEGACY] + [f"r{n}w" for n in range(8, 16)],
    "r8": ["al", "cl", "dl", "bl", "spl", "bpl", "sil", "dil"] + [f"r{n}b" for n in range(8, 16)],
    "r8h": ["ah", "ch", "dh", "bh"],
    "x": [f"xmm{n}" for n in range(16)],
    "y": [f"ymm{n}" for n in range(16)],
    "mm": [f"mm{n}" for n in range(8)],
}
SIZES = {"m8": "byte", "m16": "word", "m32": "dword", "m64": "qword"}
SIZES |= {"m128": "xmmword", "m256": "ymmword"}
ADDRESS_PARTS = {"b": "{b}", "i": "{i}*1", "s": "{i}*4", "d": "8", "rip": "rip"}
SLOT = 32


@dataclass(frozen=True)
class Example:
    """An operand is a key of REGISTERS, a memory operand such as "m32" or "vsibx", or literal text.

    In LEA's address, "{b}" and "{i}" stand for the base and the index.
    """

    mnemonic: str
    operands: tuple[str, ...] = ()

    def text(self, registers: Sequence[int] = (3, 1, 2, 0), address: str = "rsi") -> str:
        """Each operand that is a register takes the number at its position in `registers`."""
        written = []
        for operand, number in zip(self.operands, registers, strict=False):
            if operand in REGISTERS:
                written.append(REGISTERS[operand][number])
            elif operand.startswith("vsib"):
                written.append(f"[{address}+{REGISTERS[operand[-1]][number]}]")
            elif is_memory(operand):
                size = f"{SIZES[operand]} ptr " if operand in SIZES else ""
                written.append(f"{size}[{address}]")
            else:
                name = REGISTERS["r64"][number]
                written.append(operand.replace("{b}", name).replace("{i}", name))
        return f"{self.mnemonic} {', '.join(written)}".strip()


def parse(forms: Iterable[str]) -> dict[str, Example]:
    """An example for each name in a table of micro-ops, such as "add r64,m64"."""
    examples = {}
    for form in forms:
        prefix, mnemonic, listed = re.findall(r"^(lock |rep )?(\S+) ?(.*)$", form)[0]
        mnemonic = mnemonic.replace("cmp.", "cmp").partition(".")[0]
        operands = ["2" if name == "i" else name for name in listed.split(",") if name]
        if mnemonic == "lea":
            parts = listed.partition(",")[2].split("+")
            operands[1] = f"[{'+'.join(ADDRESS_PARTS[part] for part in parts)}]"
        elif form.startswith(("cmp.", "vcmp.")):
            operands.append("2")
        examples[form] = Example(prefix + mnemonic, tuple(operands))
    return examples


def is_memory(operand: str) -> bool:
    return re.fullmatch(r"m\d+", operand) is not None


def assemble(lines: Sequence[str]) -> list[bytes]:
    """The code of each line, in Intel's syntax. It is empty where GNU as refuses the line."""
    distinct = list(dict.fromkeys(lines))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        while refused := _refused(distinct, folder):
            distinct = [line for n, line in enumerate(distinct) if n not in refused]
        command = ["objcopy", "-O", "binary", "--only-section=.text", "object", "image"]
        subprocess.run(command, cwd=folder, check=True)
        image = (folder / "image").read_bytes()
    slots = (image[at : at + SLOT] for at in range(0, len(image), SLOT))
    code = {line: slot[1 : 1 + slot[0]] for line, slot in zip(distinct, slots, strict=True)}
    return [code.get(line, b"") for line in lines]


def _refused(lines: Sequence[str], folder: Path) -> set[int]:
    source = "".join(f".byte 2f-1f; 1: {line}; 2: .balign {SLOT}, 0\n" for line in lines)
    (folder / "source").write_text(".intel_syntax noprefix\n" + source)
    command = ["as", "--64", "source", "-o", "object"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    refused = {int(n) - 2 for n in re.findall(r"^source:(\d+): Error", run.stderr, re.MULTILINE)}
    if run.returncode and not refused:
        raise RuntimeError(run.stderr)
    return refused
