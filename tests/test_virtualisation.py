"""SVM and VMX on a bare machine, against the manuals and QEMU."""

import pytest
from metal import VENDORS, expected, host_image, loaded, run_checks, run_on_qemu
from support import skylake
from wrongpath._engine import Stop
from wrongpath.auditing.steering import MACHINE_PAIRS, try_steering
from wrongpath.guest.image import Job
from wrongpath.machine.setup import Setup
from wrongpath.parameters import load_profile
from wrongpath.policies import find_policy

HOST = Job("", (), kvm=True)
# Where QEMU 7.2 departs from AMD's manual.
QEMU_DIFFERS = {
    "cpuid_exits": "it lacks the next RIP",
    "breakpoint_exits": "it takes INT3 for a software interrupt",
    "malformed_entry": "it leaves the present bit out of the error code",
    "virtual_interrupt_waits": "it ignores the virtual priority",
}


@pytest.mark.parametrize("detailed", [False, True])
@pytest.mark.parametrize("vendor", VENDORS)
def test_guests_behave_as_the_manuals_say(vendor, detailed):
    profile = load_profile(VENDORS[vendor])
    assert run_checks(host_image(vendor), profile, detailed, hosts=True) == expected(vendor)


def test_qemu_agrees_on_svm(tmp_path):
    theirs, ours = run_on_qemu(host_image("svm"), tmp_path), expected("svm")
    assert theirs.keys() == ours.keys()
    assert {name for name in theirs if theirs[name] != ours[name]} <= set(QEMU_DIFFERS)


@pytest.mark.parametrize(("cpu", "leaf", "bit"), [("skylake", 1, 5), ("zen2", 0x8000_0001, 2)])
def test_only_a_host_is_told_of_the_extension(cpu, leaf, bit):
    def announced(job):
        return Setup(load_profile(cpu), job).cpuid_table()[leaf, 2**32 - 1][2] >> bit & 1

    assert (announced(Job("", ())), announced(HOST)) == (0, 1)


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_machine_can_be_saved_at_any_instruction_near_an_entry(vendor):
    profile = load_profile(VENDORS[vendor]).changed({"system.memory": "16MiB"})
    setup = Setup(profile, HOST)

    def entries(machine):
        return machine.counters()["system.cpu.vm.entries"]

    def ending(machine):
        for _ in range(3):
            assert machine.run(40_000)[0] == Stop.LIMIT
        return machine.cycle, machine.take_console()

    def near_entry(steps):
        machine = loaded(host_image(vendor), setup)
        machine.run(before)
        machine.detailed = True
        machine.run(steps)
        machine.take_console()
        return machine

    scout = loaded(host_image(vendor), setup)
    while entries(scout) < 2:
        scout.run(1000)
    before = scout.instructions - 1010
    scout = near_entry(0)
    while entries(scout) < 2:
        scout.run(1)
    first = scout.instructions - before
    for steps in range(first - 1, first + 4):
        original, copy = near_entry(steps), setup.new_machine()
        copy.detailed = True
        copy.restore(original.save(timing=True), timing=True)
        assert ending(copy) == ending(original)


def steering(way, cpu="skylake", **setup):
    setup = Setup(load_profile(cpu) if isinstance(cpu, str) else cpu, HOST, **setup)
    found = try_steering(setup, 12, [(pair, way) for pair in MACHINE_PAIRS])
    return {each.pair.removeprefix("guest to ") for each in found if each.steered}


EVERYONE = {"host", "monitor", "guest"}
TAGGED = find_policy("address-space-tags")  # under which all kernels are one domain


@pytest.mark.parametrize(
    ("way", "setup", "steered"),
    [
        ("BTB", {}, EVERYONE),
        ("BTB", {"mode": 1}, {"monitor", "guest"}),
        ("BTB", {"mode": 2, "cpu": "zen2"}, {"guest"}),
        ("BTB", {"mode": 2, "cpu": skylake(spec_ctrl__ibrs="enhanced")}, {"guest"}),
        ("BTB", {"linux": "vm-ibpb"}, {"host", "monitor"}),
        ("BTB", {"linux": "vm-ibpb-user"}, {"host"}),
        ("BTB", {"policy": TAGGED}, {"host", "guest"}),
        ("RSB", {"mode": 2}, EVERYONE),
        ("RSB", {"linux": "vm-rsb-fill"}, set()),
        ("RSB", {"mode": 2, "cpu": skylake(spec_ctrl__ibrs="enhanced")}, set()),
        ("RSB", {"mode": 2, "cpu": "icelake"}, EVERYONE),
    ],
)
def test_audit_tells_whom_a_guest_can_steer(way, setup, steered):
    assert steering(way, **setup) == steered
