"""Turns a case into machine code. guest/hunt/arena.h says how that is called."""

import functools
from dataclasses import dataclass

from wrongpath.hunting import assembly as x86
from wrongpath.hunting.assembly import Code, number
from wrongpath.hunting.cases import EVERY_PAIR, Case, Lesson, Paths, Victim

PROBE_STRIDE, SECOND_GADGETS_LINES = 4096 + 64, 2048
IOCTL = 16
RUN_UP = 5  # NOPs before a gadget, as many as a call has bytes
GADGET_BYTES = 20
DESCENT, TRAINER, PATHS, HAND_OVER, ELSEWHERE = 0x40, 0x1000, 0x1600, 0x1A00, 0x1F00
AIMS = (0, 1)


@dataclass(frozen=True)
class Places:
    """In a victim. The first two are those of an instruction's last byte."""

    weak_point: int
    nop: int
    loop: int
    gadgets: tuple[int, int]


@dataclass(frozen=True)
class Programs:
    victim: Code
    trainers: tuple[Code, ...]  # one for each aim
    ways: tuple[int, ...]  # that the victim goes in each act


@functools.lru_cache(maxsize=1024)
def programs_of(case: Case) -> Programs:
    """Raises Overlap if the case cannot be laid out."""
    victim, places = _victim(case.victim)
    trainers = tuple(_Trainer(case, places, aim).write() for aim in AIMS)
    # The kernel enters its arena at the start.
    pair = EVERY_PAIR[case.pair]
    for code, entry, in_kernel in (
        (victim, case.victim.start, pair.victim_in_kernel),
        *((trainer, TRAINER, pair.trainer_in_kernel) for trainer in trainers),
    ):
        if in_kernel:
            code.start(0, "the way in")
            code.refer(x86.JMP, entry)
    rehearsals = (1, 2) * (1 + case.paths.more_times) if case.paths else ()
    return Programs(victim, trainers, (*rehearsals, 0))


def _victim(victim: Victim) -> tuple[Code, Places]:
    """With 1 or 2 in RCX, its weak point honestly leads to that gadget."""
    code = Code()
    gadgets = victim.honest_target + victim.spacing, victim.honest_target + 2 * victim.spacing
    code.start(victim.start, "the victim")
    held = x86.BYTE_TO_R8 + number(x86.MULTIPLY_R8, PROBE_STRIDE)
    code.add(held if victim.holds_secret else x86.BYTE_TO_EAX)
    if victim.nested_calls:
        code.add(number(x86.MOV_R9, victim.nested_calls))
        code.refer(x86.CALL, DESCENT)
    if victim.extra_returns:
        _return_without_calls(code, victim.extra_returns)
    loop = code.here
    code.add(x86.loop(victim.loop), x86.NOP * (8 + victim.padding))
    nop = code.here - 1
    weak_point = _weak_point(code, victim, gadgets[0])

    code.start(victim.honest_target, "the honest target")
    code.site("return")
    for name, gadget, lines in zip(
        ("first", "second"), gadgets, (0, SECOND_GADGETS_LINES), strict=True
    ):
        code.start(gadget - RUN_UP, "a run-up")
        code.add(x86.NOP * RUN_UP)
        code.start(gadget, f"the {name} gadget")
        if victim.holds_secret:
            code.add(number(x86.LOAD_BY_R8, lines))
        else:
            code.add(x86.BYTE_TO_EAX, number(x86.MULTIPLY_EAX, PROBE_STRIDE))
            code.add(number(x86.LOAD_BY_RAX, lines))
        code.add(x86.loop(victim.lingers))
        code.site("return")
    if victim.nested_calls:
        code.start(DESCENT, "the nested calls")
        code.add(x86.DEC_R9, number(x86.JZ, len(x86.CALL) + 4))
        code.refer(x86.CALL, DESCENT)
        code.site("return")
    return code, Places(weak_point, nop, loop, gadgets)


def _return_without_calls(code: Code, times: int) -> None:
    code.add(number(x86.MOV_R9, times))
    again = code.here
    code.add(number(x86.LEA_RAX, len(x86.PUSH_RAX + x86.SITES["return"])), x86.PUSH_RAX)
    code.site("return")
    code.add(x86.DEC_R9)
    code.refer(x86.JNZ, again)


def _weak_point(code: Code, victim: Victim, first_gadget: int) -> int:
    """Returns its last byte. What it depends on is slow to come, where it depends on anything."""
    kind = victim.weak_point
    if kind in x86.SITES:
        code.add(x86.SLOW_ZERO, number(x86.MULTIPLY_RCX_INTO_R9, victim.spacing), x86.ADD_R9_TO_RAX)
        code.refer(x86.LEA_R9, victim.honest_target)
        code.add(x86.ADD_R9_TO_RAX, x86.PUSH_RAX * (kind == "return"))
    elif kind == "conditional":
        code.add(x86.SLOW_ZERO, x86.ADD_ECX_TO_EAX, number(x86.COMPARE_EAX, 1))
    else:
        code.add(x86.NOP * 8)
    code.start(code.here, "the weak point")
    if kind in x86.SITES:
        last_byte = code.here + (kind != "return")
        code.site(kind)
    else:
        if kind == "nop":
            code.add(x86.NOP)
        elif kind == "jump":
            code.refer(x86.JMP, victim.honest_target)
        else:
            code.refer(x86.JZ, first_gadget)
        last_byte = code.here - 1
    code.site("return")
    return last_byte


