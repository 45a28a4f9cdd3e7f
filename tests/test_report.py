"""report.html in a browser, the files beside it, and wrongpath compare."""

import csv
import io
import json
import shutil
import xml.etree.ElementTree as ElementTree

import pytest
from playwright.sync_api import sync_playwright
from rich.console import Console
from support import results_in, wrongpath
from wrongpath import api
from wrongpath.reports.sheets import Sheet
from wrongpath.reports.terminal import matrix_table, print_table

HOSTILE = "=<img src=x onerror=alert(1)>$\\input{x}|*\x1b[2J"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]
pytestmark = pytest.mark.xdist_group("report")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    plan = ["--workloads", "syscall:100", "--attacks", "user-kernel", "--modes", "0,1"]
    assert (
        wrongpath("sweep", *plan, "--vary", "spec_ctrl.write_cycles=100,900", cwd=folder).returncode
        == 0
    )
    assert wrongpath("explain", "--attack", "user-kernel", cwd=folder).returncode == 0
    return folder


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


def open_alone(browser, report, folder, width):
    """From a copy with nothing beside it. Any other request, dialog or complaint is recorded."""
    page, trouble = (
        browser.new_context(offline=True, viewport={"width": width, "height": 800}).new_page(),
        [],
    )
    page.on(
        "request",
        lambda request: request.url.startswith(("data:", "file:")) or trouble.append(request.url),
    )
    page.on("console", lambda message: trouble.append(message.text))
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    page.goto(shutil.copyfile(report, folder / "alone.html").as_uri())
    return page, trouble


@pytest.mark.parametrize("width", [360, 1400])
def test_the_report_works_offline_and_fits_the_window(swept, browser, tmp_path, width):
    page, trouble = open_alone(browser, swept / "m5out" / "report.html", tmp_path, width)
    assert page.locator("section").evaluate_all("all => all.map(each => each.id)") == [
        "cost",
        "leaks",
        "protection",
        "split",
        "sweeps",
        "stories",
        "reproduce",
    ]
    assert page.locator("img").evaluate_all(
        "all => all.length > 3 && all.every(i => i.naturalWidth > 0 && i.alt)"
    )
    loss = results_in(swept)["cells"][1]["loss_percent"]
    assert (
        page.locator("#cost tr", has_text="mode 1").first.locator("td").first.inner_text()
        == f"{1 + loss / 100:.3f}"
    )
    assert (
        page.locator("#reproduce pre")
        .inner_text()
        .startswith("wrongpath sweep --workloads syscall:100")
    )
    assert page.locator("#stories tr.wrong", has_text="reads the secret").count() == 1

    for number, (word, hits) in enumerate([("leaks 16/16", 1), ("blocked", 0)]):
        verdict = page.locator(".verdict").nth(number)
        assert word in verdict.inner_text()
        assert not verdict.locator("svg").is_visible()
        verdict.locator("summary").click()
        assert verdict.locator("svg").is_visible()
        assert verdict.locator("path").first.get_attribute("d").count("M") == 256
        assert verdict.locator("circle").count() == hits
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert trouble == []


def test_the_grid_of_every_attack_fits_the_page(swept, browser, tmp_path):
    results = api.read_results(swept / "m5out")
    names = api.program_names("attack")
    results.leaks = [
        leak.model_copy(update={"attack": name, "probe": leak.probe if name == names[0] else None})
        for leak in results.leaks
        for name in names
    ]
    (tmp_path / "results.json").write_text(results.model_dump_json())
    page, _ = open_alone(browser, api.write_report(tmp_path), tmp_path, 1024)
    assert page.locator("#leaks .verdict").count() == len(results.leaks)
    widths = "all => all.map(each => each.scrollWidth - each.clientWidth)"
    assert set(page.locator("#leaks .scroll").evaluate_all(widths)) == {0}


