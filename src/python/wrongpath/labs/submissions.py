"""Sorts a class's files into who has handed in what, and what is left over."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from pydantic import BaseModel

from wrongpath.errors import RequestError
from wrongpath.labs.catalogue import LABS, TICKET
from wrongpath.labs.uploads import ARCHIVE, Lister, Parts, Upload

# Each gives a student, with the number that tells namesakes apart, and any file's own name.
MOODLE = re.compile(r"(.+?_\d+)_assignsubmission_(?:file|onlinetext)(?:_(.*))?", re.DOTALL)
CANVAS = re.compile(r"(\D.*?)(?:_LATE)?(_\d+)_\d+_(.+\.\w+)", re.DOTALL | re.IGNORECASE)
# What Canvas, browsers and Notepad add to a file's name.
DECORATION = re.compile(r"(-\d+| ?\(\d+\))*(\.\w+)(\.txt)?$")
LAB_OF = {lab.work: lab.number for lab in LABS.values()}
MOST_VERSIONS = 5  # of one lab from one student


class Skipped(BaseModel):
    path: str
    reason: str
    student: str = ""


@dataclass
class Submission:
    student: str
    lab: int | None = None
    work: Upload | None = None
    ticket: Upload | None = None  # the lab.toml beside it
    problem: str = ""  # why there is nothing to mark
    note: str = ""


@dataclass
class Handed:
    submissions: list[Submission] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def skip(self, upload: Upload, reason: str, student: str = "") -> None:
        self.skipped.append(Skipped(path=path_of(upload), reason=f"it {reason}", student=student))


def path_of(upload: Upload) -> str:
    return "/".join(upload.parts)


def handed_in(place: Path, lab: int | None = None, output: Path | None = None) -> Handed:
    """Every file ends up in a submission or among the skipped. With `lab`, only that is marked."""
    uploads = Lister(lambda name: _role(name) in (*LAB_OF, TICKET), output).of_class(place)
    handed, real = Handed(), [each for each in uploads if not each.is_clutter]
    for upload in uploads:
        if upload.is_clutter:
            handed.skip(upload, upload.problem)
    real = _without_listed_folders(real)
    works = [each for each in real if _lab_of(each)]
    alone = bool(works) and all(len(w.parts) == 1 and not _exported(w.parts[0]) for w in works)
    wrappers = _wrappers(real)
    owners: dict[str, list[Upload]] = defaultdict(list)
    for upload in real:
        if student := ARCHIVE.sub("", place.resolve().name) if alone else _owner(upload, wrappers):
            owners[student].append(upload)
        else:
            handed.skip(upload, upload.problem or "is in no student's folder")
    if not owners:
        raise RequestError(f"{place} holds no students' folders, archives or files")
    for student, own in sorted(owners.items()):
        _sort_out(handed, student, own, lab)
    return handed


def _exported(name: str) -> tuple[str, str] | None:
    """The student and the rest, in a name that Moodle or Canvas has made."""
    if match := MOODLE.fullmatch(name):
        return match[1], match[2] or ""
    match = CANVAS.fullmatch(name)
    return (match[1] + match[2], match[3]) if match else None


def _role(name: str) -> str:
    """The name that the lab gave a file."""
    own = (_exported(name) or ("", name))[1].strip().lower()
    return DECORATION.sub(r"\2", own.removesuffix(".txt")) if len(name) <= 255 else ""


def _lab_of(upload: Upload) -> int | None:
    return None if upload.is_folder else LAB_OF.get(_role(upload.parts[-1]))


def _without_listed_folders(uploads: list[Upload]) -> list[Upload]:
    """An archive names a folder as well as what is in it."""
    parents = {each.parts[:n] for each in uploads for n in range(len(each.parts))}
    return [e for e in uploads if e.problem or not (e.is_folder and e.parts in parents)]


def _wrappers(uploads: list[Upload]) -> int:
    """How many folders or archives lie around the whole class. They are no student's."""
    within = [each.parts for each in uploads if len(each.parts) > 1]
    shared = _shared_folders(within)
    if any(map(_exported, shared)):
        return next(n for n, name in enumerate(shared) if _exported(name))
    labs = [lab for each in uploads if (lab := _lab_of(each))]
    several = len(labs) > len(set(labs)) or any(_exported(parts[len(shared)]) for parts in within)
    return len(shared) if several else 0


def _shared_folders(paths: list[Parts]) -> Parts:
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    return tuple(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def _owner(upload: Upload, wrappers: int) -> str:
    """An exported name keeps the folders before it, so that nobody can pass for another."""
    parts = upload.parts[wrappers:] or upload.parts
    for n, name in enumerate(parts):
        if exported := _exported(name):
            return "/".join([*parts[:n], exported[0]])
    return ARCHIVE.sub("", parts[0]) if len(parts) > 1 or upload.is_folder else ""


def _sort_out(handed: Handed, student: str, own: list[Upload], only: int | None) -> None:
    tickets: dict[Parts, list[Upload]] = defaultdict(list)
    versions: dict[int, list[Upload]] = defaultdict(list)
    for upload in own:
        if (lab := _lab_of(upload)) and only in (None, lab):
            versions[lab].append(upload)
        elif _role(upload.parts[-1]) == TICKET:
            tickets[upload.parts[:-1]].append(upload)
    found = [
        submission
        for lab, works in sorted(versions.items())
        for submission in _versions(student, lab, works, tickets)
    ]
    used = {upload for each in found for upload in (each.work, each.ticket)}
    for upload in own:
        if upload not in used and (upload.problem or not upload.is_folder):
            handed.skip(upload, _why_not(upload, only), student)
    handed.submissions += found or [Submission(student, only, problem=_lack(own, only, tickets))]


def _versions(
    student: str, lab: int, works: list[Upload], tickets: dict[Parts, list[Upload]]
) -> Iterator[Submission]:
    """Each is marked, under a name of its own. Several may be the students of one section."""
    folders = {work.parts[:-1] for work in works}
    shared = len(_shared_folders([work.parts for work in works]))
    exported = any(map(_exported, works[0].parts))
    apart = len(folders) == len(works)
    for work in works[:MOST_VERSIONS] if exported or not apart else works:
        own = work.parts[shared : -1 if apart else None]
        beside = tickets.get(work.parts[:-1], [])
        yield Submission(
            "/".join([student, *own]) if len(works) > 1 else student,
            lab,
            work,
            beside[0] if len({each.content for each in beside}) == 1 else None,
            f"{path_of(work)} {work.problem}" if work.problem else "",
            f"one of {len(works)} of lab {lab} under {student}" if len(works) > 1 else "",
        )


def _why_not(upload: Upload, only: int | None) -> str:
    if upload.problem:
        return upload.problem
    if lab := _lab_of(upload):
        many = f"comes after {MOST_VERSIONS} other versions"
        return many if only in (None, lab) else f"is of lab {lab}, and lab {only} is being marked"
    if _role(upload.parts[-1]) == TICKET:
        return f"has no work beside it, or another {TICKET} that differs"
    return f"is not called {_names(only)}"


def _names(only: int | None) -> str:
    *others, last = [LABS[only].work] if only else LAB_OF
    return " or ".join(filter(None, [", ".join(others), last]))


def _lack(own: list[Upload], only: int | None, tickets: dict[Parts, list[Upload]]) -> str:
    if unread := [each for each in own if each.problem]:
        return f"{path_of(unread[0])} {unread[0].problem}"
    if only or tickets:
        return f"the work is missing: no file is called {_names(only)}"
    return f"it has no {TICKET}, and no file called {_names(only)}"
