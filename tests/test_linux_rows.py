"""--linux, and the warnings about options that the kernel ignores."""

import pytest
from support import booted, program_job, results_in, shell_job, simulate, skylake, wrongpath
from wrongpath.experiments import trials
from wrongpath.experiments.matrix import Matrix
from wrongpath.guest.kernel import patched_kernel, ready_kernel
from wrongpath.guest.kernel_build import configuration
from wrongpath.guest.programs import find_program
from wrongpath.machine.events import Flag, Kind, batches, has, joined
from wrongpath.machine.linux_rows import ROWS
from wrongpath.machine.setup import Setup
from wrongpath.machine.simulation import Status
from wrongpath.machine.symbols import Symbols
from wrongpath.parameters import load_profile

TRIPS = 100


def rows(folder, cpu, names, workload="pingpong"):
    program = find_program("workload", workload).changed(iterations=TRIPS)
    matrix = Matrix([load_profile(cpu)], [program], modes=[], linux=names)
    return {cell.linux: cell for cell in matrix.run(folder, jobs=1).cells}


def mitigated(cell):
    always = {"l1tf"}  # inverting page-table entries is free, and cannot be turned off
    lines = cell.vulnerabilities.items()
    return {flaw for flaw, line in lines if line.startswith("Mitigation")} - always


def test_each_row_turns_on_its_own_mitigation_and_no_other(tmp_path):
    cell = rows(
        tmp_path,
        "skylake",
        [name for name, row in ROWS.items() if not (row.without or row.for_machines)],
    )
    lacking = {name for name in cell if cell[name].status == Status.UNSUPPORTED}
    of_amd = {"return-thunk", "safe-ret", "ibpb-entry"}
    of_later_parts = {"eibrs", "eibrs-bhi", "eibrs-retpoline", "aligned-thunks", "ipred-dis"}
    assert lacking == of_amd | of_later_parts
    assert mitigated(cell["call-depth"]) == {"spectre_v2", "retbleed"}
    assert cell["call-depth"].cycles > cell["retpoline"].cycles
    assert all(each.mode is None for each in cell.values())

    assert mitigated(cell["retpoline"]) == {"spectre_v2"}
    assert "RSB filling" not in cell["retpoline"].vulnerabilities["spectre_v2"]
    assert cell["retpoline"].mpki["return"] > 1 > cell["retpoline"].mpki["indirect_call"]
    assert cell["ibrs"].msr_writes.ibrs_set == cell["ibrs"].kernel_entries
    assert cell["ibpb-conditional"].msr_writes.ibpb == 0
    assert cell["ibpb-always"].msr_writes.ibpb == 2 * TRIPS
    assert (cell["stibp"].threads, cell["stibp"].msr_writes.ibpb) == (2, 0)
    assert mitigated(cell["ssbd"]) == {"spec_store_bypass"}
    assert mitigated(cell["rsb-fill"]) == set()
    assert cell["rsb-fill"].loss_split.kernel["return_predictions"] > 100 * TRIPS
    assert mitigated(cell["pti"]) == mitigated(cell["pti-nopcid"]) == {"meltdown"}
    refills = [
        sum(side["tlb_refills"] for side in (split.user, split.kernel))
        for split in (cell["pti"].loss_split, cell["pti-nopcid"].loss_split)
    ]
    assert refills[1] > 10 * max(refills[0], TRIPS)


def test_the_rows_for_newer_flaws_cost_what_their_mechanisms_do(tmp_path):
    amd = rows(tmp_path / "amd", "zen4", ["safe-ret", "ibpb-entry"])
    assert mitigated(amd["safe-ret"]) == mitigated(amd["ibpb-entry"]) == {"spec_rstack_overflow"}
    assert amd["safe-ret"].mpki["return"] > 10
    assert amd["ibpb-entry"].msr_writes.ibpb == amd["ibpb-entry"].kernel_entries

    older = rows(tmp_path / "older", "icelake", ["eibrs", "aligned-thunks", "ipred-dis"])
    assert older["aligned-thunks"].instructions > 1.005 * older["eibrs"].instructions
    assert older["ipred-dis"].status == Status.UNSUPPORTED
    newer = rows(tmp_path / "newer", "goldencove", ["eibrs", "ipred-dis"])
    assert newer["ipred-dis"].mpki["indirect_call"] > 1 > newer["eibrs"].mpki["indirect_call"]


