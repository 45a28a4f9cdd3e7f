"""Linux's KVM in the simulator: guests, their costs, and leaks between them."""

import io

import pytest
from metal import VENDORS
from support import (
    finish,
    leaks_of,
    results_in,
    shell_job,
    simulate,
    subject,
    write,
    wrongpath,
)
from wrongpath.experiments.matrix import Matrix
from wrongpath.explaining.explain import explain
from wrongpath.guest.programs import find_program
from wrongpath.hunting.search import hunt
from wrongpath.machine.checkpoint import load_checkpoint
from wrongpath.machine.setup import Job, Setup
from wrongpath.machine.simulation import Status
from wrongpath.machine.streams import Streams
from wrongpath.parameters import load_profile
from wrongpath.policies import find_policy
from wrongpath.reports.changes import compare

CPUS = list(VENDORS.values())


@pytest.mark.parametrize("cpu", CPUS)
def test_a_guest_with_two_cpus_goes_on_from_a_checkpoint_exactly(tmp_path, cpu):
    script = "grep -c hypervisor /proc/cpuinfo; m5 checkpoint; "
    script += "taskset 2 seq 300 | taskset 1 sort -r | head -1"
    whole = simulate(
        tmp_path / "whole", shell_job(script), load_profile(cpu), virtual=True, cores=2, mode=5
    )
    assert (whole.outcome.status, whole.output) == (Status.OK, "2\n99\n")
    assert whole.count("vm.exits") > 10 and whole.count("ibpbs") > 10
    console = (tmp_path / "whole" / "console.log").read_text()
    assert console.count("Run /init") == 2 and "WARNING" not in console

    checkpoint, output = load_checkpoint(next((tmp_path / "whole").glob("cpt.*"))), io.BytesIO()
    rest = finish(checkpoint.restore(checkpoint.setup(), tmp_path / "rest", Streams(stdout=output)))
    assert rest.output.endswith("99\n")
    assert rest.outcome.region.cycles == whole.outcome.region.cycles


@pytest.mark.parametrize("cpu", CPUS)
def test_shortcuts_change_nothing_in_a_guest(tmp_path, cpu):
    def counts(**changes):
        profile = load_profile(cpu).changed(changes)
        run = simulate(
            tmp_path, shell_job("seq 2000 | sort | wc -l"), profile, virtual=True, mode=1
        )
        assert run.output == "2000\n"
        return run.outcome.region.cycles, run.count("vm.exits"), run.count("mmu.walks")

    assert counts(**{"sim.generate_after": 0}) == counts(**{"sim.generate_after": 2})


def test_input_and_a_stop_reach_the_guest(tmp_path):
    script = "read -t 5 word; echo got $word; printf unflushed; while :; do :; done"
    options = ["--virtual", "--timing", "fast", "--max-insts", "100M"]
    done = wrongpath(
        "run", *options, "--", "busybox", "sh", "-c", script, cwd=tmp_path, stdin=b"it\n"
    )
    assert done.stdout == b"got it\nunflushed"
    assert results_in(tmp_path)["cells"][0]["status"] == "limit"


def test_a_guests_panic_is_reported(tmp_path):
    run = simulate(tmp_path, shell_job(""), virtual=True, cmdline="rdinit=/none init=/none")
    assert run.outcome.status == Status.FAILED and "panicked" in run.outcome.message


def test_the_mode_matrix_runs_in_a_guest_and_can_be_replayed(tmp_path):
    chosen = ["--modes", "1,4", "--workloads", "syscall:300", "--attacks", "user-kernel"]
    done = wrongpath("matrix", "--virtual", *chosen, "--no-firmness", "--jobs", 1, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    results = results_in(tmp_path)
    for cell, written in zip(results["cells"], ("ibrs_set", "ibpb"), strict=True):
        assert cell["virtual"] and cell["loss_percent"] > 100
        assert cell["msr_writes"][written] >= cell["kernel_entries"] >= 1500
    assert [leak["verdict"] for leak in results["leaks"]] == ["blocked"] * 2

    assert wrongpath("pack", "m5out", "it.pack", cwd=tmp_path).returncode == 0
    assert wrongpath("replay", "it.pack", "-d", "again", "--jobs", 1, cwd=tmp_path).returncode == 0


def test_explain_follows_a_secret_in_a_guests_kernel():
    assert explain(subject("user-kernel", virtual=True)).outcome == "leaks"


def test_a_native_run_is_compared_with_one_in_a_guest(tmp_path):
    workload = find_program("workload", "syscall").changed(iterations=20)
    native = Matrix([load_profile("skylake")], [workload], modes=[0]).run(tmp_path, 1)
    (cell,) = native.cells
    slower = cell.model_copy(update={"virtual": True, "cycles": 2 * cell.cycles})
    (row,) = compare(native, native.model_copy(update={"cells": [slower]})).cells.rows
    assert (row[1], row[-1]) == ("mode 0", "+100.00%")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("spectre_v2=ibsr", b"the host's kernel ignores spectre_v2=ibsr; its values are"),
        ("mem=64M", b"the host failed before its guest began"),
    ],
)
def test_a_mistake_in_the_hosts_options_is_named(tmp_path, options, message):
    run = ["run", "--virtual", "--timing", "fast", "--host-cmdline", options]
    said = wrongpath(*run, "--", "busybox", "true", cwd=tmp_path).stderr
    assert (message in said, b"system.memory" in said) == (True, False)