@pytest.mark.parametrize(("terminal", "width", "most"), [(False, 80, 100), (True, 60, 60)])
def test_a_wide_table_comes_in_parts_and_loses_nothing(swept, terminal, width, most):
    results = api.read_results(swept / "m5out")
    names = api.program_names("attack")
    results.leaks = [leak.model_copy(update={"attack": n}) for leak in results.leaks for n in names]
    results.cells[-1].loss_percent = -0.001
    console = Console(file=io.StringIO(), width=width, force_terminal=terminal, color_system=None)
    print_table(matrix_table(results), console)
    text = console.file.getvalue()
    assert max(map(len, text.splitlines())) <= most
    assert text.count("16/16") + text.count("blocked") == len(results.leaks)
    assert all(f"{cell.cycles:,}" in text for cell in results.cells)
    assert "-0.0" not in text


def test_figures_and_tables_are_saved_for_papers(swept):
    figures, tables = swept / "m5out" / "figures", swept / "m5out" / "tables"
    for svg in (found := list(figures.glob("*.svg"))):
        assert ElementTree.parse(svg).getroot().tag.endswith("svg")
        assert svg.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    kinds = {path.name.partition("-")[0] for path in found}
    assert kinds == {"time", "loss", "cost", "over", "probe"}
    assert {path.suffix for path in tables.glob("leaks.*")} == {".csv", ".md", ".tex"}


def test_redrawing_keeps_hostile_text_as_text_and_shows_published_figures(swept, browser, tmp_path):
    results = results_in(swept)
    for record in results["cells"] + results["leaks"]:
        record.update(varied={}, message=HOSTILE, kernel=HOSTILE)
    results["cells"][1].update(workload="compile", shipped=True)
    results["cells"][3]["workload"] = results["leaks"][0]["attack"] = HOSTILE
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert wrongpath("report", tmp_path, cwd=tmp_path).returncode == 0
    page, trouble = open_alone(browser, tmp_path / "report.html", tmp_path, 800)
    assert (page.locator("img[src=x]").count(), trouble) == (0, [])
    assert "<img src=x onerror=alert(1)>" in page.locator("#problems").inner_text()
    assert "2.4 to 5%" in page.locator("#cost table", has_text="published").inner_text()
    for path in tmp_path.rglob("*.csv"):
        with path.open(newline="") as file:
            assert not [text for row in csv.reader(file) for text in row if text.startswith("=")]
    assert not [path for path in tmp_path.glob("tables/*.tex") if "\\input" in path.read_text()]
    assert b"\x1b" not in wrongpath("compare", swept / "m5out", tmp_path, cwd=tmp_path).stdout


def test_each_format_escapes_what_it_would_obey():
    sheet = Sheet("", ["a", "b"], 1, [["[x]_1 & 5% <b>|\n", "-3.5"], ["@cmd", "-1+1"]])
    assert sheet.csv().splitlines()[-2:] == ["[x]_1 & 5% <b>| ,-3.5", "'@cmd,'-1+1"]
    assert sheet.markdown().splitlines()[2] == r"| \[x\]\_1 \& 5% \<b\>\|  | -3.5 |"
    assert (
        sheet.latex().splitlines()[4]
        == r"{[}x{]}\_1 \& 5\% \textless{}b\textgreater{}\textbar{}  & -3.5 \\"
    )


def test_compare_shows_what_changed_and_counts_the_rest(swept, tmp_path):
    results = results_in(swept)
    results["cells"][1]["cycles"] *= 2
    results["cells"][1]["loss_percent"] += 12.5
    results["leaks"][0].update(verdict="blocked", bytes_recovered=0)
    results["overrides"] = {"core.rob_entries": 96}
    del results["leaks"][3]
    (tmp_path / "results.json").write_text(json.dumps(results))
    text = " ".join(
        wrongpath("compare", swept / "m5out", tmp_path, cwd=tmp_path).stdout.decode().split()
    )
    for expected in (
        "core.rob_entries not set 96",
        "+12.5",
        "+100.00%",
        "leaks 16/16 blocked",
        "blocked absent",
        "3 changed, 5 unchanged",
    ):
        assert expected in text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "has no results.json"),
        ("{", "line 1"),
        ('{"format": 9}', "format is 9"),
        ('{"format": 1, "cells": [{}]}', "cells.0.cpu"),
    ],
)
def test_a_folder_that_cannot_be_reported_says_why(tmp_path, content, message):
    if content:
        (tmp_path / "results.json").write_text(content)
    done = wrongpath("report", ".", cwd=tmp_path)
    assert (done.returncode, message in done.stderr.decode()) == (2, True)
