"""The fuzzer's targets, on their seeds and on seeded mutations of them."""

import contextlib
import json
import random
import struct
import tarfile
from dataclasses import replace

import pytest
from fuzz import SAVED, TARGETS, restore, try_input
from fuzz_archives import read_root, zipped
from wrongpath.errors import RequestError
from wrongpath.machine.streams import Streams


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(len(data))
        new = rng.choice(
            [b"\0", b"\xff" * 8, b"-1", b"9" * 20, b"\x80", rng.randbytes(1), rng.randbytes(4)]
        )
        data[at : at + rng.choice([len(new), len(new), 0])] = new
    return bytes(data)


@pytest.mark.parametrize("parser", TARGETS)
def test_a_parser_accepts_or_refuses_and_does_nothing_else(tmp_path, parser):
    rng, seeds = random.Random(parser), TARGETS[parser][1]()
    assert any(try_input(parser, seed, tmp_path) for seed in seeds)
    accepted = [try_input(parser, mutated(rng, rng.choice(seeds)), tmp_path) for _ in range(80)]
    assert not all(accepted)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cpuid": [[[0, 0], [-1, 0, 0, 0]]]}, "cpuid.0.1.0"),
        ({"state": {"events": [{"cycle": -5, "action": "dump", "period": 0}]}}, "state.events.0"),
        ({"reading": {"cycles": 10**400}}, "exceeds 64 bits"),
    ],
    ids=["CPUID", "an event", "a counter"],
)
def test_a_checkpoint_with_a_right_checksum_and_an_impossible_number_is_refused(
    tmp_path, change, message
):
    header = SAVED.header.model_dump(mode="json") | change
    with pytest.raises(RequestError, match=message):
        restore(b"H" + json.dumps(header).encode(), tmp_path)


def test_a_checkpoint_from_beyond_the_limit_of_instructions_stops_at_once(tmp_path):
    setup = replace(SAVED.setup(), max_instructions=1)
    assert SAVED.restore(setup, tmp_path, Streams()).run().status == "limit"


def test_a_checkpoint_with_an_impossible_clock_is_refused(tmp_path):
    (number,) = (n for n, name in enumerate(SAVED.fields) if "idle" in name)
    with pytest.raises(RequestError, match="its clock is impossible"):
        restore(b"F" + struct.pack("<HI", number, 0) + b"\xff" * 8, tmp_path)


@pytest.mark.parametrize(
    "word",
    [bytes.fromhex("c86ca946ca9b6748"), b"\xff" * 8, struct.pack("<Q", 2**49)],
    ids=bytes.hex,
)
def test_a_run_goes_on_or_is_refused_whatever_times_a_checkpoint_holds(tmp_path, word):
    """With a time in the far future a branch never resolves, and its wrong path must still end."""
    warnings = []
    SAVED.restore(SAVED.setup(), tmp_path, Streams(warn=warnings.append))
    assert warnings == []
    went_on = 0
    for name, data in SAVED.fields.items():
        if "timing" not in name:
            continue
        spoilt = replace(SAVED, fields=SAVED.fields | {name: (word * len(data))[: len(data)]})
        with contextlib.suppress(RequestError):
            spoilt.restore(SAVED.setup(), tmp_path, Streams()).advance(2000)
            went_on += 1
    assert went_on > 20


@pytest.mark.parametrize("size", [2**50, 2**70])
def test_a_root_archive_whose_header_states_an_impossible_size_is_refused(tmp_path, size):
    long_name = tarfile.TarInfo("././@LongLink")
    long_name.type, long_name.size = tarfile.GNUTYPE_LONGNAME, size
    with pytest.raises(RequestError, match="is damaged"):
        read_root(long_name.tobuf(tarfile.GNU_FORMAT) + bytes(1024), tmp_path)


@pytest.mark.parametrize("parser", ["pack", "bundle", "class"])
def test_a_zip_whose_names_are_not_the_text_that_it_claims_is_refused(tmp_path, parser):
    assert not try_input(parser, zipped({"é": b""}).replace("é".encode(), b"\x8f\x8f"), tmp_path)


@pytest.mark.parametrize(
    "name", ["cpu0.halted", "cpu0.timing.front_end.position", "core0.timing.l1d.slots"]
)
def test_a_checkpoint_in_which_a_bool_is_neither_0_nor_1_is_refused(tmp_path, name):
    spoilt = replace(SAVED, fields=SAVED.fields | {name: b"\2" * len(SAVED.fields[name])})
    with pytest.raises(RequestError, match=f"field {name} is not valid"):
        spoilt.restore(SAVED.setup(), tmp_path, Streams())
