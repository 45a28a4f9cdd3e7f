"""The CPUID feature bits that the engine implements, as (leaf, register, bit)."""

EAX, EBX, ECX, EDX = range(4)
EXTENDED, SPECULATION = 0x8000_0001, 0x8000_0008
LEAF_7_2 = 7 | 2 << 32  # the subleaf goes above the leaf
STATE = 0xD  # of XSAVE
STATE_1, STATE_OF_AVX = STATE | 1 << 32, STATE | 2 << 32

# Every profile has these: x86-64-v2, and the platform that the machine provides.
BASE_FEATURES = {
    "fpu": (1, EDX, 0),
    "de": (1, EDX, 2),
    "pse": (1, EDX, 3),
    "tsc": (1, EDX, 4),
    "msr": (1, EDX, 5),
    "pae": (1, EDX, 6),
    "cx8": (1, EDX, 8),
    "apic": (1, EDX, 9),
    "pge": (1, EDX, 13),
    "cmov": (1, EDX, 15),
    "pat": (1, EDX, 16),
    "clflush": (1, EDX, 19),
    "mmx": (1, EDX, 23),
    "fxsr": (1, EDX, 24),
    "sse": (1, EDX, 25),
    "sse2": (1, EDX, 26),
    "ht": (1, EDX, 28),
    "sse3": (1, ECX, 0),
    "ssse3": (1, ECX, 9),
    "cx16": (1, ECX, 13),
    "sse4_1": (1, ECX, 19),
    "sse4_2": (1, ECX, 20),
    "popcnt": (1, ECX, 23),
    "tsc_deadline": (1, ECX, 24),
    "arat": (6, EAX, 2),
    "lahf": (EXTENDED, ECX, 0),
    "syscall": (EXTENDED, EDX, 11),
    "nx": (EXTENDED, EDX, 20),
    "1gb_pages": (EXTENDED, EDX, 26),
    "rdtscp": (EXTENDED, EDX, 27),
    "long_mode": (EXTENDED, EDX, 29),
    "invariant_tsc": (0x8000_0007, EDX, 8),
}

# A profile lists those of these that its part has.
OPTIONAL_FEATURES = {
    "pcid": (1, ECX, 17),
    "movbe": (1, ECX, 22),
    "fsgsbase": (7, EBX, 0),
    "bmi1": (7, EBX, 3),
    "smep": (7, EBX, 7),
    "bmi2": (7, EBX, 8),
    "erms": (7, EBX, 9),
    "invpcid": (7, EBX, 10),
    "smap": (7, EBX, 20),
    "clflushopt": (7, EBX, 23),
    "md_clear": (7, EDX, 10),
    "stibp": (7, EDX, 27),
    "arch_capabilities": (7, EDX, 29),
    "ssbd": (7, EDX, 31),
    "lzcnt": (EXTENDED, ECX, 5),
    "prefetchw": (EXTENDED, ECX, 8),
    "ibpb": (SPECULATION, EBX, 12),
    "stibp_always_on": (SPECULATION, EBX, 17),
    "ibrs_preferred": (SPECULATION, EBX, 18),
    "ibrs_same_mode": (SPECULATION, EBX, 19),
    "psfd": (SPECULATION, EBX, 28),
    "ibpb_ret": (SPECULATION, EBX, 30),
    "auto_ibrs": (0x8000_0021, EAX, 8),
    "rrsba_ctrl": (LEAF_7_2, EDX, 2),
    "bhi_ctrl": (LEAF_7_2, EDX, 4),
    "ipred_ctrl": (LEAF_7_2, EDX, 1),
    "ibpb_brtype": (0x8000_0021, EAX, 28),
}

# Instructions for vectors and cryptography, and for saving their state. A profile lists its own.
EXTENSIONS = {
    "pclmulqdq": (1, ECX, 1),
    "fma": (1, ECX, 12),
    "aes": (1, ECX, 25),
    "xsave": (1, ECX, 26),
    "avx": (1, ECX, 28),
    "f16c": (1, ECX, 29),
    "rdrand": (1, ECX, 30),
    "avx2": (7, EBX, 5),
    "rdseed": (7, EBX, 18),
    "adx": (7, EBX, 19),
    "sha": (7, EBX, 29),
    "vaes": (7, ECX, 9),
    "vpclmulqdq": (7, ECX, 10),
    "xsaveopt": (STATE_1, EAX, 0),
    "xsavec": (STATE_1, EAX, 1),
    "xgetbv1": (STATE_1, EAX, 2),
    "xsaves": (STATE_1, EAX, 3),
}
# The extensions that cannot be had without each of these.
DEPENDANTS = {
    "xsave": ("avx", "xsaveopt", "xsavec", "xgetbv1"),
    "xsavec": ("xsaves",),
    "avx": ("fma", "f16c", "avx2", "vaes", "vpclmulqdq"),
}

# Intel announces IBRS and IBPB with one bit. The bit for "ibpb" above is AMD's, for IBPB alone.
IBRS_AND_IBPB = (7, EDX, 26)
# Where AMD differs.
AMD_FEATURES = {"stibp": (SPECULATION, EBX, 15), "ssbd": (SPECULATION, EBX, 24)}
AMD_IBRS = (SPECULATION, EBX, 14)
AMD_TOPOLOGY = (EXTENDED, ECX, 22)
SVM, VMX = (EXTENDED, ECX, 2), (1, ECX, 5)

# Bits of SPEC_CTRL, and what a part says about how to use them.
OF_SPEC_CTRL = frozenset(
    {"stibp", "ssbd", "psfd", "rrsba_ctrl", "bhi_ctrl", "ipred_ctrl"}
    | {"stibp_always_on", "ibrs_preferred", "ibrs_same_mode"}
)
# What microcode from before 2018 lacks.
FROM_MICROCODE = frozenset(
    name
    for name, (leaf, register, _) in OPTIONAL_FEATURES.items()
    if leaf in (SPECULATION, LEAF_7_2, 0x8000_0021) or (leaf, register) == (7, EDX)
)
