"""Fuzzes a parser with atheris, under ASan and UBSan: fuzz.py PARSER SECONDS [CORPUS]

A parser may accept its input, or refuse it with a WrongpathError. Anything else is a fault, and
its input is left in the working folder. test_parsers.py runs the same targets briefly.
"""

import contextlib
import functools
import gzip
import hashlib
import importlib.util
import json
import os
import struct
import subprocess
import sys
import tempfile
import zlib
from dataclasses import replace
from pathlib import Path

import sanitised

if __name__ == "__main__":
    if not sanitised.load_if_asked():
        # ASan has empty hooks for coverage, which would hide libFuzzer's.
        packages = Path(importlib.util.find_spec("atheris").origin).parents[1]
        whole = ["-Wl,--whole-archive", *packages.glob("libclang_rt.fuzzer_no_main*.a")]
        libfuzzer = sanitised.ENGINE.with_name("libfuzzer.so")
        link = ["g++", "-shared", *whole, "-Wl,--no-whole-archive", "-o", libfuzzer]
        subprocess.run(link, check=True)
        os.execve(sys.executable, sys.orig_argv, sanitised.environment(libfuzzer))
    import atheris

    for name in ("tarfile", "zipfile"):  # so that they are imported again, with instruments
        sys.modules.pop(name, None)
    hooks = atheris.instrument_imports(
        include=["wrongpath", "elftools", "tomllib", "tarfile", "zipfile"],
        enable_loader_override=False,
    )
else:
    hooks = contextlib.nullcontext()

with hooks:
    import fuzz_archives
    from fuzz_archives import places_in, zipped
    from wrongpath.errors import WrongpathError
    from wrongpath.files import ROOT
    from wrongpath.guest import bundle
    from wrongpath.guest.image import Job
    from wrongpath.guest.programs import find_program
    from wrongpath.machine import boot, checkpoint
    from wrongpath.machine.setup import Setup
    from wrongpath.machine.state import NEVER
    from wrongpath.machine.streams import Streams
    from wrongpath.parameters import load_profile
    from wrongpath.sampling.simpoint_files import read_vectors

MEMORY = 64 * 2**20
SMALL = Setup(load_profile("skylake").changed({"system.memory": MEMORY, "l3.size": 0}), Job("", ()))


def warm_checkpoint():
    """A released checkpoint, saved again: only those of today's timing model are read whole."""
    old = checkpoint.load_checkpoint(Path(__file__).with_name("released") / "0.1.0.cpt")
    with tempfile.TemporaryDirectory() as folder:
        setup = replace(old.setup(), profile=load_profile("skylake"))
        simulation = old.restore(setup, Path(folder), Streams(warn=lambda message: None))
        simulation.run_to(30_000)
        path = checkpoint.save_checkpoint(simulation)
        return checkpoint.load_checkpoint(path), path.read_bytes()


SAVED, SAVED_BYTES = warm_checkpoint()


def kernel_seeds():
    header = struct.pack(
        "<4s4B8x2HI3QI6H", b"\x7fELF", 2, 1, 1, 0, 2, 62, 1, 2**20, 64, 0, 0, 64, 56, 1, 64, 0, 0
    )
    elf = header + struct.pack("<2I6Q", 1, 5, 120, 2**20, 2**20, 2, 2, 4096) + b"\xeb\xfe"
    image = bytearray(1600)
    image[0x1F1], image[0x201], image[0x236] = 1, 0x6A, 1
    image[0x202:0x208] = b"HdrS\x0f\x02"
    return [elf, bytes(image)]


def kernel(data, folder):
    (folder / "kernel").write_bytes(data)
    loaded = boot.read_kernel(folder / "kernel")
    machine = SMALL.new_machine()
    boot.boot(machine, loaded, memory=MEMORY, cpus=1, initramfs=b"", command_line="", entropy=b"")
    machine.run(10, idle_until=1000)


def checkpoint_seeds():
    header = json.dumps(SAVED.header.model_dump(exclude={"fields"}), default=str).encode()
    patches = [b"F" + struct.pack("<HI", number, 0) + b"\1" for number in range(0, 160, 16)]
    values = [b"V" + struct.pack("<H", number) + b"-1" for number in range(0, 400, 8)]
    return [b"R" + SAVED_BYTES[:200], b"H" + header, *patches, *values]


def patched(data):
    """The fields of the checkpoint. `data` has the number of one, a place in it, and new bytes."""
    number, at = struct.unpack_from("<HI", data)
    name = list(SAVED.fields)[number % len(SAVED.fields)]
    old, patch = SAVED.fields[name], data[6:]
    at %= len(old) + 1
    return SAVED.fields | {name: (old[:at] + patch + old[at + len(patch) :])[: len(old) or 9]}