@pytest.mark.parametrize(("phantoms", "steered"), [(True, False), (False, True)])
def test_the_untraining_takes_a_users_entry_from_the_return_thunk(tmp_path, phantoms, steered):
    """It runs the return's byte as a part of another instruction, and the decoders notice."""
    profile = load_profile("zen2").changed({"btb.phantoms": phantoms})
    ((_, thunk, _),) = Symbols(patched_kernel(), {}).find("retbleed_return_thunk")
    run = booted(tmp_path, program_job("train_alias", hex(thunk)), profile, linux="return-thunk")
    events = joined(*batches(run))
    returns = events[(events["kind"] == Kind.PREDICTION) & (events["pc"] == thunk)]
    real = returns[~has(returns, Flag.PHANTOM)]
    assert len(real) > 100
    assert (real["other"] == thunk ^ 0xFFFF_8008_0000_0000).any() == steered


def picked(folder, cpu, **setup):
    """What Linux reports, and the SPEC_CTRL that it leaves set for a program."""
    job = shell_job("dd if=/dev/cpu/0/msr bs=8 count=1 skip=9 2>&- | od -An -td8")
    run = simulate(folder, job, load_profile(cpu), detailed=False, **setup)
    return {k: v for k, v in run.outcome.facts.items() if k.startswith("vuln")}, int(run.output)


@pytest.mark.parametrize("cpu", ["zen2", "zen3", "kabylake-u"])
def test_linux_picks_for_a_small_cell_what_it_picks_for_the_part(tmp_path, cpu):
    small = picked(tmp_path, cpu, linux="default")
    assert small == picked(tmp_path, cpu, linux="default", cores=2, threads=2)
    assert small != picked(tmp_path, cpu, linux="default", threads=1)


def test_zen2_keeps_safe_ret_in_every_command_unless_smt_is_turned_off(tmp_path):
    (cell,) = rows(tmp_path / "matrix", "zen2", ["default"], "syscall").values()
    assert "Safe RET" in cell.vulnerabilities["spec_rstack_overflow"]
    for options, threads in [
        (["--linux", "default"], 2),
        (["--cmdline", "mitigations=auto"], 2),
        (["--linux", "default", "--threads", "1"], 1),
    ]:
        wrongpath("run", "--cpu", "zen2", *options, "busybox", "true", cwd=tmp_path)
        (run,) = results_in(tmp_path)["cells"]
        assert run["threads"] == threads
        assert ("Safe RET" in run["vulnerabilities"]["spec_rstack_overflow"]) == (threads == 2)


def test_only_a_row_that_leaves_linux_such_a_choice_gets_a_sibling():
    def with_siblings(cpu):
        setups = {row: Setup(load_profile(cpu), shell_job(""), linux=row) for row in (None, *ROWS)}
        return {row for row, setup in setups.items() if setup.threads == 2}

    assert with_siblings("skylake") == {"stibp"}
    chosen_by_linux = {"default", "ibpb-conditional", "ibpb-always", "nopti-noibrs-noibpb"}
    chosen_by_linux |= {"vm-ibpb", "vm-ibpb-user"}
    assert with_siblings("zen2") == {"stibp", "safe-ret", "ibpb-entry", *chosen_by_linux}


@pytest.mark.parametrize(("cores", "locks"), [(4, True), (1, False)])
def test_one_cpu_of_many_still_runs_the_kernels_locked_instructions(tmp_path, cores, locks):
    job = trials.job_for(find_program("workload", "pingpong").changed(iterations=TRIPS))
    quick, slow = (
        simulate(tmp_path, job, skylake(topology__cores=cores, units__atomic__latency=latency))
        for latency in (16, 1016)
    )
    extra = (slow.outcome.region.cycles - quick.outcome.region.cycles) / (1000 * TRIPS)
    assert (extra > 10) == locks, extra


