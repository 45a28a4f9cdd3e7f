"""A report shows nothing that does not apply, and says what it leaves out."""

import csv
import io

import pytest
from rich.console import Console
from support import results_in, write, wrongpath
from wrongpath import api, files
from wrongpath.errors import RequestError
from wrongpath.experiments import results as records
from wrongpath.experiments.results import Cell, Leak, Results, read_results
from wrongpath.reports import figures, report, views
from wrongpath.reports.terminal import print_matrix

KEY = "spec_ctrl.ibpb_cycles"
ROW = ["--cpu", "haswell-ep", "--modes", "none", "--linux", "nopti-noibrs-noibpb"]


def swept(points):
    common = {"cpu": "skylake", "pti": False, "cycles": 100, "seconds": 1.0}
    rows = [
        {"mode": mode, "varied": {KEY: point // 2, "seed": point % 2}, **common}
        for point in range(points)
        for mode in (0, 5)
    ]
    return Results(
        cells=[Cell(**row, workload="syscall", loss_percent=1.0) for row in rows],
        leaks=[Leak(**row, attack="user-kernel") for row in rows],
    )


def test_a_published_figure_stands_only_beside_the_unchanged_experiment(tmp_path):
    def published(*words, workload="syscall:10"):
        plan = [*ROW, "--attacks", "none", "--workloads", workload, *words]
        assert wrongpath("matrix", *plan, cwd=tmp_path).returncode == 0
        (cell,) = read_results(tmp_path / "m5out").cells
        assert (cell.cpu, cell.workload, cell.status) == ("haswell-ep", "syscall", "ok")
        return views.published_text(cell)

    assert published() == "0.98 µs"
    assert published("--set", "core.rob_entries=32") == ""
    write(tmp_path / "haswell-ep.toml", 'base = "skylake"')
    assert published("--cpu", "./haswell-ep.toml") == ""
    write(tmp_path / "syscall" / "manifest.toml", 'sources = ["main.c"]')
    write(tmp_path / "syscall" / "main.c", "int main(void) {}")
    assert published(workload="./syscall") == ""


@pytest.mark.parametrize(("overrides", "text"), [({}, "15% (predicted)"), ({KEY: 1}, "")])
def test_an_older_files_overrides_count_too(overrides, text):
    cell = {"cpu": "skylake", "mode": 5, "pti": False, "workload": "compile"}
    results = Results.model_validate({"overrides": overrides, "cells": [cell]})
    assert views.published_text(results.cells[0]) == text


def test_a_cell_that_never_ran_has_blanks_and_no_zeros(tmp_path):
    words = ["--modes", "1", "--workloads", "syscall:10", "--attacks", "user-kernel"]
    wrongpath("matrix", "--cpu", "excavator", *words, cwd=tmp_path)
    assert results_in(tmp_path)["cells"][0]["status"] == "unsupported"
    rows = list(csv.DictReader((tmp_path / "m5out" / "results.csv").read_text().splitlines()))
    assert {row[key] for row in rows for key in ("cycles", "error_rate", "bytes_recovered")} == {""}
    assert [row["mode"] for row in rows] == ["1", "1"]


def test_what_does_not_fit_the_page_is_named_and_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MOST_FIGURES", 1)
    swept(70).write(tmp_path)
    page = api.write_report(tmp_path).read_text()
    assert "the first 60 of 70 tables of loss" in page
    assert len(list((tmp_path / "tables").glob("loss-*.csv"))) == 70
    assert "shows the first 48 of its 70 curves" in page
    assert "it would have over 40 rows" in page
    assert "It has the first 1 of 10 figures" in page

    Results(cells=swept(1).cells).write(tmp_path)
    assert "leaves out" not in api.write_report(tmp_path).read_text()


def test_listing_plots_looks_at_each_record_a_fixed_number_of_times(monkeypatch):
    looks = []
    for owner, name in ((views, "conditions"), (Cell, "__eq__")):
        usual = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=usual: looks.append(0) or f(*a))

    def looks_at(points):
        looks.clear()
        list(figures.plots(swept(points)))
        return len(looks)

    assert 0 < looks_at(200) == 10 * looks_at(20) <= 5 * 4 * 200


def test_a_large_result_is_read_back(tmp_path):
    results = swept(600)
    results.write(tmp_path)
    assert len((tmp_path / "results.json").read_text().splitlines()) < 2400 + 10
    assert read_results(tmp_path).model_dump() == results.model_dump()
    with (tmp_path / "results.json").open("ab") as file:
        file.write(b" " * files.LARGEST_TEXT)
    assert len(read_results(tmp_path).cells) == 1200
    (tmp_path / "results.json").unlink()


def test_a_sweep_too_large_to_read_back_is_refused_before_it_runs(tmp_path):
    plan = api.Matrix(
        [api.cpu(name) for name in api.cpu_names()], [api.workload("syscall")], pti=[False, True]
    )
    with pytest.raises(RequestError, match=f"the limit is {records.MOST_RECORDS:,}"):
        api.Sweep(plan, {"seed": range(10_000)}).run(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_row_with_a_baseline_of_its_own_says_so():
    common = {"cpu": "haswell", "pti": False, "workload": "syscall"}
    cells = [Cell(**common, mode=0), Cell(**common, mode=None, linux="default", threads=2)]
    console = Console(record=True, file=io.StringIO())
    print_matrix(Results(cells=cells), console)
    notes = [line for line in console.export_text().splitlines() if "baseline" in line]
    assert notes == ["haswell, Linux default: it and its baseline have 2 threads"]
