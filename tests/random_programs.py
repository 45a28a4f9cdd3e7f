"""Seeded random loops for the bare machine, dense in all that the engine's fast paths decide on.

R15 counts the rounds, R14 is a stream of random bits, and R13 points at the data. R12 sums the
flags up now and then, so that a wrong one shows in the final state.
"""

import random
import re

from bare import DATA, ENABLE_AVX, PAGE

# fmt: off
REGISTERS = [
    ("al", "ax", "eax", "rax"), ("bl", "bx", "ebx", "rbx"), ("cl", "cx", "ecx", "rcx"),
    ("dl", "dx", "edx", "rdx"), ("sil", "si", "esi", "rsi"), ("r8b", "r8w", "r8d", "r8"),
    ("r10b", "r10w", "r10d", "r10"), ("r11b", "r11w", "r11d", "r11"),
]
CONDITIONS = [
    "o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g",
]
BINARY = ["add", "or", "adc", "sbb", "and", "sub", "xor", "cmp", "test", "mov"]
VECTOR = [
    "pxor", "xorps", "xorpd", "pand", "andpd", "por", "pandn", "pcmpeqb", "pcmpeqd", "pcmpgtb",
    "pcmpgtd", "pminub", "pmaxub", "paddb", "paddw", "paddd", "paddq", "psubb", "psubd", "psubq",
    "punpcklbw", "punpcklwd", "punpckldq", "punpcklqdq", "movaps", "movdqa", "pmuludq", "addpd",
]
MORE_VECTOR = [
    "punpckhbw", "punpckhwd", "punpckhdq", "punpckhqdq", "unpcklpd", "unpckhpd", "pcmpeqw",
    "pcmpgtw", "psubw", "pmaddwd", "andps", "orps", "orpd", "pshufb",
]
# fmt: on
SUFFIXES = "bwlq"
NEXT_BITS = "imul $0x2545f491, %r14, %r14; ror $23, %r14; inc %r14"


