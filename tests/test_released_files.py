"""Files that earlier versions wrote still open whole."""

import csv
import json
import shutil
import tarfile
import tomllib
from dataclasses import replace

import pytest
from support import RELEASED, write, wrongpath
from wrongpath import api
from wrongpath.errors import RequestError
from wrongpath.experiments.results import Results
from wrongpath.guest.bundle import read_bundle
from wrongpath.guest.kernel import RELEASED_RECIPES
from wrongpath.guest.programs import Manifest
from wrongpath.machine.checkpoint import load_checkpoint
from wrongpath.machine.streams import Streams
from wrongpath.parameters import load_profile
from wrongpath.reports.terminal import matrix_table

COLD = "another version saved it, so the checkpoint's caches and predictors start cold"
# Each checkpoint is of a loop on a bare machine, after 20,000 instructions. These are registers,
# by number, that its own version had after 40,000.
LATER = {
    "0.1.0": {0: 2553100588, 2: 1639},
    "0.2.0": {0: 3240993080, 2: 56215524, 3: 3102408039, 6: 10694676061561552897},
}
ZEN3_FEATURES = load_checkpoint(RELEASED / "0.2.0.cpt").header.parameters["identity.features"]
# What the profiles of 0.2.0 had, and have since had corrected.
CORRECTED = {
    "zen3": {"identity.features": ZEN3_FEATURES},
    "zen5": {"identity.features": ZEN3_FEATURES},
    "icelake": {"identity.arch_capabilities": 0x2B},
    "goldencove": {"identity.arch_capabilities": 0x80D6B},
}


