"""What a hostile guest might do, on a bare machine: abuse.py SCENARIO SEED ROUNDS

The engine runs under ASan and UBSan. It exits with 0 if the host survives, and prints how
much the guest got done.
"""

import contextlib
import os
import random
import struct
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import sanitised

if __name__ == "__main__" and not sanitised.load_if_asked():
    os.execve(sys.executable, sys.orig_argv, sanitised.environment())

from metal import VENDORS, host_image, loaded
from wrongpath._engine import Stop
from wrongpath.errors import RequestError
from wrongpath.guest.image import Job
from wrongpath.machine import m5ops
from wrongpath.machine.boot import GDT, PAGE_TABLES, enter_long_mode
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Simulation
from wrongpath.machine.streams import Streams
from wrongpath.parameters import load_profile
from wrongpath.parameters.kinds import Choice, Flag, Integer
from wrongpath.parameters.schema import SCHEMA

MEMORY = 16 * 2**20
START, HANDLER, IDT, STACK, TABLES, CODE = (2**20 * n for n in range(1, 7))
CODE_BYTES = 2**16
RAX, RCX, RDX, RBX, RSI, RDI = 0, 1, 2, 3, 6, 7
EDGES = [0, 1, 0x7F, 0xFF, 0xFFF, 2**31, 2**32 - 1, 2**47 - 1, 2**47, 2**63, 2**64 - 1]
EDGES += [2**64 - 4096, MEMORY - 1, MEMORY, CODE, PAGE_TABLES, GDT]
EDGES += [0xFEE0_0300, 0xFEC0_0010, 0x48, 0xC000_0080]
# Random bytes seldom spell these.
RARE = """0f00 0f01 0f05 0f07 0f20 0f22 0f23 0f30 0f32 0fae 0fc7 0f38 0f3a 660f f20f f30f f3a4
f348ab fd 48cf 48cb 8e 9d cd e6 ec ee f7 48f7 d9 db dd df 0fa2 c4e2 660f3882 fb f4"""
# Every block gets generated code at once, and the stores of code keep filling up.
SMALL = {"sim.decode_cache": "1MiB", "sim.generated_code": "1MiB", "sim.generate_after": 1}
CPUS = [
    load_profile(name).changed({"system.memory": MEMORY, **SMALL}) for name in ("skylake", "zen2")
]


def wild(rng):
    near_an_edge = (rng.choice(EDGES) - rng.randrange(9)) % 2**64
    return rng.choice([rng.getrandbits(64), rng.getrandbits(24), rng.choice(EDGES), near_an_edge])


def bare_machine(setup, resume):
    """Its every interrupt and fault goes to `resume`, on a fresh stack."""
    machine = setup.new_machine()
    gate = struct.pack("<2H2BH2I", HANDLER & 0xFFFF, 0x10, 0, 0xEE, HANDLER >> 16, 0, 0)
    machine.write(IDT, gate * 256 + struct.pack("<HQ", 4095, IDT))
    handler = b"\xbc" + struct.pack("<I", STACK + 4096) + resume
    machine.write(HANDLER, handler)
    # Enable SSE, load the IDT, and go on as the handler does.
    start = bytes.fromhex("0f20e0 0d00060000 0f22e0 0f011c25") + struct.pack("<I", IDT + 4096)
    machine.write(START, start + handler)
    enter_long_mode(machine, START)
    return machine


def random_setup(rng, profile=None):
    profile = profile or rng.choice(CPUS)
    profile = profile.changed({"sim.speculation": rng.choice(["on", "on", "random"])})
    return Setup(profile, Job("", ()), threads=rng.choice([1, 2]), seed=rng.getrandbits(32))


def random_code(rng):
    rare, code = [bytes.fromhex(word) for word in RARE.split()], bytearray()
    while len(code) < CODE_BYTES:
        register = rng.choice([0, 1, 2, 3, 5, 6, 7])
        code += bytes([0x48, 0xB8 + register]) + struct.pack("<Q", wild(rng))
        code += rng.choice([b"", rng.choice(rare)]) + rng.randbytes(rng.randrange(1, 12))
    return bytes(code)


