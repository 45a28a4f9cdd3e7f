"""Builds the patched guest kernel from Debian's linux-source-6.1."""

import os
import shutil
import sys
from pathlib import Path

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.files import ROOT
from wrongpath.guest.cache import cached, compiler_version, digest_of_large_file, run_tool

SOURCE = Path("/usr/src/linux-source-6.1.tar.xz")
CONFIG = ROOT / "guest" / "kernel" / "config"
PATCHES = sorted((ROOT / "guest" / "kernel" / "patches").glob("*.patch"))

# Nothing about the building machine gets into the image.
REPRODUCIBLE = {
    "KBUILD_BUILD_TIMESTAMP": "Wed Jan 10 00:00:00 UTC 2018",
    "KBUILD_BUILD_USER": "wrongpath",
    "KBUILD_BUILD_HOST": "wrongpath",
    "KBUILD_BUILD_VERSION": "1",
    "LC_ALL": "C",
}


def patched_kernel(without: tuple[str, ...] = ()) -> Path:
    """The vmlinux, built on first use, `without` some of its options, such as "RETPOLINE".

    WRONGPATH_KERNEL_SOURCE names another 6.1 tarball.
    """
    source = Path(os.environ.get("WRONGPATH_KERNEL_SOURCE") or SOURCE).absolute()
    if not source.is_file():
        raise RequestError(f"{source} is missing; install Debian's linux-source-6.1")
    inputs: list[bytes | str] = [digest_of_large_file(source), compiler_version()]
    config = CONFIG.read_text()
    for option in without:
        config = config.replace(f"CONFIG_{option}=y", f"# CONFIG_{option} is not set")
    inputs += [config, *(path.read_bytes() for path in PATCHES)]
    return cached("kernel", inputs, lambda folder: _build(source, config, folder)) / "vmlinux"


def _build(source: Path, config: str, folder: Path) -> None:
    print("wrongpath: building the guest kernel; this takes minutes, once", file=sys.stderr)
    tree = folder / "tree"
    tree.mkdir()
    run_tool(["tar", "-xf", source, "--strip-components=1"], tree)
    for patch in PATCHES:
        run_tool(["patch", "-p1", "--batch", "--forward", "-i", patch], tree)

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
