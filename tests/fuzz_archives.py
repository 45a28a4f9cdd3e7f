"""fuzz.py's targets that read archives: packs, root file systems and a class's work."""

import contextlib
import gzip
import io
import json
import lzma
import struct
import tarfile
import tempfile
import zipfile
from pathlib import Path

from wrongpath import api
from wrongpath.experiments import packing, replaying
from wrongpath.guest import root
from wrongpath.guest.filesystem import FileSystem
from wrongpath.labs.submissions import handed_in

PACKED = {}  # the members of a real pack, with its large inputs made small
INDEXES = (packing.CONTENTS, packing.PLAN, packing.RESULTS)


def zipped(parts, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(entries, form=tarfile.GNU_FORMAT):
    """Each has a name, a type, and its content or its link."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=form) as archive:
        for name, kind, content in entries:
            info = tarfile.TarInfo(name)
            info.type, is_file = kind, kind == tarfile.REGTYPE
            info.size, info.linkname = (len(content), "") if is_file else (0, content.decode())
            archive.addfile(info, io.BytesIO(content) if is_file else None)
        length = file.tell()
    return file.getvalue()[:length]


def with_checksums(data):
    """Otherwise hardly a changed header of a tar file would be read."""
    blocks = [bytearray(data[at : at + 512]) for at in range(0, len(data), 512)]
    for block in (each for each in blocks if each[257:262] == b"ustar"):
        block[148:156] = b" " * 8
        block[148:156] = b"%06o\0 " % sum(block)
    return b"".join(blocks)


def places_in(node):
    """Each container of some JSON, with each of its keys. Of long ones, only the first few."""
    keys = list(node) if isinstance(node, dict) else list(range(len(node)))
    for key in keys[: 3 if len(keys) > 100 else None]:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places_in(node[key])


def pack_seeds(small_kernel):
    with tempfile.TemporaryDirectory() as folder:
        policies = [api.find_policy("privilege-tags")]
        plan = api.Matrix(
            [api.cpu("skylake")], [api.workload("syscall", 1)], modes=[0], policies=policies
        )
        plan.run(folder, 1)
        api.pack(folder, Path(folder, "a.pack"))
        with zipfile.ZipFile(Path(folder, "a.pack")) as archive:
            for name in archive.namelist():
                PACKED[name] = small_kernel if name.startswith("inputs/") else archive.read(name)
    values = [
        struct.pack("<cBH", b"V", index, place) + value
        for index in range(len(INDEXES))
        for place in range(0, 240, 16)
        for value in (b"-1", b'"../x"')
    ]
    return [zipped(PACKED, zipfile.ZIP_DEFLATED), *values]


def read_pack(data, folder):
    """After a V come one of its JSON files, a place in that, and a value. Else it is the file.

    Nothing is run, since a pack's code would be the fuzzer's.
    """
    if data[:1] == b"V" and len(data) > 4:
        name = INDEXES[data[1] % len(INDEXES)]
        places = list(places_in(index := json.loads(PACKED[name])))
        node, key = places[int.from_bytes(data[2:4], "little") % len(places)]
        with contextlib.suppress(ValueError, RecursionError):
            node[key] = json.loads(data[4:])
        data = zipped(PACKED | {name: json.dumps(index)})
    (file := folder / "a.pack").write_bytes(data)
    with tempfile.TemporaryDirectory(dir=folder) as scratch, replaying._opened(file) as archive:
        pack = replaying._Pack(file, archive, Path(scratch))
        pack.plan()
        pack.guests()


def root_seeds():
    entries = [
        ("usr/bin", tarfile.DIRTYPE, b""),
        ("bin", tarfile.SYMTYPE, b"usr/bin"),
        ("bin/sh", tarfile.REGTYPE, b"\x7fELF"),
        ("usr/bin/" + "é" * 60, tarfile.LNKTYPE, b"bin/sh"),
    ]
    plain = [tarred(entries, form) for form in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)]
    return [*plain, gzip.compress(plain[0], mtime=0), lzma.compress(plain[0])]


def read_root(data, folder):
    (folder / "root.tar").write_bytes(with_checksums(data))
    root.add_root(files := FileSystem(), folder / "root.tar")
    files.to_cpio()
    root.find_program(files, "sh", "/", ["/bin"])


def class_seeds():
    work = {"lab/Receiver.c": b"int x;", "lab/lab.toml": b"lab = 1", "__MACOSX/._a": b""}
    tar = tarred([("a/steer.c", tarfile.REGTYPE, b"int x;"), ("a/b", tarfile.SYMTYPE, b"/")])
    export = {"Ada_1_assignsubmission_file_/a.zip": zipped(work), "b_2_3_x.tgz": gzip.compress(tar)}
    names = b"N" + b"\n".join([*map(str.encode, work), b"x/b_LATE_2_3_steer-1.c", b"y/", b"z.rar"])
    return [
        zipped(export),
        zipped(work, zipfile.ZIP_DEFLATED),
        b"T" + tar,
        b"I" + zipped(work),
        names,
    ]


def read_class(data, folder):
    """It is a class's zip, or after T or I a student's tar or zip, or after N a list of names."""
    kind, rest = data[:1], data[1:]
    if kind == b"N":
        names = rest.decode(errors="replace").replace("\0", "").split("\n")
        data = zipped(dict.fromkeys(filter(None, names), b"x"))
    elif kind in (b"T", b"I"):
        data = zipped({"a.tar": with_checksums(rest)} if kind == b"T" else {"a/a.zip": rest})
    (folder / "class.zip").write_bytes(data)
    handed = handed_in(folder / "class.zip")
    assert all(each.problem or each.work.content is not None for each in handed.submissions)
