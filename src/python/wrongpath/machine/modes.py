"""The values of the guest's machdep.spectre_mitigation sysctl."""

from wrongpath.errors import choose
from wrongpath.parameters import Profile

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


def supported_modes(profile: Profile) -> list[int]:
    """What the sysctl will accept. A cell's status comes from the guest's own answer."""
    loaded = profile.as_loaded()
    has_ibrs = loaded["spec_ctrl.ibrs"] != "absent"
    has_ibpb = "ibpb" in loaded.items("identity.features") or (
        has_ibrs and loaded["identity.vendor"] == "GenuineIntel"
    )
    return [mode for mode in MODES if (has_ibrs or not mode & 3) and (has_ibpb or not mode & 4)]
