"""Builds the loops that show a form's throughput and its latency."""

from dataclasses import dataclass

from examples import REGISTERS, Example, is_memory
from kinds import BRANCH, GATHER, PRIVILEGED, TO_MEMORY, is_a

COPIES = 120
DATA, STACK = 0x20_0800, 0x20_2000
# Register 1 of each file is only read, and RSI holds DATA. The sizes of these divide COPIES.
TARGETS = {"r": (3, 5, *range(8, 16)), "x": (*range(2, 14),), "mm": (*range(2, 8),)}
TARGETS_WITHOUT_REX = (0, 2, 3)

UNMEASURED = {
    PRIVILEGED: "privileged",
    BRANCH + "|loop": "a branch, whose published figures depend on prediction",
    GATHER: "it clears its own mask",
    r"rep |xsave|xrstor|enter|leave|ver[rw]|lar |lsl ": "its operands are not published",
    r"(xchg|xadd) r8h?,r8h|(xchg|xadd) r8h,r8": "too few registers",
}
IMPLICIT_TARGET = r"(i?div|mul|imul\.wide) "
TWO_TARGETS = r"(xchg|xadd) r|mulx"
MOVES_POINTERS = r"push|pop |popf|(movs|stos|lods|cmps|scas) "
# What cuts the chain through implicit operands. As at uops.info, its own cost is not subtracted.
BREAKERS = {
    r"i?div ": ("xor eax, eax", "xor edx, edx"),
    r"mul |imul\.wide|cbw|cwde|cdqe|lahf|xlat|cmpxchg|cpuid": ("xor eax, eax",),
    r"cwd$": ("xor edx, edx",),
    r"adc|sbb|adcx|adox|cmc|sahf|rc[lr] |ro[lr] |bt|sh[lr]d? .*,cl|sar .*,cl": ("test ecx, ecx",),
}
NO_RESULT = (
    r"cmp |test |bt |v?u?comis|v?ptest|v?pcmp.str|nop|push|v?maskmov|prefetch|clflush|v?ld|vtest"
)
ONLY_WRITES = (
    r"mov(?!s[sd] x,x|[lh]p. x|lh|hl)|lea|set|pop|[lt]zcnt|bls|andn |bextr|bzhi|pdep|pext|mulx"
    r"|(sh[lr]|sar|ror)x|imul .*,i|pshuf[dwlh]|pabs|pmov|cvt(?!si2|sd2ss|ss2sd|pi2ps)|v"
    r"|(r?sqrt|rcp|round)p|phminpos|lddqu|extractps|s[lgi]dt|str|smsw|stmxcsr|fxsave"
)


class UnmeasurableError(Exception):
    """Says why a form has no loop."""


@dataclass(frozen=True)
class Loop:
    """The body holds COPIES instances of the form, and runs for ever."""

    body: tuple[str, ...]
    word: int = 0x3F80_0101
    """Fills the memory around DATA. It is a number near 1 and has no byte that is zero."""


def for_throughput(form: str, example: Example) -> list[Loop]:
    """The fastest of them counts."""
    _check(form)
    file = _file(example.operands[0]) if example.operands else None
    targets = TARGETS_WITHOUT_REX if "r8h" in form else TARGETS.get(file or "", (1,))
    if is_a(IMPLICIT_TARGET, form):
        targets = (1,)
    bits = max((int(name[1:]) for name in example.operands if is_memory(name)), default=0)
    stride = 8 if bits <= 64 else 16 if bits <= 128 else 64
    instances = []
    for n in range(COPIES):
        registers = [targets[n % len(targets)], 1, 1, 1]
        if is_a(TWO_TARGETS, form):
            registers[:2] = targets[2 * n % len(targets)], targets[(2 * n + 1) % len(targets)]
        elif is_a(r"(lock )?(xchg|xadd) m", form):
            written = TARGETS_WITHOUT_REX if "r8h" in form else TARGETS["r"]
            registers[1] = written[n % len(written)]
        instances.append(
            example.text(registers, f"rsi{n * stride % (240 // stride * stride) - 128:+}")
        )
    resets = (f"mov esp, {STACK}", f"mov esi, {DATA}", f"mov edi, {DATA + 1024}")
    start = resets if is_a(MOVES_POINTERS, form) else ()
    if is_a("v?ldmxcsr", form):
        return [Loop(tuple(instances), word=0x1F80)]
    breakers = [(), *(lines for kind, lines in BREAKERS.items() if is_a(kind, form))]
    return [
        Loop((*start, *(line for text in instances for line in (*breaker, text))))
        for breaker in breakers
    ]


def for_latency(form: str, example: Example) -> Loop:
    """A chain in which each instance needs the result of the one before."""
    _check(form)
    if is_a(IMPLICIT_TARGET + "|cbw|cwde|cdqe|cmc", form):
        return Loop((example.text((1,)),) * COPIES)
    if is_a(NO_RESULT, form) or not example.operands:
        raise UnmeasurableError("no chain without a second instruction")
    if is_a(r"(mov r32|mov r64|movsxd r64),m", form):
        return Loop((example.text((6, 6)),) * COPIES, word=DATA)
    target, *sources = map(_file, example.operands)
    if target and target in sources and "r8h" not in form:
        pair = example.text((3, 2, 2, 2)), example.text((2, 3, 3, 3))
        return Loop(pair * (COPIES // 2))
    if is_a(ONLY_WRITES, form) or not (target or is_a(TO_MEMORY + "|lock", form)):
        raise UnmeasurableError("no chain without a second instruction")
    return Loop((example.text((3, 1, 1, 1)),) * COPIES)


def _check(form: str) -> None:
    for kind, reason in UNMEASURED.items():
        if is_a(kind, form):
            raise UnmeasurableError(reason)


def _file(operand: str) -> str | None:
    if "{" in operand or (operand in REGISTERS and operand.startswith("r")):
        return "r"
    return {"x": "x", "y": "x", "mm": "mm"}.get(operand)
