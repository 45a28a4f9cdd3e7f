"""One description of a simulation, and all that is derived from it."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import typer
from support import results_in, shell_job, skylake, write, wrongpath
from wrongpath import api
from wrongpath.cli.commands import application
from wrongpath.errors import RequestError
from wrongpath.files import ROOT
from wrongpath.guest.job import Job
from wrongpath.machine.gem5_files import format_config
from wrongpath.machine.power_on import Guest
from wrongpath.machine.setup import Setup
from wrongpath.machine.shared_boot import boot_key
from wrongpath.parameters.kinds import Choice, Flag
from wrongpath.parameters.schema import SCHEMA
from wrongpath.traits import fields_of

PLAIN = Setup(skylake(), Job("/bin/true", ("true",)))
OTHER = {
    "profile": skylake(core__rob_entries=96),
    "job": Job("/bin/true", ("true", "more")),
    "mode": 1,
    "pti": True,
    "cmdline": "quiet",
    "kernel": Path("vmlinux"),
    "cores": 2,
    "threads": 2,
    "detailed": False,
    "seed": 1,
    "max_instructions": 10**6,
    "secret": b"secret",
    "cpuid": (((0, 0), (1, 2, 3, 4)),),
    "linux": "retpoline",
    "policy": api.find_policy(api.policy_names()[0]),
    "kernel_source": Path("linux.tar"),
    "hashes": (("files", "other"),),
    "virtual": True,
}
SIMULATING = ("run", "shell", "explain", "audit", "trace", "matrix", "sweep")
# Adds one field to the source of Setup, and nothing anywhere else.
NEW_FIELD = """
    colour: Annotated[
        str, Traits((options.Option("colour", str, "red", "NAME", "A new option."),))
    ] = "red"

    @classmethod
    def of("""


@pytest.mark.parametrize("name", [f.name for f in fields_of(Setup) if f.name != "designs"])
def test_every_field_changes_the_fingerprint(name):
    """`designs` only carries what the profile names. test_predictors.py edits one."""
    base = replace(PLAIN, virtual=name == "host_cmdline")
    other = (OTHER | {"host_cmdline": "quiet"})[name]
    assert replace(base, **{name: other}).fingerprint() != base.fingerprint()
    assert replace(PLAIN).fingerprint() == PLAIN.fingerprint()


def test_only_what_init_asks_for_late_may_differ_in_a_shared_boot():
    shared = {k for k, v in OTHER.items() if boot_key(replace(PLAIN, **{k: v})) == boot_key(PLAIN)}
    assert shared == {"profile", "mode", "secret", "detailed", "max_instructions", "hashes"}


def test_the_hash_of_the_files_follows_their_content(tmp_path):
    data = write(tmp_path / "data", "one")
    setup = replace(PLAIN, job=replace(shell_job("true"), copies=(data,)))
    before = Guest.of(setup).pin(setup).inputs()
    write(data, "two")
    after = Guest.of(setup).pin(setup).inputs()
    assert {name for name in before if before[name] != after[name]} == {"files"}


@pytest.mark.parametrize("name", SIMULATING)
def test_a_shared_option_reaches_every_command(name):
    command = typer.main.get_command(application([name])).commands[name]
    flags = {flag for parameter in command.params for flag in parameter.opts}
    shared = "--cpu --set --pti --cmdline --kernel --kernel-source --cores --threads --seed"
    assert flags >= {*shared.split(), "--max-insts", "--linux", "--policy", "--copy", "--env"}
    assert ("--timing" in flags) == (name in ("run", "shell"))
    assert ("--fetch" in flags) == (name == "run")


def test_a_new_field_needs_no_other_edit(tmp_path):
    package = tmp_path / "src" / "python" / "wrongpath"
    shutil.copytree(Path(api.__file__).parent, package, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("configs", "guest", "workloads", "attack-poc"):
        (tmp_path / name).symlink_to(ROOT / name)
    source = package / "machine" / "setup.py"
    source.write_text(source.read_text().replace("\n    @classmethod\n    def of(", NEW_FIELD, 1))

    def command(*words):
        start = (
            "import sys; sys.path.insert(0, 'src/python'); from wrongpath.cli import main; main()"
        )
        done = subprocess.run(
            [sys.executable, "-c", start, *words], cwd=tmp_path, capture_output=True, text=True
        )
        return done.stderr

    command("run", "--colour", "blue", "--checkpoint-at", "100", "--", "busybox", "true")
    (saved,) = (tmp_path / "m5out").glob("cpt.*")
    assert "--colour cannot go with" in command("run", "--restore", saved, "--colour", "green")
    command("run", "--restore", saved)
    assert results_in(tmp_path)["cells"][0]["colour"] == "blue"

    plan = ["matrix", "--modes", "0", "--workloads", "syscall:10", "--attacks", "none"]
    command(*plan, "--colour", "blue")
    assert "are taken from" not in command(*plan, "--colour", "green")
    assert "are taken from" in command(*plan, "--colour", "green")
    assert "green" in (tmp_path / "m5out" / "results.csv").read_text()


def test_a_matrix_gives_its_cells_the_shared_options(tmp_path):
    write(tmp_path / "data.txt", "copied")
    write(tmp_path / "reads" / "manifest.toml", 'sources = ["main.c"]')
    write(
        tmp_path / "reads" / "main.c",
        '#include <stdlib.h>\nint main(void) { return system("cat $FILE; nproc"); }',
    )
    plan = ["matrix", "--modes", "0", "--attacks", "none", "--workloads"]
    shared = ["--copy", "data.txt", "--env", f"FILE={tmp_path}/data.txt", "--threads", "2"]
    assert wrongpath(*plan, "./reads", *shared, cwd=tmp_path).returncode == 0
    (cell,) = results_in(tmp_path)["cells"]
    assert (tmp_path / "m5out" / cell["folder"] / "output.txt").read_text() == "copied2\n"

    assert wrongpath(*plan, "syscall", "--max-insts", "50k", cwd=tmp_path).returncode == 1
    assert results_in(tmp_path)["cells"][0]["status"] == "limit"


def test_another_kernels_baseline_has_its_mitigations_off():
    plan = api.Matrix(
        [api.cpu("haswell")],
        [api.workload("syscall")],
        modes=[0],
        linux=["default"],
        common={"kernel": Path("vmlinuz")},
    )
    plain, default = plan.tasks()
    assert plain == plain.reference
    assert "mitigations=off" in plain.setup.command_line()
    assert "mitigations=off" in default.reference.setup.command_line()
    assert "mitigations=off" not in default.setup.command_line()
    assert (plain.setup.threads, default.setup.threads) == (1, 2)
    with pytest.raises(RequestError, match="cannot take --kernel"):
        list(replace(plan, linux=["no-retpoline-build"]).tasks())


def test_a_misspelled_or_varying_field_cannot_be_in_common():
    plan = api.Matrix([skylake()], [api.workload("syscall")])
    with pytest.raises(RequestError, match="did you mean threads"):
        list(replace(plan, common={"thread": 2}).tasks())
    with pytest.raises(RequestError, match="its own mode"):
        replace(plan, common={"mode": 2})


def test_the_api_restores_and_never_relabels_what_the_guest_has_seen(tmp_path):
    setup = Setup(skylake(), shell_job("seq 300 | wc -l"), mode=1, seed=3)
    whole = api.run(setup, tmp_path, checkpoint_at=[50_000])
    (saved,) = tmp_path.glob("cpt.*")
    again = api.restore(saved, tmp_path / "again")
    assert (again.stdout, again.cell.cycles) == (b"300\n", whole.cell.cycles)
    assert (again.cell.mode, again.cell.seed, again.cell.inputs) == (1, 3, whole.cell.inputs)

    slower = api.restore(saved, tmp_path / "slower", profile=skylake(core__rename_width=1))
    assert slower.cell.cycles > whole.cell.cycles
    assert slower.cell.overrides["core.rename_width"] == 1
    for change in ({"mode": 2}, {"pti": True}, {"seed": 4}, {"environment": ("A=B",)}):
        with pytest.raises(RequestError, match="cannot change"):
            api.restore(saved, tmp_path / "refused", **change)
    assert not (tmp_path / "refused").exists()


def test_each_choice_that_bears_on_speculation_says_which_values_expose():
    bearing = ("isolation.", "rsb.", "spec_ctrl.")
    silent = [
        key
        for key, param in SCHEMA.items()
        if key.startswith(bearing) and isinstance(param.kind, Flag | Choice)
        if not (param.exposing or param.diverting)
    ]
    assert silent == ["spec_ctrl.ibrs"]  # the part itself announces which kind it has
    isolating = [param for key, param in SCHEMA.items() if key.startswith("isolation.")]
    assert all(param.immunities or param.last_immunities for param in isolating)


def test_an_edited_copy_of_the_script_runs_its_own_plan_and_still_takes_arguments(tmp_path):
    text = (ROOT / "configs" / "spectre" / "matrix.py").read_text()
    for old, new in {
        "[0, 1, 2, 4, 5, 6]": "[4]",
        '[api.cpu("skylake")]': '[api.cpu("haswell")]',
        "return plan.run(folder, **how)": "print('mine'); return plan.run(folder, **how)",
    }.items():
        assert old in text
        text = text.replace(old, new)
    write(tmp_path / "mine.py", text)
    words = ["mine.py", "--workloads", "syscall:20", "--attacks", "none", "--seed", "7"]
    words += ["--set", "spec_ctrl.ibpb_cycles=1"]
    done = subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, check=True)
    assert done.stdout.startswith(b"mine\n")
    (cell,) = results_in(tmp_path)["cells"]
    assert (cell["cpu"], cell["mode"], cell["seed"], cell["iterations"]) == ("haswell", 4, 7, 20)
    assert cell["overrides"] == {"spec_ctrl.ibpb_cycles": 1}
    assert json.loads((tmp_path / "m5out" / "provenance.json").read_text())["command"] == words


def test_config_json_has_every_parameter(monkeypatch):
    def leaves(node):
        return {k for k, v in node.items() if not isinstance(v, dict)}.union(
            *(leaves(v) for v in node.values() if isinstance(v, dict))
        )

    values = PLAIN.profile.values() | {"newer.group": 1}
    monkeypatch.setattr(api.Profile, "values", lambda self: values)
    system = json.loads(format_config(PLAIN))["system"]
    assert leaves(system) | leaves(system["cpu"][0]) >= {key.rpartition(".")[2] for key in values}
    assert system["newer"] == {"group": 1}
