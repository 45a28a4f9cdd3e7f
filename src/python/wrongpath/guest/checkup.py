"""What this machine needs for a first run, given what its cache already holds."""

from wrongpath.guest.busybox import find_busybox
from wrongpath.guest.kernel import ready_kernel
from wrongpath.guest.needs import FOR_PROGRAMS, FOR_THE_KERNEL, GCC, Need

BUSYBOX = Need("a static busybox", "busybox-static", lambda: bool(find_busybox()))


def kernel_is_ready() -> bool:
    """A kernel is known by its compiler, so without one nothing can be said."""
    return GCC.is_met() and ready_kernel() is not None


def required_tools() -> list[Need]:
    needs = [*FOR_PROGRAMS, BUSYBOX, *([] if kernel_is_ready() else FOR_THE_KERNEL)]
    return list({need.what: need for need in needs}.values())


def missing_tools() -> list[Need]:
    return [need for need in required_tools() if not need.is_met()]
