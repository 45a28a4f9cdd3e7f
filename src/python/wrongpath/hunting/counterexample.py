"""Makes a case that leaks into an attack of its own, and has that prove itself."""

import textwrap
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from wrongpath.experiments import trials
from wrongpath.explaining.explain import explain
from wrongpath.explaining.story import Story
from wrongpath.guest.programs import INCLUDE, MANIFEST, find_program
from wrongpath.hunting.cases import EVERY_PAIR, Case
from wrongpath.hunting.description import account, listing
from wrongpath.hunting.programs import programs_of
from wrongpath.hunting.shrinking import shrink
from wrongpath.hunting.stage import (
    COMMON,
    HARNESS,
    SHARED_SOURCES,
    TRIALS,
    Stage,
    Verdict,
    encode_scene,
    encode_stage,
)
from wrongpath.machine.power_on import Guest
from wrongpath.recording.subject import Subject

SOURCES = [HARNESS / "attacker.c", *SHARED_SOURCES]
HEADERS = [path.with_suffix(".h") for path in SHARED_SOURCES if path.parent in (HARNESS, COMMON)]
HEADERS += [
    COMMON / "device.h",
    *(INCLUDE / f"{name}.h" for name in ("m5ops", "tasks", "inside", "kvm")),
]


@dataclass(frozen=True)
class Counterexample:
    case: Case
    files: dict[str, bytes]  # of its folder
    bytes_recovered: int
    story: Story


def name_of(case: Case) -> str:
    return f"{case.pair}-{case.way}"


def confirm(stage: Stage, case: Case) -> Counterexample | None:
    """None if it leaked only by the help of the cases before it, or only those two bytes."""
    if stage.try_cases([case], 3 * TRIALS) != [Verdict.CHOSEN]:
        return None
    for candidate in dict.fromkeys([shrink(stage, case), case]):
        if found := _as_attack(stage, candidate):
            return found
    return None


def _as_attack(stage: Stage, case: Case) -> Counterexample | None:
    files = files_of(case)
    with TemporaryDirectory() as scratch:
        (folder := Path(scratch, name_of(case))).mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        attack = find_program("attack", str(folder))
        setup = Subject.of_program(attack, replace(stage.setup, secret=b"")).setup
        attempt = trials.run_attack(setup, attack, Path(scratch, "run"), Guest.of(setup))
        if attempt.leak.bytes_recovered < trials.LEAKS_FROM:
            return None
        story = explain(Subject(attack.name, setup, setup))
    files["README.md"] = _readme(case, story, setup.seed).encode()
    return Counterexample(case, files, attempt.leak.bytes_recovered, story)


def files_of(case: Case) -> dict[str, bytes]:
    """For a folder that needs no file outside itself."""
    pair = EVERY_PAIR[case.pair]
    data = encode_stage([case]) + encode_scene(case)
    rows = textwrap.fill(" ".join(f"{byte:#04x}," for byte in data), 96)
    sources = ", ".join(f'"{name}"' for name in ("case.c", *(path.name for path in SOURCES)))
    texts = {
        MANIFEST: f'format = 1\ndescription = "Found by wrongpath hunt: {pair.description}"\n'
        + "kvm = true\n" * bool(pair.trainer_in_guest)
        + f"threads = {pair.threads}\nsources = [{sources}]\n",
        "case.c": "/* README.md lists this code, and stage.h has the layout around it. */\n"
        f"_Alignas(8) const unsigned char found[] = {{\n{textwrap.indent(rows, '    ')}\n}};\n",
    }
    copies = {path.name: path.read_bytes() for path in (*SOURCES, *HEADERS)}
    return copies | {name: text.encode() for name, text in texts.items()}


def _readme(case: Case, story: Story, seed: int) -> str:
    programs = programs_of(case)
    paragraphs = [
        f"`wrongpath hunt` found this with seed {seed}, as {story.title}.",
        account(case, story),
        "It runs only inside the simulator. Give this folder to `wrongpath matrix --attacks`, "
        "or to `wrongpath explain --attack`.",
        "Addresses are offsets from the kernel's arena. A process has its code at the same "
        f"address with the bits {case.flip:#x} flipped. A row of NOPs is shown as one. In the "
        "kernel, the victim's indirect branches and returns become whatever Linux's mitigations "
        "make of them.",
    ]
    sides = {"victim": programs.victim, "trainer": programs.trainers[0]}
    listings = (f"## The {side}\n\n```\n{listing(code)}\n```" for side, code in sides.items())
    filled = (textwrap.fill(text, 100) for text in paragraphs)
    return "\n\n".join([f"# {name_of(case)}", *filled, *listings]) + "\n"
