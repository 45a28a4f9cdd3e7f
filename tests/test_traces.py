"""wrongpath trace. The files are read here as the other tools read them."""

import itertools
import lzma
import struct
from collections import Counter

import numpy as np
import pytest
from support import executable, wrongpath
from wrongpath._engine import BRANCH_KINDS, EVENT_KIND_BITS
from wrongpath.machine.events import RECORD, Kind
from wrongpath.tracing.champsim import champsim

pytestmark = pytest.mark.xdist_group("traces")


@pytest.fixture(scope="module")
def attack_traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    # Noise can mislead the loop before the call, and the first gadget then runs behind that.
    quiet = ["--set", "noise.predictor_cycles=0"]
    assert wrongpath("trace", "--attack", "user-kernel", *quiet, cwd=folder).returncode == 0
    return folder / "m5out"


def read_o3(path):
    lines = [line.split(":") for line in path.read_text().splitlines()]
    for first in range(0, len(lines), 7):
        record = lines[first : first + 7]
        assert [line[:2] for line in record] == [
            ["O3PipeView", s]
            for s in ["fetch", "decode", "rename", "dispatch", "issue", "complete", "retire"]
        ]
        assert (len(record[0]), record[6][3]) == (7, "store")
        yield record[0][6], [int(line[2]) for line in record]


def check_stages(ticks):
    *_, issue, complete, retire = ticks
    reached = [tick for tick in ticks if tick]
    assert ticks == sorted(reached) + [0] * (len(ticks) - len(reached))
    assert complete > issue or not (complete or retire)


def test_o3pipeview_has_the_squashed_gadget_and_stages_in_order(attack_traces):
    path = attack_traces / "trace.o3pipeview"
    records = list(read_o3(path))
    assert path.stat().st_size < 5e6
    assert len(records) >= 6000
    for _, ticks in records:
        check_stages(ticks)
    label, ticks = records[1000]  # the trigger, after what was kept from before it
    assert "planted_gadget+0x0" in label
    assert ticks[4] > 0 == ticks[6]
    assert records[999][1][6] > 0


def test_kanata_introduces_and_ends_each_instruction_once(attack_traces):
    path = attack_traces / "trace.kanata"
    header, start, *commands = (line.split("\t") for line in path.read_text().splitlines())
    assert (header, start[0], path.stat().st_size < 5e6) == (["Kanata", "0004"], "C=", True)
    live, labels, ends, seen, retired = set(), {}, {}, Counter(), []
    for command, first, *rest in commands:
        seen[command] += 1
        if command == "C":
            assert int(first) > 0
        elif command == "I":
            assert int(first) == seen["I"] - 1
            live.add(first)
        else:
            assert first in live
        if command == "L" and rest[0] == "0":
            labels[first] = rest[1]
        if command == "W":
            assert rest[0] in live
        if command == "R":
            live.remove(first)
            ends[first] = rest[1]
            retired += [int(rest[0])] * (rest[1] == "0")
    assert not live
    assert retired == list(range(len(retired)))
    assert {ends[number] for number, label in labels.items() if "planted_gadget" in label} == {"1"}
    assert seen["W"] > 1000


@pytest.mark.parametrize(
    ("trigger", "first"),
    [
        ("symbol:victim", "<victim+0x0>"),
        ("symbol:do_syscall_64", "<do_syscall_64+0x0>"),
        ("secret:password", "movzx eax, byte ptr"),
    ],
)
def test_a_symbol_triggers_wherever_its_program_is_loaded(tmp_path, own_attack, trigger, first):
    window = ["--trigger", trigger, "--before", "0", "--length", "50", "--format", "o3"]
    assert wrongpath("trace", *window, "--", own_attack, "leaky", cwd=tmp_path).returncode == 0
    assert first in next(read_o3(tmp_path / "m5out" / "trace.o3pipeview"))[0]


@pytest.mark.parametrize(
    ("trigger", "message"),
    [
        ("marker", b"never fired"),
        ("symbol:nothing_here", b"has a symbol"),
        ("soon", b"a trigger is"),
    ],
)
def test_a_trigger_that_cannot_fire_is_an_error(tmp_path, trigger, message):
    done = wrongpath("trace", "--trigger", trigger, "--", executable("leaf7"), cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True)
    assert not list(tmp_path.glob("m5out/trace*"))


def read_champsim(path):
    return list(struct.iter_unpack("<QBB2s4s2Q4Q", lzma.decompress(path.read_bytes())))


