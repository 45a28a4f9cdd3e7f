"""Puts a case into words, and lists its code."""

from collections.abc import Iterator

from wrongpath.explaining.story import Story
from wrongpath.hunting.assembly import Code
from wrongpath.hunting.cases import EVERY_PAIR, Case, Lesson

WEAK_POINTS = {
    "indirect call": "makes an indirect call whose target is slow to come",
    "indirect jump": "makes an indirect jump whose target is slow to come",
    "return": "returns to an address that is slow to come",
    "conditional": "passes a conditional branch whose condition is slow to come",
    "jump": "makes a direct jump",
    "nop": "runs through a NOP",
}


def describe(case: Case) -> str:
    sentences = [f"Here {EVERY_PAIR[case.pair].description}.", _victim(case)]
    sentences += map(_lesson, case.lessons)
    if case.paths:
        sentences.append(
            "The victim first goes honestly to each of its targets, on harmless data, each time "
            "after another path of the trainer's. The trainer then picks one through the branch "
            "history, by repeating its path."
        )
    between = {
        "The trainer enters the kernel straight after that.": case.hands_over,
        "The trainer goes on while the victim runs.": case.meanwhile,
        f"It then enters the kernel {_times(case.kernel_entries)}.": case.kernel_entries,
        f"{_count(case.bystanders, 'other process')} must run before the victim.": case.bystanders,
        f"The victim is the process that was started as number {case.first_victim + 1}.": (
            case.first_victim and not case.more_victims
        ),
        f"Each of {case.more_victims + 1} victims gets a try.": case.more_victims,
    }
    return " ".join([*sentences, *(text for text, holds in between.items() if holds)])


def account(case: Case, story: Story) -> str:
    """With what the engine saw. Where history steers, the victim has done its own training."""
    told = ("Misprediction", "Phantom", *["Training"] * (not case.paths))
    return " ".join([describe(case), *(step.text for step in story.steps if step.title in told)])


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def _times(number: int) -> str:
    return {1: "once", 2: "twice"}.get(number, f"{number} times")


def _victim(case: Case) -> str:
    victim = case.victim
    steps = {
        "touches each page of the probe": victim.touches_probe,
        "puts a byte of the secret into a register": victim.holds_secret,
        f"makes {_count(victim.nested_calls, 'nested call')}": victim.nested_calls,
        f"returns {_times(victim.extra_returns)} without a call": victim.extra_returns,
        f"goes round a loop {_times(victim.loop)}": victim.loop,
    }
    before = "".join(f"{text}, " for text, holds in steps.items() if holds)
    return (
        f"The victim {before}{'and then ' * bool(before)}{WEAK_POINTS[victim.weak_point]}. "
        "That is its weak point."
    )


def _lesson(lesson: Lesson) -> str:
    def moved(distance: int) -> str:
        return f" {'plus' if distance > 0 else 'minus'} {abs(distance):#x}" * bool(distance)

    kind = f"{lesson.kind} branch" if lesson.kind == "conditional" else lesson.kind
    goes = "elsewhere" if lesson.to == "elsewhere" else f"to {lesson.to}{moved(lesson.miss)}"
    return (
        f"The trainer's own {kind} ends at the alias of {lesson.at}{moved(lesson.shift)}, and goes "
        f"{goes} {_times(1 + lesson.more_times)}"
        + ", after the victim's loop" * lesson.same_loop
        + ", having first gone elsewhere" * lesson.decoy
        + "."
    )


def listing(code: Code) -> str:
    return "\n".join(line for offset, run in code.runs() for line in _lines(code, offset, run))


def _lines(code: Code, offset: int, run: bytes) -> Iterator[str]:
    import capstone

    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    last = ""
    for address, _, mnemonic, operands in decoder.disasm_lite(run, offset % 2**64):
        address -= 2**64 * (address >> 63)
        if address in code.labels:
            yield f"{code.labels[address]}:"
        elif mnemonic == "int3" or mnemonic == last == "nop":
            continue
        last = mnemonic
        yield f"{address:#9x}  {mnemonic} {operands}".rstrip()
