"""The instruction set, against the host CPU, the manuals and QEMU."""

import re
import subprocess
from fnmatch import fnmatchcase

import pytest
from metal import VENDORS, expected, host_image, image_of, run_checks, run_on_qemu
from support import NATIVE, skylake
from wrongpath.parameters import load_profile
from wrongpath.parameters.units import TABLES, UNITS, read_table

GP = "vector d error 0"
ALWAYS_FAULT = {"ud0", "ud1", "ud2", "vmmcall"}
# Where QEMU 7.2 departs from Intel's manual.
QEMU_DIFFERS = {
    "modify_reports_a_write": "it faults on the read half first",
    "reserved_bit": "it leaves the present bit out of the error code",
    "divide_by_zero": "it does not set RF in the saved flags",
    "gate_too_privileged": "it multiplies the vector by 16, not 8",
    "gate_absent": "it multiplies the vector by 16, not 8",
    "non_canonical_base": "it takes any base",
    "icebp": "it lacks the instruction",
}


EXPECTED = expected("expected")


@pytest.fixture(scope="module")
def image():
    return image_of("checks.c")


@pytest.mark.parametrize("detailed", [False, True])
def test_system_behaviour_is_as_the_manuals_say(image, detailed):
    assert run_checks(image, skylake(), detailed) == EXPECTED


def test_qemu_agrees_wherever_it_implements_the_feature(image, tmp_path):
    theirs = run_on_qemu(image, tmp_path)
    assert "sti_shadows_one_instruction" in theirs  # the last that QEMU is given
    assert {name for name in theirs if theirs[name] != EXPECTED[name]} <= set(QEMU_DIFFERS)


def test_the_speculation_msrs_exist_only_when_cpuid_announces_them(image):
    def spec(**overrides):
        printed = run_checks(image, skylake(**overrides))
        names = ("cpuid", "ctrl_reads_back", "ctrl_ssbd", "barrier", "capabilities")
        return [printed[f"spec_{name}"] for name in names]

    assert spec(spec_ctrl__ibrs="absent", identity__features=["fsgsbase"]) == ["0", GP, GP, GP, GP]
    # STIBP is accepted wherever the MSR exists.
    assert spec(identity__features=["fsgsbase"]) == ["4000000", "3", GP, "0", GP]
    assert spec(spec_ctrl__ibrs="enhanced")[-1] == "6"


def test_random_instructions_do_what_the_host_cpu_does_and_no_row_goes_untested(image):
    done = subprocess.run([NATIVE / "isa_compare", "800000", "1"], capture_output=True, text=True)
    assert re.findall(r"^difference.*", done.stdout, re.MULTILINE) == []
    assert done.returncode == 0
    assert int(re.search(r"total: (\d+) cases", done.stdout)[1]) >= 800_000

    tallies = re.findall(r"^mnemonic (\S+): (\d+) compared, (\d+) completed", done.stdout, re.M)
    assert len(tallies) > 500
    on_bare_metal = set()
    run_checks(image, skylake(), executed=on_bare_metal)
    for vendor, cpu in VENDORS.items():
        run_checks(host_image(vendor), load_profile(cpu), executed=on_bare_metal, hosts=True)
    never_completed = {name for name, _, completed in tallies if completed == "0"} - on_bare_metal
    assert never_completed == ALWAYS_FAULT
    # VMMCALL would call the host's own hypervisor. test_virtualisation.py checks its exit.
    never_compared = {name for name, compared, _ in tallies if compared == "0"}
    assert never_compared - on_bare_metal == {"vmmcall"}


def test_each_instruction_has_a_class_of_timing():
    """One without runs at the default that units.toml states, so it is named and does not fail.

    With `-rP` this also shows the instructions that each table of micro-ops has no row for.
    """
    listing = subprocess.check_output([NATIVE / "isa_compare", "0", "1"], text=True)
    names = set(re.findall(r"^(?:mnemonic|the host lacks) ([^:\s]+)", listing, re.MULTILINE))
    assert len(names) > 500
    for table in sorted({path.stem for path in TABLES.glob("*.toml")} - {"units"}):
        forms = " ".join(row["forms"] for row in read_table(table)[1])
        print(f"not measured on {table}:", *sorted(names - set(re.split("[; ]", forms))))

    members = [member for unit in UNITS.values() for member in unit]
    by_default = [
        name
        for name in sorted(names)
        if not any(fnmatchcase(n, m) for n in (name, name.removeprefix("v")) for m in members)
    ]
    if by_default:
        pytest.xfail(f"configs/uops/units.toml has no class for {', '.join(by_default)}")
