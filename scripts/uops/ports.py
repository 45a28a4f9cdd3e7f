"""Gives each form's executing micro-ops their ports, in the engine's numbering."""

from collections.abc import Mapping

from kinds import BRANCH, MEMORY, VECTOR, is_a, register_forms
from published import Row
from timing import Core

INTEL_MEMORY_PORTS = set("234789A")
ALUS = "0123"
# AMD's measurements have no integer ports. These follow throughputs and AMD's guides, as recalled.
AMD_NONE = (
    r"nop|vzeroupper|clc|cld|std|emms|[lms]fence|prefetch|(mov|xchg) (r32,r32|r64,r64)|push |pop "
    r"|(mov|movzx) r(32|64),m|(mov|movnti) m"
)
AMD_INTEGER = {
    "zen2": {r"i?mul|crc32": "1", r"i?div": "2", r"j|loop": "03"},
    "zen3": {
        r"i?mul|crc32|pdep|pext": "1",
        r"i?div": "0",
        r"j|loop": "04",
        r"sh[lr]|sa[lr]x? |ro[lr]|rc[lr] \w+,1|bt|bextr|bzhi|cdq$|cqo|cwd$": "12",
        r"cmov|set|lahf": "03",
    },
}
# Vector forms whose measurements have no ports, or only some of them.
AMD_VECTOR = {
    r"v?mov[dq] (x|mm),r": "f",
    r"v?pinsr. (\w+,)+r": "f de",
    r"v?(pextr.|extractps) r": "e de",
    r"v?(pextr.|extractps|movhp.) m": "de e",
    r"v?u?comis": "cd e",
    r"v?cvtt?s.2si": "f e",
    r"v?(cvt|div)": "f",
    r"v?pcmp.str": "cd",
}


def of(row: Row, rows: Mapping[str, Row], core: Core) -> list[str]:
    """The most restricted micro-op comes first, since it is usually the one that does the work."""
    if is_a(BRANCH, row.form):
        return [AMD_INTEGER[core.name]["j|loop"] if core.amd else "06"]
    if not core.amd:
        return _intel(row, core)
    return _amd_vector(row, core) if is_a(VECTOR, row.form) or row.ports else _amd(row, rows, core)


def _intel(row: Row, core: Core) -> list[str]:
    if core.name == "goldencove" and row.latency == (0, 0):
        return []
    executing = [ports for ports in row.ports if not set(ports) <= INTEL_MEMORY_PORTS]
    return sorted((ports.replace("B", "a") for ports in executing), key=len)


def _amd(row: Row, rows: Mapping[str, Row], core: Core) -> list[str]:
    form = row.form
    if is_a(AMD_NONE, form) or (is_a("lea", form) and row.latency == (0, 0)):
        return []
    twin = next((rows[name] for name in register_forms(form) if name in rows), row)
    if is_a(MEMORY, form) and row.slots <= 3 and twin.slots <= 2:
        count = twin.slots if twin is not row else 1
    else:
        count = row.slots
    known = (ports for kind, ports in AMD_INTEGER[core.name].items() if is_a(kind, form))
    ports = next(known, ALUS)
    if len(ports) == 1 or is_a("leave|xadd r(32|64)", form):
        return [ports]
    if is_a("lea", form) and row.latency == (2, 2):
        count = 2
    if count <= 2:
        return [ports] * count
    # Microcode's operations are not known. They fill the ALUs for no longer than its least latency.
    return [ALUS] * min(count, 4 * max(1, round(row.latency[0] if row.latency else count)))


def _amd_vector(row: Row, core: Core) -> list[str]:
    form = row.form
    if is_a(r"v?div[ps]", form) and core.name == "zen3":
        return ["d"]
    # Stores and moves to integer registers name both FP4 and FP5, but together go at one a cycle.
    renumber = str.maketrans("012345", "cdef59")
    ports = ["5" if name == "45" else name.translate(renumber) for name in row.ports]
    if not ports or is_a(r"v?pinsr. (\w+,)+r", form):
        assumed = (names for kind, names in AMD_VECTOR.items() if is_a(kind, form))
        ports = next(assumed, "" if is_a("v?(mov|lddqu)", form) else "cdef").split()
    return sorted(ports, key=len)
