"""What CPUID answers for a profile. The engine adds each CPU's APIC ID."""

import struct
from collections import defaultdict
from fractions import Fraction

from wrongpath.parameters.features import BASE_FEATURES, IBRS_AND_IBPB, OPTIONAL_FEATURES
from wrongpath.parameters.profile import Profile

Table = dict[tuple[int, int], tuple[int, int, int, int]]
ANY_SUBLEAF = 0xFFFF_FFFF
LINE = 64


def cpuid_table(profile: Profile, cores: int, threads: int) -> Table:
    thread_bits = (threads - 1).bit_length()
    package_bits = thread_bits + (cores - 1).bit_length()
    vendor = struct.unpack("<3I", str(profile["identity.vendor"]).encode())
    brand = struct.unpack("<12I", str(profile["identity.brand"]).encode().ljust(48, b"\0"))
    crystal = profile.number("clock.crystal_hz")
    ratio = Fraction(profile.number("clock.tsc_hz"), crystal).limit_denominator(100)
    mhz = profile.number("clock.core_hz") // 10**6

    leaves: dict[int, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    leaves[0] = [0x16, vendor[0], vendor[2], vendor[1]]
    leaves[1] = [_signature(profile), 1 << package_bits << 16 | LINE // 8 << 8, 0, 0]
    leaves[2] = [0xFF01, 0, 0, 0]  # see leaf 4
    leaves[0x15] = [ratio.denominator, ratio.numerator, crystal, 0]
    leaves[0x16] = [mhz, mhz, 100, 0]
    leaves[0x8000_0000][0] = 0x8000_0008
    for part in range(3):
        leaves[0x8000_0002 + part] = list(brand[4 * part : 4 * part + 4])
    leaves[0x8000_0006][2] = min(profile.number("l2.size") // 1024, 0xFFFF) << 16 | LINE
    leaves[0x8000_0008][0] = 48 << 8 | 36
    for leaf, register, bit in _features(profile):
        leaves[leaf][register] |= 1 << bit

    table: Table = {
        (leaf, 0 if leaf == 7 else ANY_SUBLEAF): (eax, ebx, ecx, edx)
        for leaf, (eax, ebx, ecx, edx) in leaves.items()
    }
    table[0xB, 0] = (thread_bits, threads, 1 << 8, 0)
    table[0xB, 1] = (package_bits, cores * threads, 2 << 8, 0)
    caches = [("l1d", 1, 1), ("l1i", 1, 2), ("l2", 2, 3), ("l3", 3, 3)]
    for subleaf, (name, level, kind) in enumerate(caches):
        sharers = 1 << (package_bits if level == 3 else thread_bits)
        ways = profile.number(f"{name}.ways")
        table[4, subleaf] = (
            (cores - 1) << 26 | (sharers - 1) << 14 | 1 << 8 | level << 5 | kind,
            (ways - 1) << 22 | (LINE - 1),
            profile.number(f"{name}.size") // (ways * LINE) - 1,
            0,
        )
    return table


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
    names = profile["identity.features"]
    assert isinstance(names, tuple)
    bits = [*BASE_FEATURES.values(), *(OPTIONAL_FEATURES[str(name)] for name in names)]
    if profile["spec_ctrl.ibrs"] == "absent":
        return bits
    return [IBRS_AND_IBPB, *(bit for bit in bits if bit != OPTIONAL_FEATURES["ibpb"])]
