"""What programs need besides their shared libraries, so that they just run.

That is whatever their package lists. Two programs need what no package of theirs does: Python its
compiled modules, and gcc the assembler, the linker and the C library.
"""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from wrongpath.guest.cache import ask_tool
from wrongpath.guest.packages import packaged_files

NOT_THE_LIBRARY = re.compile(r"test|idlelib|ensurepip|lib2to3|(site|dist)-packages|config-.*")
COMPILER_PASSES = ("cc1", "as", "collect2", "ld")
LINKER_INPUTS = """crt1.o Scrt1.o crti.o crtn.o crtbegin.o crtbeginS.o crtend.o crtendS.o libc.so
libc_nonshared.a libm.so libm.so.6 libmvec.so.1 libpthread.a libgcc.a libgcc_s.so
liblto_plugin.so include"""


def companions(program: Path) -> list[Path]:
    """Files and folders to copy along with a program."""
    real = program.resolve()
    if re.fullmatch(r"python3\.\d+", real.name):
        return list(_python_library(real))
    if is_system_gcc(real):
        return [*compiler_passes(real), *_linker_inputs(real), *_system_headers()]
    listed = packaged_files(real)
    return [p for p in listed if os.access(p, os.R_OK) and (p.is_symlink() or p.is_file())]


def package_folders(program: Path) -> list[Path]:
    """Those that its package ships empty. Here they may have filled with logs or users' data."""
    return [path for path in packaged_files(program) if path.is_dir() and not path.is_symlink()]


def is_system_gcc(real: Path) -> bool:
    """Only a compiler that is installed is asked on the host where its parts are."""
    return (
        bool(re.fullmatch(r"(x86_64-linux-gnu-)?gcc(-\d+)?", real.name)) and real.parts[1] == "usr"
    )


def compiler_passes(gcc: Path, names: tuple[str, ...] = COMPILER_PASSES) -> list[Path]:
    found = (shutil.which(ask_tool([gcc, f"-print-prog-name={name}"]).strip()) for name in names)
    return [Path(path) for path in found if path]


def _python_library(interpreter: Path) -> Iterator[Path]:
    library = interpreter.parent.parent / "lib" / interpreter.name
    if library.is_dir():
        yield from (p for p in sorted(library.iterdir()) if not NOT_THE_LIBRARY.fullmatch(p.name))


def _linker_inputs(gcc: Path) -> Iterator[Path]:
    for name in LINKER_INPUTS.split():
        path = Path(ask_tool([gcc, f"-print-file-name={name}"]).strip())
        if path.is_absolute():
            yield path


def _system_headers() -> list[Path]:
    """Those of the C library and the kernel. Other libraries' headers need a --copy."""
    if not shutil.which("dpkg-query"):
        return [Path("/usr/include")]
    listed = ask_tool(["dpkg-query", "--listfiles", "libc6-dev", "linux-libc-dev"]).splitlines()
    return [
        Path(line) for line in listed if line.startswith("/usr/include/") and line.endswith(".h")
    ]
