"""Makes a copied program win over the busybox applet of the same name.

Debian's busybox runs its own applets without looking at PATH: from its shell, and from env, xargs
and the like. So the guest gets a copy in whose table those applets have other names.
"""

import logging
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from wrongpath.files import ROOT
from wrongpath.guest.busybox import applets, busybox
from wrongpath.guest.compiler import compile_static
from wrongpath.guest.filesystem import FileSystem
from wrongpath.guest.job import Job

FOLDER = "/wrongpath/applets"  # guest/busybox-front knows it too
ITSELF = "busybox"


def let_copies_win(files: FileSystem, copied_names: Collection[str]) -> None:
    """Replaces each busybox in `files`, if any of the names is an applet's."""
    if not (shadowed := set(applets()).intersection(copied_names) - {ITSELF}):
        return
    original = busybox().read_bytes()
    names = [name.encode() for name in applets()]
    # Its shell is not to take `busybox NAME` for an applet either.
    others = _renamed(names, {name.encode() for name in (*shadowed, ITSELF)})
    if original.count(table := _table(names)) != 1:
        others = names
    renamed = {a.decode(): b.decode() for a, b in zip(names, others, strict=True) if a != b}
    if stuck := sorted(shadowed - renamed.keys()):
        message = "busybox's shell runs its own %s, unless you give the copied one by its path"
        logging.getLogger("wrongpath").warning(message, ", ".join(stuck))
    front = compile_static([ROOT / "guest" / "busybox-front" / "main.c"])
    files.substitute(original, front.read_bytes())
    files.add_file(f"{FOLDER}/busybox", original.replace(table, _table(others)), 0o755)
    for name in sorted(shadowed & renamed.keys()):
        files.add_link(f"{FOLDER}/renamed/{name}", renamed[name])


def warn_of_unreachable(files: FileSystem, job: Job, on_path: Collection[Path]) -> None:
    """Of a copied program that has an applet's name, where a command uses that name alone.

    One that speaks of PATH may well find it.
    """
    words = set(re.findall(r"[\w./+-]+", " ".join(job.argv[1:])))
    reachable = {path.name for path in files.executables if path.parent in on_path}
    for path in dict.fromkeys(files.executables) if "PATH" not in words else ():
        if path.name in words - reachable and path.name in applets():
            message = "%s is not on PATH, so the name %s means busybox's; give it by its path"
            logging.getLogger("wrongpath").warning(message, path, path.name)


def _table(names: Sequence[bytes]) -> bytes:
    return b"\0".join([*names, b""])


def _renamed(names: Sequence[bytes], unwanted: Collection[bytes]) -> list[bytes]:
    """Only a last letter changes. Busybox's search relies on the order, so a few names cannot."""
    others: list[bytes] = []
    for name, following in zip(names, [*names[1:], b"\xff"], strict=True):
        lasts = (name[-1:].upper(), *(bytes([code]) for code in range(ord("0"), ord("~"))))
        choices = (name[:-1] + last for last in lasts if name in unwanted)
        previous = others[-1] if others else b""
        others.append(
            next((o for o in choices if previous < o < following and o not in names), name)
        )
    return others
