"""The guest's shell and utilities: the host's static busybox, or that of an imported guest."""

import functools
from pathlib import Path

from wrongpath.errors import RequestError
from wrongpath.guest.cache import ask_tool
from wrongpath.guest.elf import Elf
from wrongpath.guest.kernel import imported_guest

BUSYBOX = Path("/bin/busybox")


def find_busybox() -> Path | None:
    if (imported := imported_guest() / "busybox").exists():
        return imported
    try:
        with BUSYBOX.open("rb") as file:
            return None if Elf(file).interpreters() else BUSYBOX
    except (OSError, ValueError):
        return None


def busybox() -> Path:
    if not (found := find_busybox()):
        raise RequestError(
            f"{BUSYBOX} is missing or not static; run: sudo apt-get install busybox-static"
        )
    return found


@functools.cache
def applets() -> list[str]:
    """Nothing from a bundle ever runs on the host, so one comes with its list."""
    found = busybox()
    listing = (
        ask_tool([found, "--list"])
        if found == BUSYBOX
        else found.with_name("applets").read_text(errors="replace")
    )
    return [name for name in listing.split() if "/" not in name]
