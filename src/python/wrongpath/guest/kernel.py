"""Builds the patched guest kernel from Debian's linux-source-6.1, or from another 6.1."""

import os
import re
import shutil
import sys
from pathlib import Path

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.files import ROOT, make_folder, read_text, write_atomically
from wrongpath.guest.cache import (
    cache_root,
    cached,
    compiler_version,
    digest,
    digest_of_large_file,
    run_tool,
)
from wrongpath.guest.needs import FOR_THE_KERNEL, install_command

SOURCE = Path("/usr/src/linux-source-6.1.tar.xz")
CONFIG = ROOT / "guest" / "kernel" / "config"
PATCHES = sorted((ROOT / "guest" / "kernel" / "patches").glob("*.patch"))
OLDEST_SUBLEVEL = 170  # of Linux 6.1, that the patches are known to suit

# Nothing about the building machine gets into the image.
REPRODUCIBLE = {
    "KBUILD_BUILD_TIMESTAMP": "Wed Jan 10 00:00:00 UTC 2018",
    "KBUILD_BUILD_USER": "wrongpath",
    "KBUILD_BUILD_HOST": "wrongpath",
    "KBUILD_BUILD_VERSION": "1",
    "LC_ALL": "C",
}


def recipe(without: tuple[str, ...] = ()) -> str:
    """A hash of what we put into a kernel, whichever source and compiler it is built with."""
    return digest(_our_inputs(without))


def imported_guest(without: tuple[str, ...] = ()) -> Path:
    """Where a bundle with this version's kernel lies, once it is imported."""
    return cache_root() / f"imported-{recipe(without)}"


def ready_kernel(without: tuple[str, ...] = (), source: Path | None = None) -> Path | None:
    """The vmlinux that patched_kernel() would give, unless that takes a build."""
    source = chosen_source(source)
    if not source and imported_guest(without).exists():
        return imported_guest(without) / "vmlinux"
    if source or SOURCE.is_file():
        folder = f"kernel-{digest(_inputs(source or SOURCE, without))}"
    else:  # the last that was built, from a source that was named or downloaded then
        folder = _note(without).read_text() if _note(without).exists() else "none"
    return path if (path := cache_root() / folder / "vmlinux").exists() else None


def patched_kernel(without: tuple[str, ...] = (), source: Path | None = None) -> Path:
    """The vmlinux, built on first use, `without` some of its options, such as "RETPOLINE".

    `source` is a 6.1 tarball to use instead of Debian's. WRONGPATH_KERNEL_SOURCE is its default.
    """
    if ready := ready_kernel(without, source):
        return ready
    if missing := [need for need in FOR_THE_KERNEL if not need.is_met()]:
        raise RequestError(f"building the guest kernel needs more; run: {install_command(missing)}")
    from wrongpath.guest.download import downloaded_source

    source = chosen_source(source) or (SOURCE if SOURCE.is_file() else downloaded_source())
    config = _config(without)
    folder = cached("kernel", _inputs(source, without), lambda into: _build(source, config, into))
    make_folder(_note(without).parent)
    write_atomically(_note(without), folder.name.encode())
    return folder / "vmlinux"


def chosen_source(given: Path | None) -> Path | None:
    if not (chosen := given or os.environ.get("WRONGPATH_KERNEL_SOURCE")):
        return None
    if not Path(chosen).is_file():
        raise RequestError(f"the kernel's source {chosen} is missing, or is not a tarball")
    return Path(chosen).absolute()


def _note(without: tuple[str, ...]) -> Path:
    return cache_root() / "recipes" / recipe(without)


def _config(without: tuple[str, ...]) -> str:
    config = CONFIG.read_text()
    for option in without:
        config = config.replace(f"CONFIG_{option}=y", f"# CONFIG_{option} is not set")
    return config


def _our_inputs(without: tuple[str, ...]) -> list[bytes | str]:
    return [_config(without), *(path.read_bytes() for path in PATCHES)]


def _inputs(source: Path, without: tuple[str, ...]) -> list[bytes | str]:
    return [digest_of_large_file(source), compiler_version(), *_our_inputs(without)]


def apply_patches(tree: Path) -> None:
    """Every line of context has to match."""
    for patch in PATCHES:
        run_tool(["patch", "-p1", "--batch", "--forward", "--fuzz=0", "-i", patch], tree)


def _check_version(tree: Path) -> None:
    makefile = read_text(tree / "Makefile") if (tree / "Makefile").is_file() else ""
    numbers = re.findall(r"^(?:VERSION|PATCHLEVEL|SUBLEVEL) = (\d{1,4})$", makefile, re.MULTILINE)
    if len(numbers) != 3:
        raise WrongpathError("it has no Makefile that gives Linux's version")
    if numbers[:2] != ["6", "1"] or int(numbers[2]) < OLDEST_SUBLEVEL:
        raise WrongpathError(f"it is Linux {'.'.join(numbers)}")


def _build(source: Path, config: str, folder: Path) -> None:
    print("wrongpath: building the guest kernel; this takes minutes, once", file=sys.stderr)
    tree = folder / "tree"
    tree.mkdir()
    try:
        run_tool(["tar", "-xf", source, "--strip-components=1"], tree)
        _check_version(tree)
        apply_patches(tree)
    except WrongpathError as error:
        raise RequestError(
            f"cannot use {source} as Linux 6.1.{OLDEST_SUBLEVEL} or a later 6.1: {error}"
        ) from None
    env = {"PATH": os.environ.get("PATH", os.defpath)} | REPRODUCIBLE
    run_tool(["make", "tinyconfig"], tree, env)
    (tree / "wanted.config").write_text(config)
    run_tool(["scripts/kconfig/merge_config.sh", "-m", ".config", "wanted.config"], tree, env)
    run_tool(["make", "olddefconfig"], tree, env)
    resolved = (tree / ".config").read_text().splitlines()
    wanted = [line for line in config.splitlines() if line.startswith("CONFIG_")]
    if lost := [line for line in wanted if line not in resolved]:
        raise WrongpathError(f"this kernel source does not accept {', '.join(lost)}")

    run_tool(["make", f"-j{len(os.sched_getaffinity(0))}", "vmlinux"], tree, env)
    (tree / "vmlinux").rename(folder / "vmlinux")
    (tree / ".config").rename(folder / "config")
    shutil.rmtree(tree)
