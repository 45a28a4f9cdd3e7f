"""wrongpath doctor, wrongpath cache and wrongpath guest"""

import os
import shutil
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from wrongpath.cli import options
from wrongpath.errors import RequestError, choose
from wrongpath.guest import inventory, needs
from wrongpath.guest.bundle import export_guest, import_guest
from wrongpath.guest.cache import cache_root
from wrongpath.guest.checkup import kernel_is_ready, missing_tools, required_tools
from wrongpath.guest.image import own_tools
from wrongpath.guest.kernel import chosen_source, installed_source, patched_kernel, ready_kernel
from wrongpath.labs.confinement import require_confinement
from wrongpath.reports.terminal import new_table, print_table
from wrongpath.text import printable

File = Annotated[Path, Argument(metavar="FILE", show_default=False)]
Action = Annotated[str | None, Argument(metavar="[clear]", show_default=False)]
Kinds = Annotated[list[str] | None, Argument(metavar="[KIND...]", show_default=False)]
Clear = Annotated[bool, Option("--clear", help="The same as `clear`.")]

Kvm = Annotated[bool, Option("--kvm", help="Build the kernel that hosts virtual machines instead.")]


def doctor(kernel_source: options.KernelSource = None) -> None:
    """Say what this machine lacks, and the command that installs it."""
    nearest = next(path for path in (cache_root(), *cache_root().parents) if path.exists())
    writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    _line(writable, f"a cache that can be written: {cache_root()}", "set WRONGPATH_CACHE")
    if not writable:
        raise typer.Exit(1)
    missing = missing_tools(kernel_source)
    for need in required_tools(kernel_source):
        _line(need not in missing, need.what)
    if kernel_is_ready(kernel_source):
        _line(True, f"the guest kernel: {ready_kernel(source=kernel_source)}")
    elif installed_source() or chosen_source(kernel_source):
        _line(True, "the kernel's source; the first run builds it, which takes minutes")
    else:
        print(
            "note     the kernel's source is not here, so the first run downloads it "
            "from kernel.org. Or:\n"
            "         sudo apt-get install linux-source-6.12\n"
            "         wrongpath guest build --kernel-source TARBALL\n"
            "         wrongpath guest import FILE"
        )
    for purpose, wanted in needs.OPTIONAL.items():
        if lacking := [need for need in wanted if not need.is_met()]:
            print(f"note     only for {purpose}: {needs.install_command(lacking)}")
    if shutil.which("bwrap"):
        try:
            require_confinement()
        except RequestError as error:
            print(printable(f"note     only for wrongpath lab grade: {error}"))
    if missing:
        print(f"\nRun: {needs.install_command(missing)}")
    raise typer.Exit(1 if missing else 0)


def _line(met: bool, what: str, cure: str = "") -> None:
    advice = f"; {cure}" if cure and not met else ""
    print(printable(f"{'ok' if met else 'MISSING':9}{what}{advice}"))


def cache(action: Action = None, kinds: Kinds = None, clear: Clear = False) -> None:
    """Show what the cache holds, or clear all of it or some kinds."""
    if clear or (action and choose("action", action, ["clear"])):
        chosen = [choose("kind", kind, inventory.KINDS) for kind in kinds or inventory.KINDS]
        if inventory.clear(chosen):
            options.say("what is being built now has been left")
    counts, sizes = Counter[str](), Counter[str]()
    for path, kind in inventory.entries().items():
        counts[kind] += "." not in path.name
        sizes[kind] += inventory.size_of(path)
    print(printable(str(cache_root())))
    table = new_table("", ["kind", ""], ["entries", "MiB"])
    for kind, description in inventory.KINDS.items():
        table.add_row(kind, description, str(counts[kind]), f"{sizes[kind] / 2**20:,.1f}")
    print_table(table, Console())


def build(kernel_source: options.KernelSource = None, kvm: Kvm = False) -> None:
    """Build the guest now, instead of on first use."""
    own_tools()
    print(printable(str(patched_kernel(source=kernel_source, hosts=kvm))))


def export(file: File, kernel_source: options.KernelSource = None) -> None:
    """Write the guest's kernel and busybox into one file."""
    export_guest(file, kernel_source)
    options.say(f"wrote {file}, {file.stat().st_size / 2**20:.0f} MiB")


def import_(file: File) -> None:
    """Use a guest that was exported elsewhere, with no root and no kernel build."""
    kernel, current = import_guest(file)
    if current:
        options.say(f"every command now uses {kernel}")
    else:
        options.say(
            f"it is from another version, with other patches; `run --kernel {kernel}` boots it"
        )
