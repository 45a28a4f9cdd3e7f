"""One boot for many runs.

Linux boots under fast timing, which consults no cache or predictor, and init asks for the mode and
the secret only at the end. So runs that differ in nothing but those can go on from one snapshot.
"""

import itertools
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from wrongpath._engine import Machine, Stop
from wrongpath.machine import m5ops
from wrongpath.machine.memory import PAGE, physical_ranges
from wrongpath.machine.power_on import Guest, booted, simulation_of, with_enough_memory
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Simulation
from wrongpath.machine.streams import Streams
from wrongpath.parameters.param import Trait
from wrongpath.parameters.schema import keys_with
from wrongpath.traits import Settled, fields_of

SEEN_BY_THE_BOOT = keys_with(Trait.BOOTS)
PLAIN_STOPS = (Stop.LIMIT, Stop.IDLE, Stop.HYPERCALL)
CHUNK = 16 * PAGE


def boot_key(setup: Setup) -> object | None:
    """Equal for setups whose boots are the same. None if this one must boot for itself."""
    if setup.policy:  # it hears of the boot's MSR writes and switches, and its state is not saved
        return None
    settled = (each for each in fields_of(Setup) if each.traits.settled == Settled.AT_BOOT)
    return (
        tuple(each.of(setup) for each in settled),
        tuple(setup.cpuid_table().items()),
        tuple(setup.profile[key] for key in SEEN_BY_THE_BOOT),
        setup.profile.setting("system.memory").mark == "default",
    )


@dataclass(frozen=True)
class Snapshot:
    """Of a machine whose init is about to ask for the mode and the secret."""

    key: object
    fields: dict[str, bytes]  # without the contents of RAM
    pages: dict[int, bytes]  # by physical address; equal pages are one object
    console: bytes


@dataclass(frozen=True)
class BootedGuest(Guest):
    snapshot: Snapshot


def take_snapshot(setup: Setup, guest: Guest) -> Snapshot | None:
    """Boots. None if anything happens on the way that each run has to meet for itself."""
    with TemporaryDirectory() as scratch:
        return _through_boot(booted(setup, Path(scratch), None, guest), boot_key(setup))


def _through_boot(simulation: Simulation, key: object) -> Snapshot | None:
    console, listener = bytearray(), simulation.on_console
    simulation.on_console = console.extend
    try:
        while not simulation.state.booted:
            stop = simulation.advance()
            own_call = stop == Stop.HYPERCALL and simulation.last_call not in m5ops.OF_THE_BOOT
            if simulation.finished or own_call or stop not in PLAIN_STOPS:
                return None
    finally:
        simulation.on_console = listener
    machine = simulation.machine
    pages = _pages_of(machine, simulation.setup.real_memory)
    return Snapshot(key, machine.save(timing=False, memory=False), pages, bytes(console))


def _pages_of(machine: Machine, size: int) -> dict[int, bytes]:
    """Those that are not zero. Linux fills all that it frees after the boot with one pattern."""
    blank = bytes(CHUNK)
    distinct: dict[bytes, bytes] = {}
    pages = {}
    for start in itertools.chain(*(part[::CHUNK] for part in physical_ranges(size))):
        chunk = machine.read(start, CHUNK)
        for offset in range(0, CHUNK, PAGE) if chunk != blank else ():
            if not blank.startswith(page := chunk[offset : offset + PAGE]):
                pages[start + offset] = distinct.setdefault(page, page)
    return pages


def with_snapshot(guest: Guest, snapshot: Snapshot | None) -> Guest:
    if not snapshot:
        return guest
    return BootedGuest(guest.kernel, guest.image, guest.kernel_file, snapshot, host=guest.host)


def started(setup: Setup, folder: Path, streams: Streams, guest: Guest) -> Simulation:
    """As booted(), but past the boot if `guest` has a snapshot that suits the setup."""
    key = boot_key(setup)
    if key is None or not isinstance(guest, BootedGuest) or guest.snapshot.key != key:
        return booted(setup, folder, streams, guest)
    setup = with_enough_memory(guest.pin(setup), guest)
    machine = setup.new_machine(guest.image.epoch)
    machine.restore(guest.snapshot.fields, timing=False, memory=False)
    for address, page in guest.snapshot.pages.items():
        machine.write(address, page)
    simulation = simulation_of(setup, machine, folder, streams, guest)
    simulation.state.booted = True
    simulation.log_console(guest.snapshot.console)
    return simulation


class RecentBoots:
    """For one process that starts the same guest again and again."""

    MOST = 4  # each takes some tens of MiB

    def __init__(self) -> None:
        self._snapshots: dict[object, Snapshot | None] = {}  # the least recently used first

    def start(
        self, setup: Setup, folder: Path, streams: Streams, guest: Guest | None = None
    ) -> Simulation:
        """As booted(), but it may be past the boot."""
        guest = guest or Guest.of(setup)
        if (key := boot_key(setup)) is None:
            return booted(setup, folder, streams, guest)
        known = key, guest.digest
        snapshot = self._snapshots.pop(known, None)
        simulation = started(setup, folder, streams, with_snapshot(guest, snapshot))
        self._snapshots[known] = snapshot or _through_boot(simulation, key)
        if len(self._snapshots) > self.MOST:
            del self._snapshots[next(iter(self._snapshots))]
        return simulation
