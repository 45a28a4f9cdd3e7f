"""Debian's own cloud kernel, unmodified."""

import pytest
from support import results_in, wrongpath
from wrongpath.guest.cache import cache_root

KERNEL = cache_root() / "debian-cloud-vmlinuz"  # scripts/setup --test downloads it
SCRIPT = "nproc; for n in 1 2 3; do /bin/true; done; grep -m1 -o 'ibrs ibpb stibp' /proc/cpuinfo"


def boot(folder, *options):
    done = wrongpath("run", "--kernel", KERNEL, *options, "sh", "-c", SCRIPT, cwd=folder)
    assert done.returncode == 0, done.stderr
    console = (folder / "m5out" / "console.log").read_text()
    assert "Call Trace" not in console
    assert "unchecked MSR" not in console
    return done.stdout.decode(), results_in(folder)["cells"][0]


def test_it_finds_its_cpus_and_the_speculation_controls_by_itself(tmp_path):
    output, cell = boot(tmp_path, "--cores", "2", "--threads", "2")
    assert output == "4\nibrs ibpb stibp\n"
    assert "cloud" in cell["kernel"]
    assert "IBRS; IBPB: conditional; STIBP: conditional" in cell["vulnerabilities"]["spectre_v2"]
    assert cell["msr_writes"]["ibrs_set"] >= cell["kernel_entries"] > 100
    assert cell["msr_writes"]["ibpb"] <= 4  # only when a CPU first runs a process
    assert not cell["pti"]


@pytest.mark.parametrize(
    ("cmdline", "says", "ibpb", "pti"),
    [
        ("spectre_v2=off pti=on", "Vulnerable", False, True),
        ("spectre_v2=retpoline spectre_v2_user=on", "Retpolines; IBPB: always-on", True, False),
    ],
)
def test_its_options_do_what_they_say(tmp_path, cmdline, says, ibpb, pti):
    _, cell = boot(tmp_path, "--cmdline", cmdline)
    assert says in cell["vulnerabilities"]["spectre_v2"]
    assert cell["msr_writes"]["ibrs_set"] == 0
    assert (cell["msr_writes"]["ibpb"] > 0, cell["pti"]) == (ibpb, pti)


def test_a_mode_that_needs_our_patch_is_a_clear_error(tmp_path):
    done = wrongpath("run", "--kernel", KERNEL, "--mode", "1", "echo", "ran", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"mode 1 needs wrongpath's kernel patch" in done.stderr