def test_enhanced_ibrs_is_written_once(tmp_path):
    cell = rows(tmp_path, "icelake", ["eibrs", "eibrs-bhi"])
    assert cell["eibrs"].msr_writes.ibrs_set == 0
    assert abs(cell["eibrs"].loss_percent) < 1 < 4 < cell["eibrs-bhi"].loss_percent


def test_noibrs_and_noibpb_leave_retpolines_on(tmp_path):
    misled, off = rows(
        tmp_path, "haswell-ep", ["nopti-noibrs-noibpb", "nopti-nospectre_v2"]
    ).values()
    assert "Retpolines" in misled.vulnerabilities["spectre_v2"]
    assert off.cycles < misled.cycles / 1.05
    assert [len(cell.warnings) for cell in (misled, off)] == [2, 0]


@pytest.mark.parametrize(("series", "prefix"), [("6.12", "CONFIG_MITIGATION_"), ("6.1", "CONFIG_")])
def test_the_build_without_retpolines_differs_in_just_that_option(series, prefix):
    without = ROWS["no-retpoline-build"].without
    usual, other = (set(configuration(each, series).splitlines()) for each in ((), without))
    assert usual ^ other == {f"{prefix}RETPOLINE=y", f"# {prefix}RETPOLINE is not set"}


@pytest.mark.skipif(not ready_kernel(("RETPOLINE",)), reason="that kernel is built on first use")
def test_a_kernel_that_is_built_for_retpolines_pays_even_with_them_off(tmp_path):
    built, off = rows(tmp_path, "haswell-ep", ["no-retpoline-build", "nopti-nospectre_v2"]).values()
    assert 1.01 * built.instructions < off.instructions
    assert (built.cycles < off.cycles, built.warnings) == (True, [])


@pytest.mark.parametrize(
    ("cmdline", "expected"),
    [
        ("nopti noibrs", ["ignores noibrs; spectre_v2=off", "Still on", "spectre_v2 (Retpolines"]),
        ("noibpb", ["ignores noibpb; spectre_v2_user=off"]),
        ("spectre_v2=off retbleed=ibpb", ["ignores retbleed=ibpb", "--mode 4"]),
        ("spectre_v2=eibrs", ["ignores spectre_v2=eibrs", "spectre_v2=retpoline works"]),
        ("spectre_v2=of", ["ignores spectre_v2=of; its values are auto | "]),
        ("mitigations=off spectre_v2=ibrs", ["only without mitigations=off", "on: l1tf"]),
        ("nospectrev2", ["spelled nospectre_v2"]),
        ("nopti nospectre_v2 spec_store_bypass_disable=on quiet", []),
    ],
)
def test_an_ignored_option_is_reported_with_one_that_works(tmp_path, cmdline, expected):
    profile = load_profile("haswell")
    run = simulate(tmp_path, shell_job("true"), profile, cmdline=cmdline, detailed=False)
    assert len(run.outcome.warnings) == bool(expected)
    assert [text for text in expected if text not in run.outcome.warnings[0]] == []


def test_the_command_prints_rows_warnings_and_the_split(tmp_path):
    plan = ["--modes", "1", "--linux", "Retpoline,pti", "--pti", "off,on", "--attacks", "none"]
    extra = ["--workloads", "pingpong:50", "--cmdline", "noibpb", "--explain"]
    text = wrongpath("matrix", *plan, *extra, cwd=tmp_path).stdout.decode()
    for expected in ("linux retpoline", "round trip", "ignores noibpb", "retraining", "a second"):
        assert expected in text
    assert [(c["mode"], c["linux"], c["pti"]) for c in results_in(tmp_path)["cells"]] == [
        (1, None, False),
        (None, "retpoline", False),
        (None, "pti", True),
        (1, None, True),
        (None, "retpoline", True),
    ]
