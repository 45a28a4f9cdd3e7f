"""Classes of instruction forms, as patterns that match the start of a form's name."""

import re

BRANCH = r"(j|call|ret\b)"
PRIVILEGED = (
    r"(rdmsr|wrmsr|rdpmc|mov\.\w+_[cd]r|clts|xsetbv|wbinvd|invlpg|l[gil]dt|ltr|in |out |cli$|sti$)"
)
# The engine does their waiting, and the profile gives their latencies.
WAITS = (
    r"(lock |rep |xchg .*m\d|[lms]fence|rdtsc|cpuid|clflush|prefetch|(movs|stos|lods|cmps|scas) "
    rf"|ver[rw]|(?!cli$|sti$){PRIVILEGED})"
)
DIVIDE = r"i?div "
FLOAT_DIVIDE = r"v?(div|sqrt)[ps][sd] "
GATHER = r"vp?gather"
SHIFT_BY_CL = r"(sh[lr]|sa[lr]|ro[lr]) .*,cl"
VECTOR = r"(v?cvt|.*[ ,](x|y|mm)\b)"
MEMORY = r"(?!lea|nop).*[ ,]m\d"
TO_MEMORY = r"(?!cmp |test |bt |nop|i?mul|i?div|push|call|jmp|v?ld|xrstor)\S+ m\d"


def is_a(pattern: str, form: str) -> bool:
    return re.match(pattern, form) is not None


def register_forms(form: str) -> list[str]:
    """What the name of a form might be with a register in the place of its memory operand."""
    memory = re.search(r"\bm(\d+)", form)
    if not memory:
        return []
    integers = [f"r{memory[1]}", "r32"]
    from_integer = is_a(r"v?cvtsi", form) or not is_a(VECTOR, form)
    choices = integers if from_integer else ["mm", "x", "y", *integers]
    if is_a(r".*\bx\b", form) and not from_integer:
        choices = ["x", *choices]
    if memory[1] == "256":
        choices = ["y"]
    return [form.replace(memory[0], register) for register in choices]
