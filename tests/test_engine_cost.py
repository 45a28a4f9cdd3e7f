"""The benchmark's record of the engine's cost. Nothing is measured here."""

import runpy

from wrongpath.files import ROOT

COST = runpy.run_path(str(ROOT / "scripts" / "engine_cost.py"))


def test_a_rise_of_more_than_three_percent_over_the_record_is_reported():
    record = COST["recorded"]()

    def rises(factor):
        return COST["rises"]({"awk": {"detailed": record["awk"]["detailed"] * factor}}, record)

    assert rises(0.5) == rises(1.029) == []
    (complaint,) = rises(1.031)
    assert "awk" in complaint
    assert "detailed" in complaint