@pytest.fixture
def stored(tmp_path):
    """What 0.2.0 wrote: a matrix's folder, two labs, its manifests, and a bundle of stand-ins."""
    with tarfile.open(RELEASED / "0.2.0-stored.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def restored(checkpoint, folder, profile=None):
    setup, warnings = checkpoint.setup(), []
    setup = replace(setup, profile=profile or setup.profile)
    simulation = checkpoint.restore(setup, folder, Streams(warn=warnings.append))
    assert warnings == [COLD]
    return simulation


@pytest.mark.parametrize("version", LATER)
def test_a_checkpoint_restores_its_architectural_state_exactly_and_starts_cold(tmp_path, version):
    checkpoint = load_checkpoint(RELEASED / f"{version}.cpt")
    simulation = restored(checkpoint, tmp_path)
    machine = simulation.machine
    saved = {name: data for name, data in checkpoint.fields.items() if "timing" not in name}
    state = machine.save(timing=False)
    assert [name for name in saved if state[name] != saved[name]] == []
    assert machine.cycle == checkpoint.header.reading.cycles

    simulation.run_to(40_000)
    assert {number: machine.register(number) for number in LATER[version]} == LATER[version]
    assert machine.counters()["system.cpu.icache.overallMisses::total"] > 0
    assert simulation.meter.since_reset().instructions == 40_000


@pytest.mark.parametrize("cpu", CORRECTED)
def test_a_guest_keeps_the_identity_that_it_saw_before_its_profile_was_corrected(tmp_path, cpu):
    today, checkpoint = load_profile(cpu), load_checkpoint(RELEASED / "0.2.0.cpt")
    then = {key: today[key] for key in checkpoint.header.parameters} | CORRECTED[cpu]
    header = checkpoint.header.model_copy(update={"profile": cpu, "parameters": then})
    checkpoint = replace(checkpoint, header=header)

    simulation = restored(checkpoint, tmp_path, today)
    ((key, seen),) = CORRECTED[cpu].items()
    assert simulation.setup.profile[key] == seen != today[key]
    assert simulation.setup.profile["core.uop_table"] == today["core.uop_table"]
    simulation.run_to(40_000)
    assert simulation.machine.register(3) == LATER["0.2.0"][3]

    for other in (today.changed({"identity.arch_capabilities": 1}), load_profile("haswell")):
        with pytest.raises(RequestError, match="cannot change CPUID"):
            restored(checkpoint, tmp_path, other)


def test_the_command_restores_a_checkpoint_and_writes_every_statistic_of_its_version(tmp_path):
    restore = ["--restore", RELEASED / "0.2.0.cpt", "--cpu", "zen3", "--max-insts", "40000"]
    said = wrongpath("run", *restore, cwd=tmp_path).stderr.decode()
    assert COLD in said
    assert "after the limit of 40,000 instructions" in said
    lines = (tmp_path / "m5out" / "stats.txt").read_text().splitlines()
    names = set((RELEASED / "0.2.0-statistics.txt").read_text().split())
    assert names - {line.split()[0] for line in lines if line} == set()


def test_results_are_read_and_shown():
    results = Results.model_validate_json((RELEASED / "0.1.0.json").read_text())
    assert [leak.verdict for leak in results.leaks] == ["leaks", "leaks"]
    assert len(matrix_table(results).rows) == 2


def test_a_whole_profile_gets_neutral_values_for_newer_parameters():
    profile = load_profile(str(RELEASED / "0.1.0.toml"))
    assert (profile["spec_ctrl.write_cycles"], profile["core.store_bypass"]) == (700, "perfect")


def test_figures_that_an_older_file_lacks_are_derived_or_blank(tmp_path):
    shutil.copyfile(RELEASED / "0.1.0.json", tmp_path / "results.json")
    api.write_report(tmp_path)
    cell, *_, leak = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert (leak["bytes_recovered"], leak["error_rate"]) == ("16", "0.0")
    assert float(leak["bytes_per_second"]) == round(16 / float(leak["seconds"]), 1)
    assert cell["microseconds_per_iteration"] == "0.330872"
    assert cell["kernel_entries_per_second"] == "15111589.6"
    assert cell["policy_storage_bits"] == ""


def test_every_field_of_stored_results_is_kept(stored):
    then = json.loads((stored / "results" / "results.json").read_text())
    now = api.read_results(stored / "results").model_dump(mode="json")
    for kind in ("cells", "leaks"):
        for old, new in zip(then[kind], now[kind], strict=True):
            assert old == {key: new[key] for key in old}
    (stored / "results" / "report.html").write_text("")
    assert wrongpath("report", "results", cwd=stored).returncode == 0
    assert "--workloads syscall:100" in (stored / "results" / "report.html").read_text()
    assert not (stored / "results" / "earlier").exists()


def test_a_stored_folder_moves_aside_whole_and_the_users_figure_stays(stored):
    folder = stored / "results"
    before = {p.relative_to(folder) for p in folder.rglob("[!.]*") if p.is_file()}
    write(folder / "figures" / "mine.svg", "mine")
    wrongpath("run", "--timing", "fast", "-d", folder, "--", "busybox", "true", cwd=stored)
    aside = folder / "earlier" / "1"
    assert {p.relative_to(aside) for p in aside.rglob("*") if p.is_file()} == before
    assert [path.name for path in (folder / "figures").iterdir()] == ["mine.svg"]


def test_stored_manifests_bundles_and_labs_open(stored):
    manifests = sorted((stored / "manifests").iterdir())
    assert len(manifests) == 18
    for path in manifests:
        given = tomllib.loads(path.read_text())
        given.pop("format", None)
        read = Manifest.model_validate(given).model_dump(mode="json")
        assert given == {key: read[key] for key in given}

    index, parts = read_bundle(stored / "guest.zip")
    assert (index.recipe, parts["applets"]) == (RELEASED_RECIPES["0.2.0"], b"sh")
    assert wrongpath("lab", "check", "lab1", "--jobs", "1", cwd=stored).returncode == 0
    assert b"Lab 4: 0 of 100" in wrongpath("lab", "check", "lab4", cwd=stored).stdout
