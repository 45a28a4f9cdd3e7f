"""Nothing that a guest does harms the host. The engine here is built with ASan and UBSan."""

import subprocess
import sys
from pathlib import Path

import pytest
from abuse import CPUS, RCX, bare_machine
from support import shell_job, simulate
from wrongpath.guest.image import Job
from wrongpath.machine import simulation
from wrongpath.machine.setup import Setup


@pytest.mark.parametrize(
    ("scenario", "rounds", "least_done"),
    [
        ("code", 25, 30_000),
        ("page_tables", 20, 20_000),
        ("msrs", 4, 240_000),
        ("ports", 2, 4 * 2**16),
        ("devices", 3, 6000),
        ("hostile_m5ops", 3, 900),
        ("parameter_extremes", 30, 50_000),
        ("virtual_machines", 60, 300),
    ],
)
def test_the_host_survives(scenario, rounds, least_done):
    command = [sys.executable, Path(__file__).with_name("abuse.py"), scenario, "0", str(rounds)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-6000:]
    assert int(done.stdout) >= least_done


def test_a_guest_cannot_fill_the_disk_with_statistics(tmp_path, monkeypatch):
    monkeypatch.setitem(simulation.MOST_WRITTEN, "dump", 5)
    run = simulate(tmp_path, shell_job("m5 dumpstats 0 1; echo done"), detailed=False)
    assert run.output == "done\n"
    assert (tmp_path / "stats.txt").read_text().count("Begin Simulation") == 6


def test_an_endless_string_instruction_keeps_returning_to_the_host():
    """REP LODSB backwards over 4 GiB, a byte at a time. Otherwise Ctrl-C would wait for minutes."""
    setup = Setup(CPUS[0], Job("", ()))
    machine = bare_machine(setup, bytes.fromhex("be fffffeff b9 ffffffff fd f3ac"))
    machine.run(10**9)
    assert 0 < 0xFFFF_FFFF - machine.register(RCX) < 2**23
