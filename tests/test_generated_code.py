"""Generated code gives the state, the cycles and the counters of the plain reference."""

import random
from pathlib import Path

import pytest
from abuse import extreme_profile
from bare import CODE, DATA, FINISH, GDT, PAGE, TABLES, loaded, run_laps
from random_programs import faulting_program, random_program
from support import shell_job, simulate, skylake
from wrongpath._engine import Stop
from wrongpath.parameters import load_profile
from wrongpath.policies import find_policy

REFERENCE = {"sim.shortcuts": False}
EAGER = {"sim.generate_after": 2}
SCRIPT = "seq 300 | sort -r | gzip | md5sum; crossings; cat /proc/uptime"
CPUS = ["skylake", "haswell", "icelake", "goldencove", "excavator", "zen2", "zen3", "zen4-epyc"]


def start(text, profile, timing):
    machine = loaded(text, profile)
    machine.detailed = timing == "detailed"
    if timing == "warming":
        machine.start_warming()
    return machine


def outcome(machine):
    return {"cycle": machine.cycle, **machine.save(timing=False), **machine.counters()}


def differences(one, other):
    return [name for name in one if one[name] != other[name]]


def compare(text, profile, timing="detailed", settings=EAGER):
    """Returns the machine with generated code."""
    plain, quick = (start(text, profile.changed(each), timing) for each in (REFERENCE, settings))
    for machine in (plain, quick):
        run_laps(machine)
        if timing == "warming":
            # What warming has taught shows in the cycles of a detailed run.
            machine.detailed = True
            machine.start(CODE, TABLES, GDT, 55)
            run_laps(machine)
    assert differences(outcome(plain), outcome(quick)) == []
    assert plain.generated_bytes == 0 < quick.generated_bytes
    return quick


@pytest.mark.parametrize("timing", ["fast", "warming", "detailed"])
@pytest.mark.parametrize("self_modifying", [False, True], ids=["fixed", "self-modifying"])
def test_random_programs_run_alike(timing, self_modifying):
    for seed in range(40 if timing == "fast" else 8):
        compare(random_program(seed, self_modifying=self_modifying), skylake(), timing)


@pytest.mark.parametrize(
    ("cpu", "timing"),
    [("skylake", "fast"), ("skylake", "warming"), ("skylake", "detailed"), ("zen3", "detailed")],
)
def test_random_programs_with_avx_run_alike(cpu, timing):
    for seed in range(30 if timing == "fast" else 8):
        compare(random_program(seed, avx=True), load_profile(cpu), timing)


def test_a_fault_in_fast_timing_finds_every_register_and_flag_up_to_date():
    for seed in range(150):
        plain, quick = (
            start(faulting_program(seed), skylake().changed(each), "fast")
            for each in (REFERENCE, EAGER)
        )
        assert plain.run(10**5)[0] == quick.run(10**5)[0] == Stop.TRIPLE_FAULT
        assert differences(outcome(plain), outcome(quick)) == [], seed
        assert quick.generated_bytes > 0


def test_fast_timing_has_the_same_state_wherever_it_stops():
    plain, quick = (
        start(random_program(600, rounds=40), skylake().changed(each), "fast")
        for each in (REFERENCE, EAGER)
    )
    while (stop := plain.run(307)) == quick.run(307) and stop[0] == Stop.LIMIT:
        assert differences(outcome(plain), outcome(quick)) == []
    assert stop == (Stop.HYPERCALL, FINISH)
    assert quick.instructions == plain.instructions > 10_000


@pytest.mark.parametrize("cpu", CPUS)
def test_random_programs_take_the_same_cycles_on(cpu):
    for seed in range(100, 104):
        machine = compare(random_program(seed), load_profile(cpu))
        counters = machine.counters()
        assert machine.routine_instructions > machine.instructions / 2
        assert counters["system.cpu.wrongPath.walks"] > 100


def test_the_random_programs_reach_the_rare_ways_out():
    totals = dict.fromkeys(["wrongPath.faults", "iew.memOrderViolationEvents"], 0)
    totals |= dict.fromkeys(["wrongPath.ended::fence", "wrongPath.ended::windowFull"], 0)
    for seed in range(8):
        machine = start(random_program(seed), skylake(), "detailed")
        run_laps(machine)
        for name in totals:
            totals[name] += machine.counters()[f"system.cpu.{name}"]
    assert min(totals.values()) > 20, totals