def champsim_kind(writes, reads):
    sp, flags, ip = 6, 25, 26
    other = bool(reads - {0, sp, flags, ip})
    if ip not in writes:
        return None
    if sp in writes:
        return "return" if ip not in reads else "indirect call" if other else "call"
    return "conditional" if flags in reads else "indirect jump" if other else "jump"


def test_champsim_finds_balanced_calls_and_the_right_directions(tmp_path):
    window = [
        "--workload",
        "syscall:200",
        "--format",
        "champsim",
        "--before",
        "0",
        "--length",
        "50k",
    ]
    assert wrongpath("trace", *window, cwd=tmp_path).returncode == 0
    records = read_champsim(tmp_path / "m5out" / "trace.champsimtrace.xz")
    assert len(records) == 50_000
    kinds, stack, matched = Counter(), [], 0
    for (ip, is_branch, taken, writes, reads, store, _, load, *_), following in itertools.pairwise(
        records
    ):
        kind = champsim_kind(set(writes), set(reads))
        kinds[kind, taken] += 1
        assert bool(kind) == bool(is_branch)
        if kind == "conditional" and not taken:
            assert following[0] - ip in (2, 6)
        if kind in ("call", "indirect call"):
            stack.append((ip, store))
        if kind == "return" and stack:
            call, slot = stack.pop()
            matched += 2 <= following[0] - call <= 7 and load == slot
    assert min(kinds["conditional", 0], kinds["conditional", 1], kinds["jump", 1]) > 100
    assert matched > 0.95 * kinds["return", 1] > 100


def test_champsim_follows_system_calls_faults_and_returns_from_them_as_branches(tmp_path):
    window = ["--format", "champsim", "--length", "200k"]
    assert wrongpath("trace", *window, "--", executable("crossings"), cwd=tmp_path).returncode == 0
    records = read_champsim(tmp_path / "m5out" / "trace.champsimtrace.xz")
    crossings = Counter()
    for (ip, is_branch, taken, writes, reads, *_), (then, *_) in itertools.pairwise(records):
        assert (is_branch and taken) or 0 <= then - ip <= 15
        if ip >> 63 != then >> 63:
            crossings[then >> 63, champsim_kind(set(writes), set(reads))] += 1
    assert crossings.keys() == {(0, "indirect jump"), (1, "indirect jump")}
    assert min(crossings.values()) > 20


def test_an_interrupt_leaves_champsim_the_direction_of_the_branch_before_it():
    events = np.zeros(3, RECORD)
    events["kind"] = Kind.INSTRUCTION, Kind.INTERRUPT, Kind.INSTRUCTION
    events["pc"] = 0x1000, 0x1002, 0x9000
    events["detail"][0] = 2 << EVENT_KIND_BITS | BRANCH_KINDS.index("conditional")
    records = struct.iter_unpack("<QBB54x", b"".join(champsim([events[:1], events[1:]])))
    assert list(records) == [(0x1000, 1, 0), (0x1002, 1, 1), (0x9000, 0, 0)]


def test_each_cpu_has_files_of_its_own(tmp_path):
    window = ["--attack", "sibling", "--format", "kanata,o3,champsim", "--length", "20k"]
    assert wrongpath("trace", *window, cwd=tmp_path).returncode == 0
    folder = tmp_path / "m5out"
    commands = [line.split("\t") for line in (folder / "trace.kanata").read_text().splitlines()]
    by_cpu = Counter(command[3] for command in commands if command[0] == "I")
    for cpu, stem in (("0", "trace"), ("1", "trace.cpu1")):
        records = list(read_o3(folder / f"{stem}.o3pipeview"))
        assert len(records) == by_cpu[cpu] > 0
        retired = [ticks[6] for _, ticks in records if ticks[6]]
        assert retired == sorted(retired)
        records = read_champsim(folder / f"{stem}.champsimtrace.xz")
        assert records
        for (ip, _, taken, *_), (then, *_) in itertools.pairwise(records):
            assert taken or 0 <= then - ip <= 15


@pytest.mark.parametrize(("cpu", "renames"), [("zen3", True), ("skylake", False)])
def test_a_load_that_rename_serves_is_marked_and_keeps_its_stages_in_order(tmp_path, cpu, renames):
    window = ["--cpu", cpu, "--trigger", "symbol:victim", "--length", "20k"]
    assert wrongpath("trace", *window, "--", executable("stores"), cwd=tmp_path).returncode == 0
    assert ("renamed from a store" in (tmp_path / "m5out/trace.kanata").read_text()) == renames
    for _, ticks in read_o3(tmp_path / "m5out" / "trace.o3pipeview"):
        check_stages(ticks)