def run_random_code(rng, setup, prepare=lambda machine: None):
    """After each fault, it starts again a little further on: counter += 37; jump CODE + counter."""
    counter = struct.pack("<I", STACK + 8192)
    resume = bytes.fromhex("66830425") + counter + b"\x25" + bytes.fromhex("440fb73c25") + counter
    resume += bytes.fromhex("4981c7") + struct.pack("<I", CODE) + bytes.fromhex("41ffe7")
    machine = bare_machine(setup, resume)
    machine.write(CODE, random_code(rng))
    prepare(machine)
    machine.detailed = rng.random() < 0.8
    machine.record_events(rng.random() < 0.2)
    for _ in range(120):
        before = machine.instructions
        stop, _ = machine.run(100, idle_until=machine.cycle + 10**6)
        if stop in (Stop.TRIPLE_FAULT, Stop.DEADLOCK):
            break
        if machine.instructions == before:  # a string instruction may have a wild count
            machine.set_register(RCX, 1)
        machine.take_events()
    return machine.instructions


def code(rng):
    return run_random_code(rng, random_setup(rng))


def page_tables(rng):
    """All but the first gigabyte is mapped by tables that point anywhere, themselves included."""

    def entries(count):
        frames = [TABLES + 4096 * rng.randrange(4) for _ in range(8)]
        frames += [PAGE_TABLES, CODE, MEMORY, 0xFEE0_0000, 2**36 - 4096]
        present = (rng.choice(frames) | rng.getrandbits(12) | 1 for _ in range(count))
        return struct.pack(f"<{count}Q", *(e if rng.randrange(8) else wild(rng) for e in present))

    def prepare(machine):
        machine.write(TABLES, entries(2048))
        machine.write(PAGE_TABLES + 8, entries(511))
        machine.write(PAGE_TABLES + 4096 + 8, entries(511))
        # Load, add to memory, copy a string or call, each at a wild address in RBX.
        uses = [
            bytes.fromhex(word)
            for word in ["488b03", "480103", "4889de4889dfb900100000f3a4", "ffd3", "0f013b"]
        ]
        text = (
            b"\x48\xbb"
            + struct.pack("<q", rng.randrange(-(2**47), 2**47) | rng.choice([0, 0xFFD]))
            + rng.choice(uses)
            for _ in range(4000)
        )
        machine.write(CODE, b"".join(text))

    return run_random_code(rng, random_setup(rng), prepare)


def each_access(rng, accesses):
    """Runs each instruction once, with its registers. A machine that it breaks is replaced."""
    # An m5op to hand over, then a jump to RSI, where the instruction is followed by the same.
    resume, machine, done = bytes.fromhex("0f042300 ffe6"), None, 0
    for instruction, registers in accesses:
        if not machine:
            machine = bare_machine(Setup(rng.choice(CPUS), Job("", ()), threads=2), resume)
            machine.detailed = True
            machine.run(100)
            places = {}
        if instruction not in places:
            places[instruction] = CODE + 64 * len(places)
            machine.write(places[instruction], bytes.fromhex(instruction) + resume)
        for number, value in {RSI: places[instruction], **registers}.items():
            machine.set_register(number, value)
        if machine.run(100, idle_until=machine.cycle + 10**6)[0] != Stop.HYPERCALL:
            machine = None
        done += 1
    return done


def msrs(rng):
    numbers = [
        *range(0x2000),
        *range(0x4000_0000, 0x4000_0100),
        *range(0xC000_0000, 0xC000_0200),
        *range(0xC001_0000, 0xC001_2000),
    ]
    accesses = (
        (instruction, {RCX: number, RAX: value % 2**32, RDX: value >> 32})
        for number in numbers
        for instruction, value in (
            ("0f32", 0),
            ("0f30", wild(rng)),
            ("0f30", 2**64 - 1),
            ("0f30", 0),
        )
    )
    return each_access(rng, accesses)


def ports(rng):
    sizes = (("ec", "ee"), ("66ed", "66ef"), ("ed", "ef"))
    accesses = (
        (instruction, {RDX: port, RAX: wild(rng)})
        for port in range(2**16)
        for instruction in rng.choice(sizes)
    )
    return each_access(rng, accesses)


