"""Finds the patched guest kernel, or has it built: from Debian's Linux 6.12, or from another."""

import os
from pathlib import Path

from wrongpath.errors import RequestError
from wrongpath.files import make_folder, write_atomically
from wrongpath.guest.cache import cache_root, cached, compiler_version, digest, digest_of_large_file
from wrongpath.guest.kernel_build import CONFIG as CONFIG
from wrongpath.guest.kernel_build import PATCHES as PATCHES
from wrongpath.guest.kernel_build import REPRODUCIBLE as REPRODUCIBLE
from wrongpath.guest.kernel_build import build, configuration, patches
from wrongpath.guest.needs import FOR_THE_KERNEL, install_command

SOURCE = Path("/usr/src/linux-source-6.12.tar.xz")
OLDER_SOURCE = Path("/usr/src/linux-source-6.1.tar.xz")
# Of the bundles that released versions export, by version. Their kernels have all our patches.
RELEASED_RECIPES = {"0.2.0": "435630afbefd1c5ec2cf"}


def recipe(without: tuple[str, ...] = (), hosts: bool = False) -> str:
    """A hash of what we put into a kernel, whichever source and compiler it is built with."""
    return digest(_our_inputs(without, hosts))


def imported_guest(without: tuple[str, ...] = ()) -> Path:
    """Where the newest bundle that can serve lies, once one is imported."""
    recipes = [recipe(without), *(() if without else reversed(RELEASED_RECIPES.values()))]
    folders = [cache_root() / f"imported-{each}" for each in recipes]
    return next(filter(Path.exists, folders), folders[0])


def installed_source() -> Path | None:
    return next(filter(Path.is_file, (SOURCE, OLDER_SOURCE)), None)


def ready_kernel(
    without: tuple[str, ...] = (), source: Path | None = None, hosts: bool = False
) -> Path | None:
    """The vmlinux that patched_kernel() would give, unless that takes a build."""
    source = chosen_source(source)
    if not (source or hosts) and imported_guest(without).exists():
        return imported_guest(without) / "vmlinux"
    if source := source or installed_source():
        folder = f"kernel-{digest(_inputs(source, without, hosts))}"
    else:  # the last that was built, from a source that was named or downloaded then
        note = _note(without, hosts)
        folder = note.read_text() if note.exists() else "none"
    return path if (path := cache_root() / folder / "vmlinux").exists() else None


def patched_kernel(
    without: tuple[str, ...] = (), source: Path | None = None, hosts: bool = False
) -> Path:
    """The vmlinux, built on first use, `without` some of its options, such as "RETPOLINE".

    `source` is a tarball to use instead of Debian's. WRONGPATH_KERNEL_SOURCE is its default.
    One that `hosts` virtual machines has KVM.
    """
    if ready := ready_kernel(without, source, hosts):
        return ready
    if missing := [need for need in FOR_THE_KERNEL if not need.is_met()]:
        raise RequestError(f"building the guest kernel needs more; run: {install_command(missing)}")
    from wrongpath.guest.download import downloaded_source

    source = chosen_source(source) or installed_source() or downloaded_source()
    inputs, note = _inputs(source, without, hosts), _note(without, hosts)
    folder = cached("kernel", inputs, lambda into: build(source, without, into, hosts))
    make_folder(note.parent)
    write_atomically(note, folder.name.encode())
    return folder / "vmlinux"


def chosen_source(given: Path | None) -> Path | None:
    if not (chosen := given or os.environ.get("WRONGPATH_KERNEL_SOURCE")):
        return None
    if not Path(chosen).is_file():
        raise RequestError(f"the kernel's source {chosen} is missing, or is not a tarball")
    return Path(chosen).absolute()


def _note(without: tuple[str, ...], hosts: bool = False) -> Path:
    return cache_root() / "recipes" / recipe(without, hosts)


def _our_inputs(without: tuple[str, ...], hosts: bool) -> list[bytes | str]:
    return [configuration(without, hosts=hosts), *(path.read_bytes() for path in patches(hosts))]


def _inputs(source: Path, without: tuple[str, ...], hosts: bool = False) -> list[bytes | str]:
    return [digest_of_large_file(source), compiler_version(), *_our_inputs(without, hosts)]
