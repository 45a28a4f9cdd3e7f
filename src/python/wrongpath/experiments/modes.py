"""The values of the guest's machdep.spectre_mitigation sysctl."""

from wrongpath.errors import choose

MODES = {
    0: "no IBRS, no IBPB",
    1: "IBRS in the kernel",
    2: "IBRS always",
    4: "IBPB at kernel entry",
    5: "IBRS in the kernel, IBPB",
    6: "IBRS always, IBPB",
}


def parse_mode(text: str) -> int:
    return int(choose("mode", text, [str(mode) for mode in MODES]))