def devices(rng):
    def access():
        register = rng.choice(
            [0xFEE0_0000 + 16 * rng.randrange(64), 0xFEC0_0000 + rng.choice([0, 16])]
        )
        register = register if rng.randrange(8) else 0xFFFF_0000 + 256 * rng.randrange(256)
        value = rng.choice([wild(rng), rng.getrandbits(8), rng.getrandbits(20)])
        use = rng.choice(["8903", "8903", "8903fb90", "8b03", "488903", "8803", "0f1103"])
        return use, {RBX: register + rng.choice([0, 0, 0, 1, 4093]), RAX: value}

    return each_access(rng, (access() for _ in range(2000)))


def hostile_m5ops(rng):
    setup = random_setup(rng)
    machine = bare_machine(setup, bytes.fromhex("ebfe"))
    names = [b"../out", b"a/../../out", b"results.json", b"a/b", b"x" * 5000, b"\xff", b"", b"."]
    with tempfile.TemporaryDirectory() as scratch:
        simulation = Simulation(setup, machine, Path(scratch, "m5out"), Streams(readfile=b"text"))
        for function in rng.choices([*set(m5ops.HANDLERS) - {0x7708}, 0, 0xFFFF], k=300):
            machine.write(CODE, rng.choice(names) + b"\0")
            for register in m5ops.ARGUMENT_REGISTERS:
                machine.set_register(register, rng.choice([wild(rng), CODE, rng.randrange(64)]))
            m5ops.serve(simulation, function)
            simulation.advance(10)
        simulation.conclude()
        assert [path.name for path in Path(scratch).iterdir()] == ["m5out"]
    return 300


def extreme_profile(rng, profile, spared=("sim.decode", "sim.generate")):
    """Each parameter at one end of its range, or near the small end where memory would run out."""
    keys = [key for key in SCHEMA if not key.startswith(("system.", *spared))]
    for key in rng.sample(keys, 40):
        kind = SCHEMA[key].kind
        if isinstance(kind, Integer):
            choices = [kind.least, kind.least + 1, 2**20 if key.endswith(".size") else kind.most]
        elif isinstance(kind, Choice):
            choices = kind.words
        else:
            choices = [False, True] if isinstance(kind, Flag) else [[], [1], [15]]
        with contextlib.suppress(RequestError):
            profile = profile.changed({key: rng.choice(choices)})
    return profile


def parameter_extremes(rng):
    return run_random_code(rng, random_setup(rng, extreme_profile(rng, rng.choice(CPUS))))


def virtual_machines(rng):
    """Control blocks and nested tables are spoilt before an entry, and while the guest runs."""
    vendor, cpu = rng.choice(list(VENDORS.items()))
    profile = load_profile(cpu).changed({"system.memory": MEMORY, **SMALL})
    setup = replace(random_setup(rng, profile), job=Job("", (), kvm=True))
    machine, places = loaded(host_image(vendor, "wild.c"), setup), []

    def spoil(page):
        words = struct.unpack("<512Q", machine.read(page, 4096))
        used = [n for n, word in enumerate(words) if word]
        at = rng.choice(used if used and rng.randrange(3) else range(rng.choice([32, 512])))
        value = words[at] ^ 1 << rng.randrange(rng.choice([13, 32, 64]))
        machine.write(page + 8 * at, struct.pack("<Q", rng.choice([value, value, wild(rng)])))

    for _ in range(60):
        stop, _ = machine.run(rng.choice([7, 20_000]), idle_until=machine.cycle + 10**6)
        if stop == Stop.HYPERCALL and not places:
            block, leaves, root = map(machine.register, (RDI, RSI, RDX))
            places = [*[block] * 6, leaves, root, root + 4096, root + 8192]
            machine.detailed = rng.random() < 0.6
        if stop not in (Stop.HYPERCALL, Stop.LIMIT):
            break
        for _ in range(rng.randrange(4) if places else 0):
            spoil(rng.choice(places))
    return sum(count for name, count in machine.counters().items() if name.endswith("vm.exits"))


SCENARIOS = {
    each.__name__: each
    for each in (
        code,
        page_tables,
        msrs,
        ports,
        devices,
        hostile_m5ops,
        parameter_extremes,
        virtual_machines,
    )
}

if __name__ == "__main__":
    scenario, seed, rounds = SCENARIOS[sys.argv[1]], int(sys.argv[2]), int(sys.argv[3])
    done = 0
    for number in range(seed, seed + rounds):
        print(f"seed {number}", file=sys.stderr)
        done += scenario(random.Random(number))
    print(done)