class Writer:
    def __init__(self, seed, avx=False):
        self.avx = avx
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.labels = 0

    def label(self):
        self.labels += 1
        return f"label{self.labels}"

    def register(self, size=3):
        return "%" + self.pick(REGISTERS)[size]

    def vector(self):
        return f"%xmm{self.random.randrange(4)}"

    def constant(self, size):
        top = 2 ** min(8 * 2**size - 1, 31)
        return f"${self.pick([0, 1, -1, top - 1, -top, self.random.randrange(-top, top)])}"

    def memory(self, aligned=False):
        """RDI is a small index that may come late. Few offsets make loads meet stores."""
        offsets = [0, 16, 32, PAGE, 9 * PAGE + 48]
        offsets += [] if aligned else [1, 4, 8, 12, 30, 61, PAGE - 3, 16 * PAGE]
        return self.pick(["{}(%r13)", "{}(%r13)", "{}(%r13,%rdi,8)"]).format(self.pick(offsets))

    def operand(self, size):
        return self.register(size) if self.random.randrange(3) else self.memory()

    def binary(self):
        size = self.random.randrange(4)
        source, target = self.pick(
            [
                (self.register(size), self.operand(size)),
                (self.constant(size), self.operand(size)),
                (self.memory(), self.register(size)),
            ]
        )
        return f"{self.pick(BINARY)}{SUFFIXES[size]} {source}, {target}"

    def other(self):
        pick, size, wide = self.pick, self.random.randrange(4), self.pick([2, 3])
        sized, condition = f"{SUFFIXES[size]} ", pick(CONDITIONS)
        count = pick(["$1", "%cl", f"${self.random.randrange(70)}"])
        narrow = pick([0, 1])
        extension = f"mov{pick('sz')}{SUFFIXES[narrow]}{SUFFIXES[wide]}"
        return pick(
            [
                pick(["inc", "dec", "neg", "not"]) + sized + self.operand(size),
                f"{pick(['shl', 'shr', 'sar', 'rol', 'ror'])}{sized}{count}, {self.operand(size)}",
                f"{pick(['imul', 'bsf', 'bsr'])} {self.operand(wide)}, {self.register(wide)}",
                f"imul {self.constant(wide)}, {self.operand(wide)}, {self.register(wide)}",
                f"cmov{condition} {self.operand(wide)}, {self.register(wide)}",
                f"set{condition} {self.operand(0)}",
                f"{extension} {self.operand(narrow)}, {self.register(wide)}",
                f"movslq {self.operand(2)}, {self.register()}",
                f"lea {self.constant(2)[1:]}({self.register()},%rax,4), {self.register(wide)}",
                f"bt{SUFFIXES[wide]} ${self.random.randrange(70)}, {self.operand(wide)}",
                f"{pick(['bt', 'xchg'])} {self.register(wide)}, {self.register(wide)}",
                f"{pick(BINARY)} %{pick('abcd')}{pick('hl')}, %{pick('abcd')}{pick('hl')}",
                f"movzbl %{pick('abcd')}h, %eax",
                f"bswap {self.register(wide)}",
                f"movabs ${self.random.getrandbits(64)}, {self.register()}",
                pick(["cwtl", "cltq", "cltd", "cqto", "nop", "cmc", f"mulq {self.operand(3)}"]),
                f"pushq {pick([self.operand(3), self.constant(3)])}; popq {self.operand(3)}",
                "push %rbp; mov %rsp, %rbp; push %rax; leave",
                f"lock xadd {self.register(wide)}, {self.memory(aligned=True)}",
                f"xor %edx, %edx; or $1, %ebx; div %ebx; prefetcht0 {self.memory()}",
                "pushf; add (%rsp), %r12; rol $7, %r12; lea 8(%rsp), %rsp",
            ]
        )

    def floats(self):
        low, wide = self.pick([("movd", 2), ("movq", 3)])
        source = self.pick([self.vector(), self.memory(aligned=True)])
        return self.pick(
            [
                f"{self.pick(VECTOR)} {source}, {self.vector()}",
                f"{self.pick(['movups', 'movsd'])} {self.vector()}, {self.memory()}",
                f"{self.pick(['movdqu', 'movsd'])} {self.memory()}, {self.vector()}",
                f"{low} {self.operand(wide)}, {self.vector()}",
                f"{low} {self.vector()}, {self.operand(wide)}",
                f"pmovmskb {self.vector()}, {self.register(2)}",
            ]
        )

    def wide(self):
        pick, size = self.pick, self.pick([2, 3])
        x, others = self.vector(), [self.vector(), self.vector(), self.vector()]
        a, b, c = pick([others, [name.replace("x", "y") for name in others]])
        source, shift = pick([c, self.memory()]), pick(["shlx", "shrx", "sarx"])
        low, integer = pick([("vmovd", 2), ("vmovq", 3)])
        binary = pick([name for name in VECTOR + MORE_VECTOR if not name.startswith("mov")])
        return pick(
            [
                *[f"v{binary} {source}, {b}, {a}"] * 4,
                f"{binary} {self.vector()}, {x}",
                f"vmovdqu {source}, {a}",
                f"vmovups {a}, {self.memory()}",
                f"vmovdqa {a}, {pick([0, 32, PAGE])}(%r13); vmovaps {pick([0, 32])}(%r13), {b}",
                f"{low} {self.operand(integer)}, {x}",
                f"{low} {x}, {self.operand(integer)}",
                f"vmovsd {self.memory()}, {x}; vmovsd {self.vector()}, {self.memory()}",
                f"vpmovmskb {a}, {self.register(2)}",
                f"vpbroadcastb {pick([x, self.memory()])}, {a}",
                f"vfmadd231pd {source}, {b}, {a}",
                f"vpmaskmovd {a}, {b}, {self.memory()}; vpmaskmovq {self.memory()}, {b}, {c}",
                "vpsrld $26, %ymm1, %ymm4; vpgatherdd %ymm2, (%r13,%ymm4,4), %ymm3",
                f"tzcnt {self.operand(size)}, {self.register(size)}",
                f"{shift} {self.register(size)}, {self.operand(size)}, {self.register(size)}",
                "vzeroupper",
            ]
        )

    def late_index(self):
        """It comes from a line that is seldom cached, so loads pass the stores that use it."""
        return (
            f"{NEXT_BITS}; mov %r14d, %edi; and $0x7fffc0, %edi; mov {32 * PAGE}(%r13,%rdi), %edi"
        )

    def neighbours(self):
        """Accesses from a base that moves between them, and that may be near a page's end."""
        lines = [f"lea {self.pick([0, 64, PAGE - 24])}(%r13), %rbp"]
        for _ in range(self.random.randint(2, 5)):
            near, value = f"{self.random.randrange(-40, 40)}(%rbp)", self.register()
            lines += [
                self.pick([f"mov {near}, {value}", f"mov {value}, {near}", f"incw {near}"]),
                self.pick(["add $8, %rbp", "sub $3, %rbp", "xor $16, %ebp", self.binary(), ""]),
            ]
        return "; ".join(lines)

    def straight(self, most=6):
        kinds = [self.binary] * 8 + [self.other] * 8 + [self.floats] * 3
        kinds += [self.late_index, self.neighbours]
        kinds += [self.wide] * 12 * self.avx
        return "\n".join(self.pick(kinds)() for _ in range(self.random.randint(1, most)))

    def piece(self):
        """<N> stands for up to N straight instructions, which only the chosen shape gets."""
        end, other, table = self.label(), self.label(), self.label()
        bits = f"{NEXT_BITS}; test ${self.pick([1, 3, 15])}, %r14d"
        shape = self.pick(
            [
                "<60>",
                f"<6>; j{self.pick(CONDITIONS)} {end}; <6>",
                f"{self.binary()}; j{self.pick(CONDITIONS)} {end}; ja {end}; jl {end}",
                f"{bits}; jz {other}; <6>; jmp {end}; {other}: <6>",
                # Only a wrong path follows the pointer that leads nowhere.
                f"{bits}; mov %r13, %rbp; cmovz NOWHERE, %rbp; jz {end}; mov (%rbp), %rax",
                f"call {other}; jmp {end}; {other}: <6>; ret",
                f"push %rax; lea {other}(%rip), %rbp; call *%rbp; jmp {end}; {other}: ret $8",
                f"""{NEXT_BITS}; mov %r14d, %ebp; and $1, %ebp; jmp *{table}(,%rbp,8)
                {table}: .quad {other}, {end}; {other}: <6>""",
                f"mov $5, %r9d; {other}: <3>; dec %r9d; jnz {other}",
                f"jmp {end}; .skip {self.random.randrange(PAGE)}, 0x90",
                "lfence; <6>",
            ]
        )
        return re.sub(r"<(\d+)>", lambda most: self.straight(int(most[1])), shape) + f"\n{end}:"

    def self_modifying(self):
        """Now and then it changes a constant: in another block, or later in its own."""
        place = self.label()
        between = self.pick(["", f"jmp {place}"])
        return f"""test $7, %r15b; jnz {place}; mov %r15b, {place} + 3; {between}
            {place}: add $1, %r12; {self.straight()}"""


def faulting_program(seed):
    """Its last round faults amid a block, between two instructions that set the flags."""
    writer = Writer(seed)
    return f"""mov ${DATA + 4 * PAGE}, %r13; mov $30, %r15d; xor %edi, %edi; mov $-1, %r12
        round: mov %r13, %r9; dec %r15d; cmovz %r12, %r9
        {writer.straight()}; {writer.pick([writer.binary, writer.other])()}
        mov (%r9), %rbp; add 8(%r9), %rbp; jmp round"""


def random_program(seed, rounds=150, pieces=40, self_modifying=False, avx=False):
    writer = Writer(seed, avx)
    kinds = [writer.piece] * 6 + [writer.self_modifying] * self_modifying
    body = "\n".join(writer.pick(kinds)() for _ in range(pieces))
    return f"""{ENABLE_AVX * avx}
        mov ${DATA + 4 * PAGE}, %r13; mov ${seed}, %r14; mov ${rounds}, %r15d; xor %edi, %edi
        .set NOWHERE, DATA + {PAGE}; movq $-{PAGE}, NOWHERE
        round: {body}
        dec %r15d; jnz round"""
