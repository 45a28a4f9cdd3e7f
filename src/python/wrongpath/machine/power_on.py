"""Makes a simulation that starts from power-on."""

import functools
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from wrongpath._engine import Machine
from wrongpath.guest.cache import digest
from wrongpath.guest.image import Image, Job, build_image
from wrongpath.guest.kernel import patched_kernel
from wrongpath.machine.boot import Kernel, boot, memory_needed, read_kernel
from wrongpath.machine.nesting import Host, VirtualMachine
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Simulation
from wrongpath.machine.streams import Streams
from wrongpath.parameters.schema import MIB, MOST_MEMORY


@dataclass(frozen=True)
class Software:
    """All of a setup that its guest is made from. Setups that agree in it can share one."""

    job: Job
    kernel: Path | None
    kernel_source: Path | None
    kernel_without: tuple[str, ...]
    replaces_init: bool
    nests: bool = False

    @classmethod
    def of(cls, setup: Setup) -> "Software":
        return cls(*(getattr(setup, each.name) for each in fields(cls)))

    def build(self) -> "Guest":
        path = self.kernel or patched_kernel(self.kernel_without, self.kernel_source, self.job.kvm)
        kernel, image = read_kernel(path), build_image(self.job, self.replaces_init)
        return Guest(
            kernel, image, path, host=Host.build(self.kernel_source) if self.nests else None
        )


@dataclass(frozen=True)
class Guest:
    """All the software of a run. With it, a machine needs no file of the host's."""

    kernel: Kernel
    image: Image
    kernel_file: Path  # for its symbols, if it is there
    host: Host | None = field(default=None, kw_only=True)  # if it runs in a virtual machine

    @classmethod
    def of(cls, setup: Setup) -> "Guest":
        return Software.of(setup).build()

    @functools.cached_property
    def hashes(self) -> tuple[tuple[str, str], ...]:
        files: list[bytes | str] = [
            self.image.initramfs,
            *(file.digest() for file in self.image.late_files),
        ]
        own = ("kernel", digest(self.kernel.contents())), ("files", digest(files))
        if not self.host:
            return own
        return *own, ("host", digest([*self.host.kernel.contents(), self.host.monitor]))

    @property
    def digest(self) -> str:
        return digest(value for _, value in self.hashes)

    def pin(self, setup: Setup) -> Setup:
        """With the hashes of what it runs."""
        return replace(setup, hashes=self.hashes)


def booted(
    setup: Setup, folder: Path, streams: Streams | None = None, guest: Guest | None = None
) -> Simulation:
    """A simulation that is about to run the kernel's first instruction."""
    guest = guest or Guest.of(setup)
    setup = with_enough_memory(guest.pin(setup), guest)
    machine = setup.new_machine(guest.image.epoch)
    memory = setup.profile.number("system.memory")
    inner = VirtualMachine(setup.cpus, memory)
    boot(
        inner if guest.host else machine,
        guest.kernel,
        memory=memory,
        cpus=setup.cpus,
        initramfs=guest.image.initramfs,
        command_line=setup.command_line(),
        entropy=setup.entropy(),
        late_bytes=guest.image.late_bytes,
    )
    if guest.host:
        boot(
            machine,
            guest.host.kernel,
            memory=setup.real_memory,
            cpus=setup.cpus,
            initramfs=inner.initramfs(guest.host),
            command_line=setup.of_host().command_line(),
            entropy=setup.entropy()[::-1],
        )
    return simulation_of(setup, machine, folder, streams or Streams(), guest)


def with_enough_memory(setup: Setup, guest: Guest) -> Setup:
    """Unless the user has chosen a size, RAM grows in steps.

    They leave a program about 256 MiB, and more with many CPUs.
    """
    needed = memory_needed(guest.kernel, guest.image.initramfs, guest.image.late_bytes)
    roomy = needed + max(256, 64 * setup.cpus) * MIB
    memory = setup.profile.setting("system.memory")
    if memory.mark != "default" or roomy <= setup.profile.number(memory.key):
        return setup
    grown = min(-(-roomy // (512 * MIB)) * 512 * MIB, MOST_MEMORY)
    return replace(setup, profile=setup.profile.changed({memory.key: grown}))


def simulation_of(
    setup: Setup, machine: Machine, folder: Path, streams: Streams, guest: Guest
) -> Simulation:
    """For a machine that has the guest in its memory."""
    simulation = Simulation(setup, machine, folder, streams)
    simulation.state.kernel, simulation.state.programs = guest.kernel_file, guest.image.programs
    if guest.host:
        simulation.state.host_kernel = guest.host.kernel_file
        simulation.state.programs = [*guest.image.programs, guest.host.monitor_file]
    simulation.late_files = guest.image.late_files
    simulation.on_checkpoint = _save_checkpoint
    return simulation


def _save_checkpoint(simulation: Simulation) -> Path:
    from wrongpath.machine.checkpoint import save_checkpoint  # few runs should wait for pydantic

    return save_checkpoint(simulation)
