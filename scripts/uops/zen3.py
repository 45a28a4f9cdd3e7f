"""Timings measured on a Zen 3 (EPYC), for what uops.info lacks or leaves ambiguous.

Each figure is the best of 150 runs of an unrolled loop, against a chain of additions. Which pipes
an x87 form uses is assumed, as are its slots and the split of a round trip between two forms.
"""

import re

from timing import Timing

# The most that uops.info gives is for a dividend of twice the width, which compilers never make.
SLOWEST_DIVIDE = {"16": 10, "32": 12, "64": 16}
ARITHMETIC = {"add": "ef", "sub": "ef", "subr": "ef", "mul": "cd"}
CONSTANTS = ("fld1", "fldz", "fldpi", "fldl2e", "fldl2t", "fldlg2", "fldln2")
CONDITIONS = ("b", "e", "be", "u", "nb", "ne", "nbe", "nu")
# Cycles each, back to back, with arguments between 0.3 and pi.
MICROCODED = {
    "fsin": 128, "fcos": 56, "fsincos": 81, "fptan": 42, "fpatan": 174, "f2xm1": 27, "fyl2x": 79,
    "fyl2xp1": 138, "fprem": 13, "fprem1": 13, "fxtract": 4, "fscale": 3,
}  # fmt: skip


def amend(timings: dict[str, Timing]) -> None:
    for form, timing in timings.items():
        if match := re.fullmatch(r"i?div [rm](16|32|64)", form):
            timing.slowest = SLOWEST_DIVIDE[match[1]]
        elif re.fullmatch(r"(mul|imul\.wide) [rm](32|64)|mulx .*", form):
            timing.ports = ["1", "0"]  # The high half takes a turn of another ALU's.
        elif re.fullmatch(r"mov m\d+,i", form):
            timing.ports = ["0123"]
        elif re.fullmatch(r"v?(mov[dq] r\d+,x|cvtt?s[sd]2si .*)", form):
            timing.latency -= 1  # A load and a move to an integer take 9 cycles together.
        elif re.fullmatch(r"v?mov[dq] x,r\d+", form):
            timing.latency += 1
    timings["rep stos m8,r8"].latency = 52  # for 32 bytes
    for forms, timing in _x87():
        timings |= dict.fromkeys(forms, timing)


def _x87() -> list[tuple[list[str], Timing]]:
    groups = []
    for name, pipes in ARITHMETIC.items():
        groups.append((_with_floats(name), Timing(1, [pipes] * 2, 7)))
        groups.append((_sized(f"fi{name}", 16, 32), Timing(2, [pipes] * 2 + ["ef"], 7)))
    for name in ("div", "divr"):
        groups.append((_with_floats(name), Timing(1, ["d"], 15, busy=5.5)))
        groups.append((_sized(f"fi{name}", 16, 32), Timing(2, ["d", "ef"], 15, busy=5.5)))
    groups += [
        ([name], Timing(8, ["cd"], cycles, interval=cycles)) for name, cycles in MICROCODED.items()
    ]
    comparisons = [f"{name} st" for name in ("fcom", "fcomp", "fucom", "fucomp")]
    comparisons += ["fcompp", "fucompp", "ftst", *_sized("fcom fcomp", 32, 64)]
    to_flags = [f"{name} st" for name in ("fcomi", "fcompi", "fucomi", "fucompi")]
    return [
        *groups,
        (["fsqrt"], Timing(1, ["d"], 21, busy=10.5)),
        (["fld st", "fst st", "fstp st", "fchs", "fabs", "fxam", *CONSTANTS], Timing(1, ["cd"], 1)),
        (["fxch st,st", "fnop", "wait", "ffree st", "fincstp", "fdecstp"], Timing()),
        (["frndint"], Timing(1, ["ef"], 5)),
        (_sized("fld", 32, 64), Timing(1, ["ef"], 2)),
        (_sized("fst fstp", 32, 64), Timing(1, ["5"], 2)),
        (_sized("fild", 16, 32, 64), Timing(1, ["ef"] * 2, 5)),
        (_sized("fist", 16, 32) + _sized("fistp fisttp", 16, 32, 64), Timing(2, ["5", "ef"], 5)),
        (["fld m80"], Timing(8, ["ef"], 4, interval=4)),
        (["fstp m80"], Timing(8, ["5"], 4, interval=5)),
        (comparisons, Timing(1, ["cd"] * 2, 1)),
        (_sized("ficom ficomp", 16, 32), Timing(2, ["cd"] * 2, 1, interval=2)),
        (to_flags, Timing(2, ["5", "cd"], 5)),
        ([f"fcmov{name} st,st" for name in CONDITIONS], Timing(7, ["cd"], 4, interval=3.75)),
        (["fnstsw r16", "fnstsw m16"], Timing(2, ["5"], 3, interval=18)),
        (["fnstcw m16", "fldcw m16"], Timing(2, ["cd"], 1, interval=2)),
        (["fnclex"], Timing(8, ["cd"], 1, interval=52)),
    ]


def _with_floats(name: str) -> list[str]:
    return [f"f{name} st", f"f{name} st,st", f"f{name}p st", *_sized(f"f{name}", 32, 64)]


def _sized(mnemonics: str, *sizes: int) -> list[str]:
    return [f"{mnemonic} m{bits}" for mnemonic in mnemonics.split() for bits in sizes]
