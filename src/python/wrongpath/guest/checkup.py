"""What this machine needs for a first run, given what its cache already holds."""

from pathlib import Path

from wrongpath.guest.busybox import find_busybox
from wrongpath.guest.kernel import ready_kernel
from wrongpath.guest.needs import FOR_PROGRAMS, FOR_THE_KERNEL, GCC, Need

BUSYBOX = Need("a static busybox", "busybox-static", lambda: bool(find_busybox()))


def kernel_is_ready(source: Path | None = None) -> bool:
    """A kernel is known by its compiler, so without one nothing can be said."""
    return GCC.is_met() and ready_kernel(source=source) is not None


def required_tools(source: Path | None = None) -> list[Need]:
    needs = [*FOR_PROGRAMS, BUSYBOX, *([] if kernel_is_ready(source) else FOR_THE_KERNEL)]
    return list({need.what: need for need in needs}.values())


def missing_tools(source: Path | None = None) -> list[Need]:
    return [need for need in required_tools(source) if not need.is_met()]