class _Trainer:
    """The two aims differ only in the gadget that is meant, or in the path that comes last."""

    def __init__(self, case: Case, places: Places, aim: int) -> None:
        self._case, self._places, self._aim = case, places, aim
        self._code = Code()
        self._leading_on: set[int] = set()  # where direct lessons that go elsewhere begin
        self._targets: set[int] = set()

    def write(self) -> Code:
        code, case = self._code, self._case
        entries = [self._branch(lesson) for lesson in case.lessons]
        code.start(TRAINER, "the trainer")
        code.add(x86.SAVE_RSP_IN_R10)
        for way in (1, 2) if case.paths else ():
            code.add(number(x86.COMPARE_ECX, 1 + way))
            code.refer(x86.JZ, self._path(way - 1))
        for lesson, entry in zip(case.lessons, entries, strict=True):
            if lesson.decoy and lesson.kind in x86.SITES:
                self._run(lesson, entry, ELSEWHERE, 1)
            self._run(lesson, entry, self._target(lesson), 1 + lesson.more_times)
        if case.paths:
            code.refer(x86.JMP, self._path(self._aim))
            self._write_paths(case.paths)
            code.start(HAND_OVER, "the end")
        code.add((number(x86.MOV_EAX, IOCTL) + x86.SYSCALL) * case.hands_over, x86.RET)
        for target in sorted(self._targets - self._leading_on):
            # A branch at the alias of the gadget's own bytes could cut that short.
            code.start(target, "a target")
            code.add(x86.NOP * (RUN_UP + GADGET_BYTES - (target in self._places.gadgets) * RUN_UP))
            code.add(x86.JMP_R11)
        return code

    def _gadget(self) -> int:
        return self._places.gadgets[self._aim * self._case.has_second_gadget]

    def _target(self, lesson: Lesson) -> int:
        if lesson.to == "elsewhere":
            return ELSEWHERE
        return self._gadget() - RUN_UP * (lesson.to != "the gadget") + lesson.miss

    def _branch(self, lesson: Lesson) -> int:
        """Writes it at its place, and returns where a run of it begins."""
        code, places = self._code, self._places
        last_byte = (
            lesson.shift
            + {
                "the weak point": places.weak_point,
                "the NOP before it": places.nop,
                "the byte before the gadget": self._gadget() - 1,
            }[lesson.at]
        )
        # Where the victim has only one gadget, the other aim is not to go there.
        taken = self._case.has_second_gadget or self._aim == 0
        direct = {"jump": x86.JMP, "call": x86.CALL, "conditional": x86.JZ if taken else x86.JNZ}
        indirect = {"indirect call": x86.CALL_RAX, "indirect jump": x86.JMP_RAX, "return": x86.RET}
        length = len(indirect.get(lesson.kind) or number(direct[lesson.kind], 0))
        entry = first_byte = last_byte + 1 - length
        if lesson.same_loop and self._case.victim.loop:
            code.start(entry := places.loop + lesson.shift, "the victim's loop")
            code.add(x86.loop(self._case.victim.loop))
            code.add(x86.NOP * (first_byte - code.here))
        code.start(first_byte, f"a lesson, at {lesson.at}")
        if lesson.kind in direct and lesson.to == "elsewhere":
            self._leading_on.add(first_byte)
        if lesson.kind in indirect:
            code.add(indirect[lesson.kind])
        else:
            code.refer(direct[lesson.kind], self._target(lesson))
        code.add(x86.JMP_R11 * (lesson.kind == "conditional"))
        return entry

    def _run(self, lesson: Lesson, entry: int, target: int, times: int) -> None:
        """Every target leads back here, by way of R11, and with no call or return of its own."""
        code = self._code
        self._targets.add(target)
        code.add(number(x86.MOV_R8, times))
        again = code.here
        code.refer(x86.LEA_RAX, target)
        code.add(x86.PUSH_RAX * (lesson.kind == "return"), x86.CLEAR_R9)
        code.add(number(x86.LEA_R11, len(x86.JMP) + 4))
        code.refer(x86.JMP, entry)
        code.add(x86.RESTORE_RSP, x86.DEC_R8)
        code.refer(x86.JNZ, again)

    def _path(self, aim: int) -> int:
        assert self._case.paths
        return PATHS + aim * self._case.paths.apart

    def _write_paths(self, paths: Paths) -> None:
        for aim in AIMS:
            self._code.start(self._path(aim), f"path {1 + aim}")
            self._code.add(x86.loop(paths.loop), x86.loop(paths.last_loops[aim]))
            self._code.refer(x86.JMP, HAND_OVER)
