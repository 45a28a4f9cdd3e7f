"""Makes a simulation that starts from power-on."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

from wrongpath.guest.cache import digest
from wrongpath.guest.image import Image, build_image
from wrongpath.guest.kernel import patched_kernel
from wrongpath.machine.boot import Kernel, boot, memory_needed, read_kernel
from wrongpath.machine.checkpoint import save_checkpoint
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Simulation
from wrongpath.machine.streams import Streams
from wrongpath.parameters.schema import GIB, MIB


@dataclass(frozen=True)
class Guest:
    """All the software of a run. With it, a machine needs no file of the host's."""

    kernel: Kernel
    image: Image
    kernel_file: Path  # for its symbols, if it is there

    @classmethod
    def of(cls, setup: Setup) -> "Guest":
        path = setup.kernel or patched_kernel(setup.kernel_without)
        return cls(read_kernel(path), build_image(setup.job), path)

    @functools.cached_property
    def digest(self) -> str:
        return digest([*(piece for _, piece in self.kernel.pieces), self.image.initramfs])


def booted(
    setup: Setup, folder: Path, streams: Streams | None = None, guest: Guest | None = None
) -> Simulation:
    """A simulation that is about to run the kernel's first instruction."""
    guest = guest or Guest.of(setup)
    initramfs = guest.image.with_settings(setup.mode, setup.secret)
    # Unless the user has chosen a size, RAM grows in steps that leave a program about 256 MiB,
    # and more with many CPUs.
    roomy = memory_needed(guest.kernel, initramfs) + max(256, 64 * setup.cpus) * MIB
    memory = setup.profile.setting("system.memory")
    if memory.mark == "default" and roomy > setup.profile.number(memory.key):
        grown = min(-(-roomy // (512 * MIB)) * 512 * MIB, 3 * GIB)
        setup = replace(setup, profile=setup.profile.changed({memory.key: grown}))

    machine = setup.new_machine(guest.image.epoch)
    boot(
        machine,
        guest.kernel,
        memory=setup.profile.number(memory.key),
        cpus=setup.cpus,
        initramfs=initramfs,
        command_line=setup.command_line(),
        entropy=setup.entropy(),
    )
    simulation = Simulation(setup, machine, folder, streams or Streams())
    simulation.state.kernel, simulation.state.programs = guest.kernel_file, guest.image.programs
    simulation.on_checkpoint = save_checkpoint
    return simulation