def test_a_program_inside_a_machine_hears_of_idle_time_and_of_its_crash(tmp_path):
    write(tmp_path / "own" / "manifest.toml", 'sources = ["own.c"]\nkvm = true')
    body = "enter_machine(AS_USER); return *(volatile int*)0;"
    write(tmp_path / "own" / "own.c", f'#include "inside.h"\nint main(void) {{ {body} }}')
    program = find_program("workload", str(tmp_path / "own")).executable()
    said = wrongpath("run", "--kvm", "--", program, cwd=tmp_path).stderr
    assert b"the program crashed in its virtual machine, at 0x40" in said
    assert b"most of the measured time was idle" in said


def test_a_trace_starts_at_a_symbol_of_the_hosts_and_marks_it(tmp_path):
    options = ["--trigger", "symbol:vmx_vcpu_run", "--format", "o3", "--length", "1200"]
    program = ["busybox", "usleep", "1000"]
    wrongpath("trace", "--virtual", *options, "--", *program, cwd=tmp_path)
    assert "vmx_vcpu_run+0x0 (host)" in (tmp_path / "m5out" / "trace.o3pipeview").read_text()


def test_a_row_for_machines_needs_one(tmp_path):
    outcome = simulate(tmp_path, shell_job("true"), linux="vm-ibpb").outcome
    assert outcome.status == Status.UNSUPPORTED and "--virtual" in outcome.message


@pytest.mark.parametrize("cpu", CPUS)
def test_each_row_makes_its_own_barriers(tmp_path, cpu):
    trips, rows = 40, ["vm-ibpb", "vm-rsb-fill", "vm-ibpb-user"]
    workload = find_program("workload", "vm-pingpong").changed(iterations=trips)
    plan = Matrix([load_profile(cpu)], [workload], modes=[0], linux=rows, common={"threads": 1})
    cells = plan.run(tmp_path, jobs=1).cells
    # Each side makes two system calls, and each is an exit to user space.
    assert [round(cell.msr_writes.ibpb / trips) for cell in cells] == [0, 2, 0, 6]
    _, between, filling, to_user = (cell.loss_percent for cell in cells)
    assert 0 < filling < between < to_user


@pytest.mark.parametrize(
    ("attack", "cpu", "row", "cmdline", "verdict"),
    [
        ("guest-guest", "skylake", "vm-ibpb", "", "blocked"),
        ("guest-guest", "goldencove", "eibrs", "", "leaks"),
        ("guest-host", "goldencove", "eibrs", "", "blocked"),
        ("guest-host", "zen4", "eibrs", "", "blocked"),
        ("vmscape", "zen4", "eibrs", "", "leaks"),
        ("vmscape", "zen4", "vm-ibpb-user", "", "blocked"),
        ("pbrsb", "goldencove", "eibrs", "novmexit_rsb_fill", "leaks"),
        ("pbrsb", "goldencove", "eibrs", "", "blocked"),
        ("pbrsb", "zen4", "eibrs", "", "blocked"),
    ],
)
def test_demonstrations(kept, attack, cpu, row, cmdline, verdict):
    plan = {"linux": [row], "cmdline": cmdline, "common": {"threads": 1}}
    (leak,) = leaks_of(kept, [attack], load_profile(cpu), modes=(), **plan)
    assert (leak.verdict, leak.control_bytes_recovered) == (verdict, 16)


def test_explain_names_the_machines_and_the_barrier():
    story = explain(subject("guest-guest", linux="vm-ibpb"))
    assert (story.outcome, story.stopped_by) == ("blocked", "IBPB")
    told = " ".join(step.text for step in story.steps)
    assert "virtual machine 1" in told and "virtual machine 2" in told


def test_a_hunt_finds_a_way_from_a_guest_to_its_host(tmp_path):
    setup = Setup(load_profile("skylake"), Job("", ()), linux="vm-ibpb")
    found = hunt(
        setup, tmp_path, cases=40, pairs=["guest-guest", "guest-host"], ways=["indirect"], jobs=1
    )
    assert all(each.armed for each in found.coverage)
    assert [each.folder for each in found.findings] == ["found/guest-host-indirect"]


HEARING = {
    "hearing.py": """
        from wrongpath.policies import Policy

        class Hearing(Policy):
            def vm_entered(self, now):
                self.count(f"entered_{min(now.machine, 1)}")

            def vm_exited(self, now):
                self.count(f"exited_{now.machine}")
    """,
    "hearing.cc": """
        #include "cpu/pred/plugin.hh"
        using namespace wp::pred;

        struct Hearing : PluginPolicy {
            using PluginPolicy::PluginPolicy;
            void vm_entered(const Domain& now) override {
                core.counter("entered_1") += now.machine() != 0;
            }
            void vm_exited(const Domain& now) override {
                core.counter("exited_0") += now.machine() == 0;
            }
        };
        WRONGPATH_POLICY(Hearing);
    """,
}


@pytest.mark.parametrize("name", HEARING)
def test_a_policy_hears_of_each_entry_and_exit(tmp_path, name):
    policy = find_policy(str(write(tmp_path / name, HEARING[name])))
    run = simulate(tmp_path, shell_job("sleep 0.02"), virtual=True, policy=policy)
    entries, exits = run.count("vm.entries"), run.count("vm.exits")
    assert run.outcome.region.policy_counts() == {"entered_1": entries, "exited_0": exits}
    assert entries > 0
