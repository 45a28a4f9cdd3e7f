#!/usr/bin/env python3
"""Builds one manylinux wheel for Python 3.11 and later. Run scripts/setup --test first."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
BUILT = ROOT / "build" / "release"
PLATFORM = "manylinux_2_34_x86_64"
BACKEND = "nanobind-backend>=1.0"


def run(module: str, *arguments: str | Path) -> None:
    environment = os.environ | {"LD_LIBRARY_PATH": str(BUILT / "lib")}
    command = [sys.executable, "-m", module, *arguments]
    subprocess.run(command, check=True, cwd=ROOT, env=environment, stdout=sys.stderr)


def make_portable(unpacked: Path, solutions: bool) -> None:
    package = unpacked / "wrongpath"
    (engine,) = package.glob("_engine.*.so")
    engine.unlink()
    shutil.copy(BUILT / "portable" / "_engine.abi3.so", package)
    (metadata,) = unpacked.glob("*.dist-info/METADATA")
    requires = "\nRequires-Dist: "
    metadata.write_text(metadata.read_text().replace(requires, f"{requires}{BACKEND}{requires}", 1))
    for folder in () if solutions else list(package.glob("data/labs/*/solution")):
        shutil.rmtree(folder)


def build(folder: Path, solutions: bool) -> Path:
    """auditwheel adds Capstone's library, and checks that the wheel fits the platform."""
    run("SCons", "--silent", "portable")
    with TemporaryDirectory() as name:
        scratch = Path(name)
        run("pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", "-w", scratch, ROOT)
        (plain,) = scratch.glob("*.whl")
        run("wheel", "unpack", "-d", scratch / "unpacked", plain)
        (unpacked,) = (scratch / "unpacked").iterdir()
        make_portable(unpacked, solutions)
        run("wheel", "pack", "-d", scratch, unpacked)
        run("wheel", "tags", "--python-tag", "cp311", "--abi-tag", "abi3", "--remove", plain)
        (tagged,) = scratch.glob("*.whl")
        run("auditwheel", "repair", "--plat", PLATFORM, "-w", scratch / "repaired", tagged)
        (wheel,) = (scratch / "repaired").iterdir()
        folder.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(wheel, folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "dist")
    parser.add_argument("--no-solutions", action="store_true", help="leave out those of the labs")
    given = parser.parse_args()
    print(build(given.folder.absolute(), not given.no_solutions))
