"""The instruction set, against the host CPU, the manuals and QEMU."""

import re
import subprocess
from pathlib import Path

import pytest
from support import NATIVE, skylake
from wrongpath._engine import Stop, table_name
from wrongpath.guest.image import Job
from wrongpath.machine.boot import enter_long_mode
from wrongpath.machine.setup import Setup

SOURCES = Path(__file__).with_name("bare_metal")
FLAGS = "-O1 -ffreestanding -fpie -mno-red-zone -mgeneral-regs-only -fno-stack-protector -Werror"
LOAD_ADDRESS = 0x100000
GP = "vector d error 0"
ALWAYS_FAULT = {"ud0", "ud1", "ud2"}
# Where QEMU 7.2 departs from Intel's manual.
QEMU_DIFFERS = {
    "modify_reports_a_write": "it faults on the read half first",
    "reserved_bit": "it leaves the present bit out of the error code",
    "divide_by_zero": "it does not set RF in the saved flags",
    "gate_too_privileged": "it multiplies the vector by 16, not 8",
    "gate_absent": "it multiplies the vector by 16, not 8",
    "non_canonical_base": "it takes any base",
    "icebp": "it lacks the instruction",
}


def parse(text):
    return dict(line.split(": ") for line in text.splitlines() if line != "done")


EXPECTED = parse((SOURCES / "expected.txt").read_text())


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    path = tmp_path_factory.mktemp("bare_metal") / "image"
    sources = [SOURCES / name for name in ("start.S", "kernel.c", "checks.c")]
    linking = ["-nostdlib", "-static", "-no-pie", "-T", SOURCES / "image.ld"]
    flat = "-Wl,--oformat=binary,--build-id=none"
    subprocess.run(["gcc", *FLAGS.split(), *sources, *linking, flat, "-o", path], check=True)
    return path


def run_checks(image, profile, detailed=False, executed=None):
    """What the checks print. The rows of the instructions that complete are added to `executed`."""
    machine = Setup(profile, Job("", ())).new_machine()
    machine.write(LOAD_ADDRESS, image.read_bytes())
    enter_long_mode(machine, LOAD_ADDRESS + 64)
    machine.detailed = detailed
    while machine.instructions < 50_000_000:
        machine.listen(None if executed is None else "trace")
        stop, _ = machine.run(1_000_000)
        for code in {record[-2:] for record in machine.collect_trace()}:
            executed.add(table_name(*reversed(code)))
        if stop == Stop.HYPERCALL:
            machine.set_register(0, 0x15)
        elif stop != Stop.LIMIT:
            break
    console = machine.take_console().decode()
    assert console.endswith("done\n"), console
    return parse(console)


@pytest.mark.parametrize("detailed", [False, True])
def test_system_behaviour_is_as_the_manuals_say(image, detailed):
    assert run_checks(image, skylake(), detailed) == EXPECTED


def test_qemu_agrees_wherever_it_implements_the_feature(image):
    command = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-kernel", image, "-no-reboot"]
    options = ["-display", "none", "-nic", "none", "-serial", "stdio"]
    done = subprocess.run(
        [*command, *options], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
    )
    theirs = parse(done.stdout)
    assert len(theirs) >= 80
    assert {name for name in theirs if theirs[name] != EXPECTED[name]} <= set(QEMU_DIFFERS)


def test_the_speculation_msrs_exist_only_when_cpuid_announces_them(image):
    def spec(**overrides):
        printed = run_checks(image, skylake(**overrides))
        names = ("cpuid", "ctrl_reads_back", "ctrl_ssbd", "barrier", "capabilities")
        return [printed[f"spec_{name}"] for name in names]

    assert spec(spec_ctrl__ibrs="absent", identity__features=["fsgsbase"]) == ["0", GP, GP, GP, GP]
    # STIBP is accepted wherever the MSR exists.
    assert spec(identity__features=["fsgsbase"]) == ["4000000", "3", GP, "0", GP]
    assert spec(spec_ctrl__ibrs="enhanced")[-1] == "6"


def test_random_instructions_do_what_the_host_cpu_does_and_no_row_goes_untested(image):
    done = subprocess.run([NATIVE / "isa_compare", "800000", "1"], capture_output=True, text=True)
    assert re.findall(r"^difference.*", done.stdout, re.MULTILINE) == []
    assert done.returncode == 0
    assert int(re.search(r"total: (\d+) cases", done.stdout)[1]) >= 800_000

    tallies = re.findall(r"^mnemonic (\S+): (\d+) compared, (\d+) completed", done.stdout, re.M)
    assert len(tallies) > 500
    on_bare_metal = set()
    run_checks(image, skylake(), executed=on_bare_metal)
    never_completed = {name for name, _, completed in tallies if completed == "0"} - on_bare_metal
    assert never_completed == ALWAYS_FAULT
    assert {name for name, compared, _ in tallies if compared == "0"} - on_bare_metal == set()
