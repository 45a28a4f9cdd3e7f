"""Files that version 0.1.0 wrote still open whole."""

from pathlib import Path

import pytest
from wrongpath.experiments.results import Results
from wrongpath.machine.checkpoint import load_checkpoint
from wrongpath.machine.streams import Streams
from wrongpath.parameters import load_profile
from wrongpath.reports.terminal import matrix_table

RELEASED = Path(__file__).with_name("released")


def test_a_checkpoint_goes_on_with_its_caches_and_predictors_warm(tmp_path):
    """It is of a loop on a bare machine. The figures are those of the uninterrupted run."""
    checkpoint, warnings = load_checkpoint(RELEASED / "0.1.0.cpt"), []
    simulation = checkpoint.restore(checkpoint.setup(), tmp_path, Streams(warn=warnings.append))
    simulation.run_to(40_000)
    machine = simulation.machine
    assert (machine.register(0), machine.register(2), warnings) == (2553100588, 1639, [])
    assert machine.cycle == pytest.approx(46656, rel=0.005)


def test_results_are_read_and_shown():
    results = Results.model_validate_json((RELEASED / "0.1.0.json").read_text())
    assert [leak.verdict for leak in results.leaks] == ["leaks", "leaks"]
    assert len(matrix_table(results).rows) == 2


def test_a_whole_profile_gets_neutral_values_for_newer_parameters():
    profile = load_profile(str(RELEASED / "0.1.0.toml"))
    assert (profile["spec_ctrl.write_cycles"], profile["core.store_bypass"]) == (700, "perfect")
