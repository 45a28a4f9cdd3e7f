"""Builds the checks in bare_metal/, and runs them on the engine or on QEMU."""

import functools
import subprocess
import tempfile
from pathlib import Path

from wrongpath._engine import Stop, table_name
from wrongpath.guest.image import Job
from wrongpath.machine.boot import enter_long_mode
from wrongpath.machine.setup import Setup

SOURCES = Path(__file__).with_name("bare_metal")
FLAGS = "-O1 -ffreestanding -fpie -mno-red-zone -mgeneral-regs-only -fno-stack-protector -Werror"
LOAD_ADDRESS = 0x100000
# A CPU that has each extension.
VENDORS = {"svm": "zen3", "vmx": "skylake"}


def parse(text):
    return dict(line.split(": ") for line in text.splitlines() if line != "done")


def expected(name):
    return parse((SOURCES / f"{name}.txt").read_text())


@functools.cache
def image_of(*checks):
    sources = [SOURCES / name for name in ("start.S", "kernel.c", *checks)]
    linking = ["-nostdlib", "-static", "-no-pie", "-T", SOURCES / "image.ld"]
    flat = "-Wl,--oformat=binary,--build-id=none"
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run(
            ["gcc", *FLAGS.split(), *sources, *linking, flat, "-o", file.name], check=True
        )
        return Path(file.name).read_bytes()


def host_image(vendor, checks="guests.c"):
    return image_of("host.c", checks, f"{vendor}.c")


def loaded(image, setup):
    machine = setup.new_machine()
    machine.write(LOAD_ADDRESS, image)
    enter_long_mode(machine, LOAD_ADDRESS + 64)
    return machine


def run_checks(image, profile, detailed=False, executed=None, hosts=False):
    """What the checks print. The rows of the instructions that complete are added to `executed`."""
    machine = loaded(image, Setup(profile, Job("", (), kvm=hosts)))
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
    assert console.endswith("done\n"), console[:4000]
    return parse(console)


def run_on_qemu(image, folder):
    (path := folder / "image").write_bytes(image)
    command = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-kernel", path, "-no-reboot"]
    options = ["-display", "none", "-nic", "none", "-serial", "stdio"]
    done = subprocess.run(
        [*command, *options], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
    )
    return parse(done.stdout)
