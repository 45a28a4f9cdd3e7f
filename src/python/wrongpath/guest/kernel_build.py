"""Patches, configures and compiles a tarball of Linux."""

import os
import re
import shutil
import sys
from pathlib import Path

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.files import ROOT, read_text
from wrongpath.guest.cache import run_tool

CONFIG = ROOT / "guest" / "kernel" / "config"
PATCHES = sorted((ROOT / "guest" / "kernel" / "patches").glob("*.patch"))
# What the kernel that hosts virtual machines has besides.
HOST_CONFIG = CONFIG.with_name("host") / "config"
HOST_PATCHES = sorted(HOST_CONFIG.parent.glob("*.patch"))
# The first sublevel of each series that has every mitigation that our rows name.
OLDEST_SUBLEVELS = {"6.12": 47, "6.1": 170}
USUAL_OBJECTS = {"6.12": 800, "6.1": 760}
OBJECTS_OF_KVM = 60
# Two thirds of the tree, none of which this configuration builds.
UNUSED = (
    *(f"*/{folder}/*.[ch]" for folder in ("drivers/gpu/drm", "drivers/net/*", "drivers/media")),
    *(
        "*/sound/soc/*.[ch]",
        "*/tools/testing",
        "*/tools/perf",
        "*.dts",
        "*.dtsi",
        "*.rst",
        "*.yaml",
    ),
)

# Nothing about the building machine gets into the image.
REPRODUCIBLE = {
    "KBUILD_BUILD_TIMESTAMP": "Wed Jan 10 00:00:00 UTC 2018",
    "KBUILD_BUILD_USER": "wrongpath",
    "KBUILD_BUILD_HOST": "wrongpath",
    "KBUILD_BUILD_VERSION": "1",
    "LC_ALL": "C",
}


def configuration(without: tuple[str, ...] = (), series: str = "6.12", hosts: bool = False) -> str:
    """An option in `without` may have either series' name."""
    config = CONFIG.read_text() + (HOST_CONFIG.read_text() if hosts else "")
    for option in without:
        name = rf"CONFIG_(?:MITIGATION_)?{re.escape(option.removeprefix('MITIGATION_'))}"
        config = re.sub(rf"^({name})=y$", r"# \1 is not set", config, flags=re.MULTILINE)
    return config.replace("CONFIG_MITIGATION_", "CONFIG_") if series == "6.1" else config


def patches(hosts: bool = False) -> list[Path]:
    return [*PATCHES, *(HOST_PATCHES if hosts else ())]


def apply_patches(tree: Path, hosts: bool = False) -> None:
    """Every line of context has to match."""
    for patch in patches(hosts):
        run_tool(["patch", "-p1", "--batch", "--forward", "--fuzz=0", "-i", patch], tree)


def build(source: Path, without: tuple[str, ...], folder: Path, hosts: bool = False) -> None:
    """Leaves `vmlinux` and its `config` in the folder."""
    _say(
        f"building {'a kernel with KVM' if hosts else 'the guest kernel'}; this takes minutes, once"
    )
    tree = folder / "tree"
    tree.mkdir()
    try:
        skipped = (f"--exclude={pattern}" for pattern in UNUSED)
        run_tool(["tar", "-xf", source, "--strip-components=1", *skipped], tree)
        series = _series(tree)
        apply_patches(tree, hosts)
    except WrongpathError as error:
        suitable = " or ".join(f"{name}.{oldest}" for name, oldest in OLDEST_SUBLEVELS.items())
        raise RequestError(
            f"cannot use {source} as Linux {suitable}, or a later one of either series: {error}"
        ) from None
    env = {"PATH": os.environ.get("PATH", os.defpath)} | REPRODUCIBLE
    _configure(tree, configuration(without, series, hosts), env)
    progress = Progress(USUAL_OBJECTS[series] + OBJECTS_OF_KVM * hosts)
    run_tool(["make", f"-j{len(os.sched_getaffinity(0))}", "vmlinux"], tree, env, progress.hear)
    (tree / "vmlinux").rename(folder / "vmlinux")
    (tree / ".config").rename(folder / "config")
    shutil.rmtree(tree)


class Progress:
    """Says each tenth of the way, going by the lines that make prints."""

    def __init__(self, objects: int) -> None:
        self._objects, self._compiled, self._said = objects, 0, 0

    def hear(self, line: str) -> None:
        self._compiled += line.startswith(("  CC ", "  AS "))
        if self._said < (tenths := 10 * self._compiled // self._objects) < 10:
            self._said = tenths
            _say(f"the kernel is about {10 * tenths}% built")


def _say(text: str) -> None:
    print(f"wrongpath: {text}", file=sys.stderr)


def _series(tree: Path) -> str:
    makefile = read_text(tree / "Makefile") if (tree / "Makefile").is_file() else ""
    numbers = re.findall(r"^(?:VERSION|PATCHLEVEL|SUBLEVEL) = (\d{1,4})$", makefile, re.MULTILINE)
    if len(numbers) != 3:
        raise WrongpathError("it has no Makefile that gives Linux's version")
    series = ".".join(numbers[:2])
    if series not in OLDEST_SUBLEVELS or int(numbers[2]) < OLDEST_SUBLEVELS[series]:
        raise WrongpathError(f"it is Linux {'.'.join(numbers)}")
    return series


def _configure(tree: Path, config: str, env: dict[str, str]) -> None:
    run_tool(["make", "tinyconfig"], tree, env)
    (tree / "wanted.config").write_text(config)
    run_tool(["scripts/kconfig/merge_config.sh", "-m", ".config", "wanted.config"], tree, env)
    run_tool(["make", "olddefconfig"], tree, env)
    resolved = (tree / ".config").read_text().splitlines()
    wanted = [line for line in config.splitlines() if line.startswith("CONFIG_")]
    if lost := [line for line in wanted if line not in resolved]:
        raise WrongpathError(f"this kernel source does not accept {', '.join(lost)}")
