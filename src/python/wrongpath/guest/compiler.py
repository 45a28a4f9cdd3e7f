"""Compiles for the guest and for the engine, and again only when something that went in changes."""

import contextlib
import fcntl
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.files import ROOT, make_folder, write_atomically
from wrongpath.guest.cache import cache_root, cached
from wrongpath.guest.dependencies import Dependencies
from wrongpath.guest.toolchain import OF_CPP, Made, Recipe, make

INCLUDE = ROOT / "guest" / "include"
FLAGS = ["-O2", "-static", "-D_GNU_SOURCE", "-fcf-protection=none", "-Wall", "-Wextra"]
NOTE_FORMAT = 1
ATTEMPTS = 3


@dataclass(frozen=True)
class Product:
    path: Path  # is named after its content, and never changes
    own_files: list[str]  # the sources and headers that are not the system's


def compile_static(sources: Sequence[Path], includes: Sequence[Path] = ()) -> Path:
    """A static executable for the guest."""
    folders = tuple(folder.absolute() for folder in (INCLUDE, *includes))
    libraries = ("stdc++", "m") if any(path.suffix in OF_CPP for path in sources) else ("m",)
    paths = tuple(path.absolute() for path in sources)
    recipe = Recipe("gcc", tuple(FLAGS), paths, folders, libraries=libraries)
    try:
        return compiled("program", "program", recipe).path
    except RequestError:
        raise
    except WrongpathError as error:
        said = str(error).partition("\n")[2]
        raise RequestError(f"{sources[0].parent} does not compile:\n{said}") from None


def compiled(kind: str, name: str, recipe: Recipe) -> Product:
    """A file of that name in the cache. A note beside it says what it was made from."""
    note = cache_root() / "dependencies" / f"{recipe.digest()}-{NOTE_FORMAT}.json"
    if product := _still_good(note):
        return product
    make_folder(note.parent)
    with note.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for _ in range(ATTEMPTS):
            if product := _still_good(note) or _build(kind, name, recipe, note):
                return product
    raise RequestError(f"the files of this {kind} change whenever it is being compiled")


def _still_good(note: Path) -> Product | None:
    try:
        kept = json.loads(note.read_bytes())
        earlier = Dependencies(**kept["dependencies"])
        product = Product(cache_root() / kept["product"], kept["own_files"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    if not (product.path.exists() and (now := earlier.now())):
        return None
    if now != earlier:
        with contextlib.suppress(OSError):  # it only saves time, and the cache may be read-only
            _write(note, product.path, Made(now, product.own_files))
    return product


def _build(kind: str, name: str, recipe: Recipe, note: Path) -> Product | None:
    """None if a file changed meanwhile, since the compiler may have read either version."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="wrongpath-") as scratch:
        began, output = Path(scratch).stat().st_ctime_ns, Path(scratch, name)
        made = make(recipe, output)
        if made.dependencies.changed_after(began):
            return None

        def keep(folder: Path) -> None:
            shutil.copy(output, folder)

        path = cached(kind, [name, output.read_bytes()], keep) / name
    _write(note, path, made)
    return Product(path, made.own_files)


def _write(note: Path, product: Path, made: Made) -> None:
    kept = {
        "product": str(product.relative_to(cache_root())),
        "own_files": made.own_files,
        "dependencies": vars(made.dependencies),
    }
    write_atomically(note, json.dumps(kept).encode())
