"""Compiles C for the guest."""

from collections.abc import Sequence
from pathlib import Path

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.files import ROOT
from wrongpath.guest.cache import cached, compiler_version, run_tool

INCLUDE = ROOT / "guest" / "include"
FLAGS = ["-O2", "-static", "-D_GNU_SOURCE", "-fcf-protection=none", "-Wall", "-Wextra"]


def compile_static(sources: Sequence[Path], includes: Sequence[Path] = ()) -> Path:
    """A static executable. It is rebuilt when a source, or a header beside one, changes."""
    folders = sorted({INCLUDE, *includes, *(source.resolve().parent for source in sources)})
    headers = [header for folder in folders for header in sorted(folder.glob("*.h"))]
    inputs: list[bytes | str] = [compiler_version(), *FLAGS]
    inputs += [path.read_bytes() for path in (*sources, *headers)]

    def build(folder: Path) -> None:
        searched = (f"-I{each}" for each in (INCLUDE, *includes))
        try:
            run_tool(["gcc", *FLAGS, *searched, *sources, "-o", folder / "program"])
        except RequestError:
            raise
        except WrongpathError as error:
            said = str(error).partition("\n")[2]
            raise RequestError(f"{sources[0].parent} does not compile:\n{said}") from None

    return cached("program", inputs, build) / "program"
