"""What CPUID answers for a profile. The engine adds each CPU's APIC ID."""

import struct
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction

from wrongpath._engine import LINE_BITS
from wrongpath.parameters import features
from wrongpath.parameters.profile import Profile

Table = dict[tuple[int, int], tuple[int, int, int, int]]
ANY_SUBLEAF = 0xFFFF_FFFF
WITH_SUBLEAVES = (7, features.STATE)
LINE = 1 << LINE_BITS
CACHES = [("l1d", 1, 1), ("l1i", 1, 2), ("l2", 2, 3), ("l3", 3, 3)]  # with level and type


def is_amd(profile: Profile) -> bool:
    return profile["identity.vendor"] == "AuthenticAMD"


def cpuid_table(profile: Profile, cores: int, threads: int, hosts: bool = False) -> Table:
    """SVM or VMX is announced only to a kernel that `hosts` virtual machines."""
    profile = profile.as_loaded()
    thread_bits = (threads - 1).bit_length()
    package_bits = thread_bits + (cores - 1).bit_length()
    vendor = struct.unpack("<3I", str(profile["identity.vendor"]).encode())
    brand = struct.unpack("<12I", str(profile["identity.brand"]).encode().ljust(48, b"\0"))

    leaves: dict[int, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    leaves[0] = [0, vendor[0], vendor[2], vendor[1]]
    leaves[1] = [_signature(profile), 1 << package_bits << 16 | LINE // 8 << 8, 0, 0]
    for part in range(3):
        leaves[0x8000_0002 + part] = list(brand[4 * part : 4 * part + 4])
    leaves[0x8000_0006][2] = min(profile.number("l2.size") // 1024, 0xFFFF) << 16 | LINE
    leaves[0x8000_0008][0] = 48 << 8 | 36
    if is_amd(profile):
        _add_amd_leaves(leaves, profile)
        leaves[0x8000_0008][2] = package_bits << 12 | (cores * threads - 1)
        leaves[0x8000_001E][1] = (threads - 1) << 8
    else:
        _add_intel_leaves(leaves, profile)
    for leaf, register, bit in _features(profile):
        leaves[leaf][register] |= 1 << bit
    if hosts:
        _add_virtualisation(leaves, profile)
    if features.LEAF_7_2 in leaves:
        leaves[7][0] = 2
    _add_state_leaves(leaves, profile)

    table: Table = {
        (leaf % 2**32, leaf >> 32 if leaf % 2**32 in WITH_SUBLEAVES else ANY_SUBLEAF): (
            eax,
            ebx,
            ecx,
            edx,
        )
        for leaf, (eax, ebx, ecx, edx) in leaves.items()
    }
    table[0xB, 0] = (thread_bits, threads, 1 << 8, 0)
    table[0xB, 1] = (package_bits, cores * threads, 2 << 8, 0)
    present = (cache for cache in CACHES if profile.number(f"{cache[0]}.size"))
    for subleaf, (name, level, kind) in enumerate(present):
        sharers = 1 << (package_bits if level == 3 else thread_bits)
        ways = profile.number(f"{name}.ways")
        table[0x8000_001D if is_amd(profile) else 4, subleaf] = (
            (cores - 1) << 26 | (sharers - 1) << 14 | 1 << 8 | level << 5 | kind,
            (ways - 1) << 22 | (LINE - 1),
            profile.number(f"{name}.size") // (ways * LINE) - 1,
            0,
        )
    return table


def with_bits(table: Table, bits: Iterable[tuple[int, int, int, int]]) -> Table:
    """Sets each (leaf, subleaf, register, bit), and announces its leaf."""
    leaves = {key: list(registers) for key, registers in table.items()}
    for leaf, subleaf, register, bit in bits:
        key = (leaf, ANY_SUBLEAF) if (leaf, ANY_SUBLEAF) in leaves else (leaf, subleaf)
        leaves.setdefault(key, [0, 0, 0, 0])[register] |= 1 << bit
        if highest := leaves.get((leaf & 0xFFFF_0000, ANY_SUBLEAF)):
            highest[0] = max(highest[0], leaf)
        if leaf == 7:
            leaves[7, 0][0] = max(leaves[7, 0][0], subleaf)
    return {key: (eax, ebx, ecx, edx) for key, (eax, ebx, ecx, edx) in leaves.items()}


def _add_state_leaves(leaves: dict[int, list[int]], profile: Profile) -> None:
    """The parts of XSAVE's image, and their sizes."""
    extensions = profile.items("identity.extensions")
    if "xsave" not in extensions:
        return
    parts, size = 0b11, 576
    if "avx" in extensions:
        leaves[features.STATE_OF_AVX] = [256, size, 0, 0]
        parts, size = 0b111, size + 256
    leaves[features.STATE] = [parts, size, size, 0]
    leaves[features.STATE_1][1] = size if "xsavec" in extensions else 0


def _add_virtualisation(leaves: dict[int, list[int]], profile: Profile) -> None:
    leaf, register, bit = features.SVM if is_amd(profile) else features.VMX
    leaves[leaf][register] |= 1 << bit
    if is_amd(profile):
        nested_paging, next_rip, flush_by_asid, late_address_check = 1, 8, 64, 1 << 28
        has = nested_paging | next_rip | flush_by_asid | late_address_check
        revision, asids = 1, 0x8000
        leaves[0x8000_000A] = [revision, asids, 0, has | bool(profile["vm.guest_spec_ctrl"]) << 20]


def _add_intel_leaves(leaves: dict[int, list[int]], profile: Profile) -> None:
    crystal = profile.number("clock.crystal_hz")
    ratio = Fraction(profile.number("clock.tsc_hz"), crystal).limit_denominator(100)
    mhz = profile.number("clock.core_hz") // 10**6
    leaves[0][0], leaves[0x8000_0000][0] = 0x16, 0x8000_0008
    leaves[2] = [0xFF01, 0, 0, 0]  # see leaf 4
    if profile["identity.counters"]:
        # Version 2: four general and three fixed counters of 48 bits, and no event for bus cycles.
        leaves[0xA] = [7 << 24 | 48 << 16 | 4 << 8 | 2, 1 << 2, 0, 48 << 5 | 3]
    leaves[0x15] = [ratio.denominator, ratio.numerator, crystal, 0]
    leaves[0x16] = [mhz, mhz, 100, 0]


def _add_amd_leaves(leaves: dict[int, list[int]], profile: Profile) -> None:
    leaves[0][0], leaves[0x8000_0000][0] = 0xD, 0x8000_0021
    leaves[0x8000_0001][0] = _signature(profile)
    leaves[0x8000_0001][2] = bool(profile["identity.counters"]) << 23
    for register, name in ((2, "l1d"), (3, "l1i")):
        kib = min(profile.number(f"{name}.size") // 1024, 0xFF)
        leaves[0x8000_0005][register] = kib << 24 | profile.number(f"{name}.ways") << 16 | LINE
    see_leaf_1d = 9 << 12
    leaves[0x8000_0006][2] |= see_leaf_1d
    if size := profile.number("l3.size"):
        leaves[0x8000_0006][3] = size // 2**19 << 18 | see_leaf_1d | LINE


def _signature(profile: Profile) -> int:
    family, model = profile.number("identity.family"), profile.number("identity.model")
    base_family = min(family, 15)
    return (
        (family - base_family) << 20
        | model >> 4 << 16
        | base_family << 8
        | (model & 15) << 4
        | profile.number("identity.stepping")
    )


def _features(profile: Profile) -> list[tuple[int, int, int]]:
    places = features.OPTIONAL_FEATURES | (features.AMD_FEATURES if is_amd(profile) else {})
    bits = [*features.BASE_FEATURES.values()]
    bits += [places[str(name)] for name in profile.items("identity.features")]
    bits += [features.EXTENSIONS[str(name)] for name in profile.items("identity.extensions")]
    has_ibrs = profile["spec_ctrl.ibrs"] != "absent"
    if is_amd(profile):
        return [*bits, features.AMD_TOPOLOGY, *[features.AMD_IBRS] * has_ibrs]
    if has_ibrs:
        return [features.IBRS_AND_IBPB, *(bit for bit in bits if bit != places["ibpb"])]
    return bits