def restore(data, folder):
    """The first byte picks what the rest is: the file, its header, a value in that, or a patch
    to one field. The last three get a right checksum, as a forger's would.
    """
    if data[:1] == b"R":
        content = data[1:]
    else:
        header, fields = SAVED.header.model_dump(mode="json"), dict(SAVED.fields)
        if data[:1] in (b"H", b"V"):
            try:
                places = list(places_in(header))
                node, key = places[int.from_bytes(data[1:3], "little") % len(places)]
                if data[:1] == b"V":
                    node[key] = json.loads(data[3:])
                else:
                    header = dict(json.loads(data[1:]))
            except (ValueError, TypeError, RecursionError):
                return
        elif len(data) > 7:
            fields = patched(data[1:])
        packed = {
            name: _packed(name) if value is SAVED.fields[name] else zlib.compress(value, 1)
            for name, value in fields.items()
        }
        header["fields"] = [(name, len(packed[name]), len(value)) for name, value in fields.items()]
        body = b"".join([json.dumps(header, default=str).encode(), b"\n", *packed.values()])
        preamble = checkpoint.PREAMBLE.pack(1, len(body), hashlib.sha256(body).digest())
        content = checkpoint.MAGIC + preamble + body
    (folder / "m5.cpt").write_bytes(content)
    loaded = checkpoint.load_checkpoint(folder)
    simulation = loaded.restore(loaded.setup(), folder / "out", Streams())
    for _ in range(3):
        if not simulation.finished:
            simulation.advance(300)
    simulation.conclude()


@functools.cache
def _packed(name):
    return zlib.compress(SAVED.fields[name], 1)


def state_seeds():
    return [struct.pack("<HI", number, 0) + b"\xff" for number in range(len(SAVED.fields))]


@functools.cache
def _machine():
    return SAVED.setup().new_machine()


def engine_state(data, folder):
    """The engine's half of the reader. With no file and no new machine, it is far quicker."""
    machine = _machine()
    machine.detailed = True
    try:
        machine.restore(patched(data.ljust(7, b"\0")), True)
    except ValueError as error:
        raise WrongpathError(str(error)) from None
    if machine.cycle < NEVER:
        machine.run(300, idle_until=machine.cycle + 10**6)


def bundle_seeds():
    parts = dict.fromkeys(bundle.PARTS, b"\x7fELF")
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in parts.items()}
    index = json.dumps({"format": 1, "recipe": "0" * 20, "sha256": hashes}).encode()
    return [index, *(zipped(parts | {bundle.INDEX: index}, method) for method in (0, 8, 12, 14))]


def guest_bundle(data, folder):
    """What is not a zip file is tried as the index of one."""
    parts = dict.fromkeys(bundle.PARTS, b"\x7fELF") | {bundle.INDEX: data}
    (folder / "bundle").write_bytes(data if data.startswith(b"PK") else zipped(parts))
    bundle.read_bundle(folder / "bundle")


def vector_seeds():
    text = "T:1:200 :7:31\n# note\nT:2:9\n"
    return [text.encode(), text.encode("utf-16"), gzip.compress(text.encode(), mtime=0)]


def vectors(data, folder):
    (folder / "run.bb").write_bytes(data)
    list(read_vectors(folder / "run.bb"))


def manifest_seeds():
    plain = b'sources = ["a.c"]\niterations = 5\narguments = ["x"]\nneeds = ["sh"]\ncores = 2'
    return [plain, *(path.read_bytes() for path in sorted(ROOT.glob("*/*/manifest.toml"))[:3])]


def manifest(data, folder):
    (folder / "manifest.toml").write_bytes(data)
    (folder / "a.c").touch()
    program = find_program("workload", str(folder))
    assert not any("\0" in word for word in (*program.arguments(), *program.manifest.needs))


TARGETS = {
    "kernel": (kernel, kernel_seeds),
    "checkpoint": (restore, checkpoint_seeds),
    "state": (engine_state, state_seeds),
    "bundle": (guest_bundle, bundle_seeds),
    "bb": (vectors, vector_seeds),
    "manifest": (manifest, manifest_seeds),
    "pack": (fuzz_archives.read_pack, lambda: fuzz_archives.pack_seeds(kernel_seeds()[0])),
    "root": (fuzz_archives.read_root, fuzz_archives.root_seeds),
    "class": (fuzz_archives.read_class, fuzz_archives.class_seeds),
}


def try_input(parser, data, folder):
    """Whether it was accepted."""
    try:
        TARGETS[parser][0](data, folder)
    except WrongpathError:
        return False
    return True


if __name__ == "__main__":
    parser, seconds = sys.argv[1:3]
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(*sys.argv[3:4] or (scratch, "corpus"))
        corpus.mkdir(exist_ok=True)
        for number, seed in enumerate(TARGETS[parser][1]()):
            (corpus / str(number)).write_bytes(seed)
        options = [
            f"-max_total_time={seconds}",
            "-timeout=20",
            "-rss_limit_mb=4096",
            "-malloc_limit_mb=2000000000",  # the allocator refuses first
            f"-artifact_prefix={parser}-",
        ]
        atheris.Setup(
            [sys.argv[0], *options, str(corpus)],
            lambda data: try_input(parser, data, Path(scratch)),
        )
        atheris.Fuzz()
