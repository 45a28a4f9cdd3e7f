"""Reads the value of --workloads."""

import os
import re
import shutil
from pathlib import Path

from wrongpath.cli.options import parse_list
from wrongpath.guest.kernel import imported_guest, ready_kernel
from wrongpath.guest.programs import (
    MANIFEST,
    GuestProgram,
    find_program,
    is_command_line,
    program_names,
    suite_names,
    workload_named,
)

# Up to the next comma that is outside quotes.
PIECE = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^,])*""", re.DOTALL)


def all_of(kind: str) -> list[str]:
    """A bundle has no kernel with KVM, and whoever has imported one may be unable to build that."""
    can_host = not imported_guest().exists() or ready_kernel(hosts=True)
    return [
        name
        for name in program_names(kind)
        if can_host or not find_program(kind, name).manifest.kvm
    ]


def parse_workloads(text: str) -> list[GuestProgram]:
    """Names, folders and command lines, with commas between them."""
    groups = {"all": all_of("workload"), "suite": suite_names()}
    known = {*groups, *program_names("workload"), *groups["suite"]}
    # Runs of names and folders stay together, since their iterations may have commas in them.
    items: list[tuple[bool, str]] = []
    position = 0
    while position <= len(text) and (match := PIECE.match(text, position)):
        piece, position = match[0], match.end() + 1
        is_command = is_command_line(piece.strip())
        if items and items[-1][0] and not _starts_another(piece.strip(), known):
            items[-1] = True, f"{items[-1][1]},{piece}"
        elif items and not (items[-1][0] or is_command):
            items[-1] = False, f"{items[-1][1]},{piece}"
        else:
            items.append((is_command, piece))
    words = [
        word
        for is_command, item in items
        for word in ([item.strip()] if is_command else parse_list("--workloads", item, str))
    ]
    names = (name for word in words for name in groups.get(word.lower(), [word]))
    return list(dict.fromkeys(map(workload_named, names)))


def _starts_another(piece: str, known: set[str]) -> bool:
    """Otherwise the comma before it is a command's own."""
    first, *rest = piece.split() or [""]
    name = re.sub(r":\d[^/]*$", "", piece)
    if name in known or ("/" in name and os.path.isfile(Path(name, MANIFEST))):  # noqa: PTH113
        return True
    return bool((rest or "/" in first) and shutil.which(first))