@pytest.mark.parametrize(
    "changes",
    [
        {"core.rob_entries": 6, "core.load_queue_entries": 2, "core.store_queue_entries": 2},
        {"core.scheduler_entries": 8, "core.integer_registers": 8},
        {"core.squash_cycles": 60},
        {"core.fetch_width": 2, "decode.cache_lines": 0},
        {"core.store_bypass": "never"},
        {"core.store_bypass": "perfect"},
        {"btb.entries": 32, "btb.ways": 32, "rsb.entries": 1},
        {"btb.entries": 16, "btb.ways": 2, "btb.tag_bits": 2, "btb.branches_at_once": 1},
        {"dtlb.entries": 4, "itlb.entries": 8, "l1d.size": "1KiB", "l1i.size": "1KiB"},
        {"noise.predictor_cycles": 2000},
        {"sim.speculation": "off"},
    ],
    ids=lambda changes: ",".join(changes),
)
def test_unusual_cores_take_the_same_cycles(changes):
    for seed in (200, 201):
        compare(random_program(seed), skylake().changed(changes))


@pytest.mark.parametrize("cpu", ["zen2", "zen3"])
def test_phantoms_take_the_same_cycles(cpu):
    """Pages that the BTB cannot tell apart make many."""
    for seed in (210, 211, 212):
        profile = load_profile(cpu).changed({"btb.address_bits": 12})
        machine = compare(random_program(seed, pieces=400), profile)
        assert machine.counters()["system.cpu.branchPred.phantoms"] > 20


def test_cores_with_extreme_parameters_take_the_same_cycles():
    for seed in range(12):
        rng = random.Random(seed)
        profile = extreme_profile(rng, load_profile(rng.choice(CPUS)), ("sim.", "identity."))
        compare(random_program(seed, rounds=30), profile)


@pytest.mark.parametrize("timing", ["fast", "detailed"])
def test_generated_code_stays_within_its_bound_and_is_never_writable_while_it_can_run(timing):
    bound = 2**20
    text = random_program(300, rounds=6, pieces=2400)
    unbounded = compare(text, skylake(), timing)
    bounded = compare(text, skylake(), timing, EAGER | {"sim.generated_code": bound})
    assert bounded.generated_bytes <= bound < unbounded.generated_bytes

    mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    anonymous = [rights for _, rights, _, _, _, *name in mappings if not name]
    assert "r-xp" in anonymous
    assert "rwxp" not in anonymous


def test_the_witness_hears_the_same():
    heard = []
    for settings in (REFERENCE, EAGER):
        machine = start(random_program(500), skylake().changed(settings), "detailed")
        machine.watch(DATA + 4 * PAGE, 48)
        run_laps(machine)
        heard.append(machine.witnessed())
    assert heard[0] == heard[1]
    assert len(heard[0]) > 10


def test_stops_and_checkpoints_change_no_cycle():
    text, profile = random_program(400), skylake().changed(EAGER)
    whole = start(text, profile.changed(REFERENCE), "detailed")
    run_laps(whole)

    machine, counted = start(text, profile, "detailed"), dict.fromkeys(whole.counters(), 0)
    while True:
        stop = machine.run(20_011)
        counted = {name: counted[name] + count for name, count in machine.counters().items()}
        if stop == (Stop.HYPERCALL, FINISH):
            break
        assert machine.routine_instructions > 0
        saved, machine = machine.save(timing=True), start(text, profile, "detailed")
        machine.restore(saved, timing=True)
    assert differences(outcome(whole), outcome(machine) | counted) == []


@pytest.mark.parametrize(
    ("cpu", "setup"),
    [
        ("zen3", {"mode": 5, "cores": 2}),
        ("haswell", {"mode": 6, "threads": 2}),
        ("skylake", {"policy": "target-encryption"}),
    ],
    ids=["two cores", "two threads", "a policy"],
)
def test_linux_takes_the_same_cycles_with(tmp_path, cpu, setup):
    if "policy" in setup:
        setup = {"policy": find_policy(setup["policy"])}
    plain, quick = (
        simulate(tmp_path, shell_job(SCRIPT, "crossings"), load_profile(cpu).changed(each), **setup)
        for each in (REFERENCE, EAGER)
    )
    assert quick.output == plain.output
    assert quick.outcome.region.cycles == plain.outcome.region.cycles
    assert quick.outcome.region.counters == plain.outcome.region.counters
    assert quick.simulation.machine.routine_instructions > 100_000
