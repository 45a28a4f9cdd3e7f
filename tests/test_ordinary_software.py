"""The guest has what the host's programs expect, and finds their files."""

import re
import shutil
import subprocess

import pytest
from support import program_job, shell_job, simulate, skylake, write, wrongpath
from wrongpath.errors import RequestError
from wrongpath.guest import filesystem
from wrongpath.guest.image import Job, build_image

PERL = "use strict; use List::Util 'sum'; use Data::Dumper; print Dumper([sum(1 .. 10)])"
GCM = f"""/usr/bin/openssl mac -cipher AES-128-GCM -in /usr/bin/openssl
-macopt hexkey:{"1f" * 16} -macopt hexiv:{"2e" * 12} GMAC"""
V2 = "/sys/devices/system/cpu/vulnerabilities/spectre_v2"


def test_the_interfaces_are_there(tmp_path):
    assert simulate(tmp_path, program_job("interfaces"), detailed=False).output == "all there\n"


def test_a_server_and_its_client_meet_by_name(tmp_path):
    script = "zcat /proc/config.gz >config; httpd -p 8000; wget -qO- localhost:8000/config"
    assert "\nCONFIG_INET=y\n" in simulate(tmp_path, shell_job(script), detailed=False).output


def test_sysfs_tells_the_mode(tmp_path):
    script = (
        f"for n in 5 2 0; do sysctl -qw machdep.spectre_mitigation=$n; cut -d';' -f1 {V2}; done"
    )
    assert simulate(tmp_path, shell_job(script), detailed=False).output.splitlines() == [
        "Mitigation: mode 5 (kernel IBRS, IBPB on entry)",
        "Mitigation: mode 2 (IBRS always, no IBPB on entry)",
        "Vulnerable",
    ]
    beside = simulate(tmp_path, shell_job(f"cat {V2}"), detailed=False, mode=4, linux="retpoline")
    assert beside.output.startswith("Mitigation: Retpolines + mode 4 (no IBRS, IBPB on entry);")


@pytest.mark.parametrize(
    "command", [["/usr/bin/perl", "-e", PERL], GCM.split()], ids=["perl", "openssl"]
)
def test_a_packaged_program_needs_no_copy(tmp_path, command):
    native = subprocess.run(command, capture_output=True, check=True).stdout
    assert wrongpath("run", "--timing", "fast", "--", *command, cwd=tmp_path).stdout == native


def test_a_failure_names_the_path_that_only_the_host_has(tmp_path):
    write(tmp_path / "my data" / "a.txt", "text")
    script = "cat /proc/none nowhere 'my data/a.txt'"
    done = wrongpath("run", "--timing", "fast", "--", "busybox", "sh", "-c", script, cwd=tmp_path)
    assert re.findall(rb"try (--copy .*)", done.stderr) == [
        f"--copy '{tmp_path}/my data/a.txt'".encode()
    ]
    fine = wrongpath("run", "--", "busybox", "sh", "-c", f"{script}; true", cwd=tmp_path)
    assert b"--copy" not in fine.stderr


def test_memory_goes_on_beyond_the_devices(tmp_path):
    script = "seq 20000 >file; md5sum <file; grep MemTotal /proc/meminfo; grep RAM /proc/iomem"
    run = simulate(tmp_path, shell_job(script), skylake(system__memory="5GiB"), detailed=False)
    expected = subprocess.run("seq 20000 | md5sum", shell=True, capture_output=True, text=True)
    assert run.output.startswith(expected.stdout)
    assert int(re.search(r"MemTotal: *(\d+)", run.output)[1]) > 4.8 * 2**20
    assert "100000000-17fffffff : System RAM" in run.output
    assert not run.simulation.machine.holds(3 * 2**30, 1)


def test_files_beyond_the_initramfs_come_late_and_count_in_the_hash(tmp_path, monkeypatch):
    monkeypatch.setattr(filesystem, "MOST_IN_INITRAMFS", 2**20)
    large = write(tmp_path / "in" / "large", "0123456789" * 300_001)
    job = shell_job(f"md5sum {large}; stat -c %Y {large}").extended({"copies": [large.parent]})
    assert [file.source for file in build_image(job).late_files] == [large]
    first = simulate(tmp_path, job, detailed=False)
    digest = subprocess.run(["md5sum", large], capture_output=True, text=True).stdout
    assert first.output == f"{digest}{int(large.stat().st_mtime)}\n"

    shutil.copystat(large, write(tmp_path / "times", ""))
    large.write_text("1" * 3_000_010)
    shutil.copystat(tmp_path / "times", large)
    second = simulate(tmp_path, job, detailed=False)
    assert first.simulation.setup.inputs()["files"] != second.simulation.setup.inputs()["files"]


def test_too_much_to_copy_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(8 * 2**30 + 1)
    with pytest.raises(RequestError, match="exceed 8192 MiB"):
        build_image(Job("", (), copies=(tmp_path / "huge",)))


@pytest.mark.parametrize("how", [{"pti": True}, {"cmdline": "mitigations=off pti=on"}])
def test_pti_is_the_only_mitigation_that_it_turns_on(tmp_path, how):
    plain, isolated = (
        simulate(tmp_path, shell_job("true"), detailed=False, **each).outcome.facts
        for each in ({}, how)
    )
    changed = {key for key in plain if plain[key] != isolated[key]}
    assert changed == {"flags", "vulnerabilities/meltdown"}
    assert isolated["vulnerabilities/meltdown"] == "Mitigation: PTI"


def test_a_file_with_two_names_is_named_once(tmp_path):
    write(tmp_path / "real" / "a", "text")
    (tmp_path / "link").symlink_to("real")
    words = ["--timing", "fast", "--", "busybox", "cat", "link/a", "real/a"]
    assert wrongpath("run", *words, cwd=tmp_path).stderr.count(b"--copy") == 1


def test_a_death_by_sigill_is_explained(tmp_path):
    words = ["--timing", "fast", "--", "busybox", "sh", "-c", "kill -ILL $$"]
    assert b"identity.extensions" in wrongpath("run", *words, cwd=tmp_path).stderr
