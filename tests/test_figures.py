"""Rows by workloads: seeds, means, crossings, and the forms in which they come."""

import csv
import runpy

import pytest
from support import results_in, skylake, write, wrongpath
from wrongpath import api
from wrongpath.files import ROOT
from wrongpath.reports.row_figures import bar_charts

TOLL = """
    from wrongpath.policies import Policy
    class Toll(Policy):
        cycles = 0
        def privilege_changed(self, now): self.charge(self.cycles)
"""


def made_up(losses, **more):
    """`losses` has one for each seed, by mode and workload."""
    cells = [
        api.Cell(
            cpu="part", mode=mode, pti=False, workload=name, loss_percent=loss, seed=seed,
            varied={"seed": seed}, **more,
        )
        for (mode, name), each in losses.items()
        for seed, loss in enumerate(each)
    ]  # fmt: skip
    return api.Results(cells=cells, seeds=2)


def test_the_table_has_means_their_intervals_and_the_geometric_mean():
    results = made_up({(1, "a"): [10, 30], (1, "b"): [300, 300], (2, "a"): [0, 0]})
    # Student's t for one degree of freedom is 12.706, and the means are of 2.098 and 2.280.
    assert api.normalised_times(results).rows == [
        ["part", "mode 1", "1.200", "±1.271", "4.000", "±0.000", "2.189", "±1.161"],
        ["part", "mode 2", "1.000", "±0.000", "", "", "", ""],
    ]


def test_a_row_that_a_policys_option_does_not_touch_has_one_bar():
    cells = [
        api.Cell(
            cpu="part", mode=1, pti=False, workload="a", loss_percent=5, policy=policy,
            varied={"policy.cycles": cycles}, folder=folder,
        )
        for cycles in (1, 2)
        for policy, folder in (("builtin", "plain"), ("toll", f"toll-{cycles}"))
    ]  # fmt: skip
    (chart,) = bar_charts(api.Results(cells=cells), print)
    labels = ["mode 1", "mode 1, policy.cycles=1, toll", "mode 1, policy.cycles=2, toll"]
    assert [row.label for row in chart.draw.args[0]] == labels


def test_a_users_text_stays_text_in_a_notebook():
    html = made_up({(1, "<script>"): [10, 30]})._repr_html_()
    assert ("<script>" in html, "&lt;script&gt;" in html, "20.0" in html) == (False, True, True)


def test_seeds_vary_the_placement_and_reach_every_form(tmp_path):
    write(tmp_path / "where" / "manifest.toml", 'sources = ["main.c"]\ncheck_output = false')
    source = """
        #include <fcntl.h>
        #include <stdio.h>
        #include <unistd.h>
        static volatile char pages[4][4096];
        int main(void) {
            unsigned long frames[4];
            for (int n = 0; n < 4; ++n) pages[n][0] = 1;
            long at = (long)pages / 4096 * 8;
            if (pread(open("/proc/self/pagemap", O_RDONLY), frames, 32, at) != 32) return 1;
            printf("%ld\\n%p\\n", frames[3] - frames[2], (void*)frames);
        }
    """
    write(tmp_path / "where" / "main.c", source)
    words = ["--workloads", "./where,syscall:50", "--modes", "0,1", "--attacks", "bounds"]
    done = wrongpath("matrix", *words, "--seeds", 3, "--no-firmness", cwd=tmp_path)
    assert (done.returncode, b"95% confidence" in done.stdout) == (0, True), done.stderr
    out, results = tmp_path / "m5out", results_in(tmp_path)
    plain = [c for c in results["cells"] if (c["workload"], c["mode"]) == ("where", 0)]
    printed = [(out / cell["folder"] / "output.txt").read_text().split() for cell in plain]
    assert [len(set(each)) for each in zip(*printed, strict=True)] == [3, 3]
    assert ([cell["seed"] for cell in plain], len(results["leaks"])) == ([0, 1, 2], 2)

    assert (out / "figures" / "time-over-the-baseline-s-skylake.pdf").exists()
    assert not list((out / "tables").glob("loss-*"))  # modes 0 and 1 make no grid
    with (out / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    frame = api.read_results(out).frame()
    assert (list(frame.columns), len(frame)) == (list(rows[0]), len(rows))
    assert float(rows[0]["mpki_return"]) == frame["mpki_return"][0] == plain[0]["mpki"]["return"]


def test_a_sweep_varies_an_option_and_marks_where_it_crosses_a_fixed_cost(tmp_path):
    write(tmp_path / "toll.py", TOLL)
    write(tmp_path / "fixed.py", TOLL.replace("cycles = 0", "").replace("self.cycles", "150"))
    words = ["--policy", "toll.py", "--policy", "fixed.py", "--vary", "policy.cycles=50,100,400"]
    more = ["--workloads", "syscall:50", "--modes", "0", "--attacks", "none"]
    done = wrongpath("sweep", *words, *more, cwd=tmp_path)
    (crossing,) = api.crossings(api.read_results(tmp_path / "m5out"))
    assert (crossing.cheaper_below, crossing.at) == ("mode 0, toll", pytest.approx(150, abs=3))
    assert b"Where costs cross" in done.stdout
    assert b"Where costs cross" in (tmp_path / "m5out" / "report.html").read_bytes()

    for varied, message in {
        "policy.cycle=1": b"no option cycle",
        "policy.cycles=a": b"type int",
    }.items():
        refused = wrongpath("sweep", *words[:2], "--vary", varied, *more, cwd=tmp_path)
        assert (refused.returncode, message in refused.stderr) == (2, True)


def test_a_sweep_of_the_machine_itself_draws_its_times_and_mispredictions(tmp_path):
    plan = api.Matrix([skylake()], [api.workload("pingpong", 20)], modes=[0])
    api.Sweep(plan, {"rsb.entries": [1, 16]}).run(tmp_path, jobs=1)
    api.write_report(tmp_path)
    drawn = {path.stem for path in (tmp_path / "figures").glob("over-*.svg")}
    assert drawn == {f"over-rsb-entries-{what}-skylake" for what in ("time", "mispredictions")}
    assert len(api.read_results(str(tmp_path)).cells) == 2


def test_the_api_writes_the_report_that_the_command_does(tmp_path):
    words = ["--workloads", "syscall:50", "--modes", "0,1,4,5", "--attacks", "none"]
    wrongpath("matrix", *words, cwd=tmp_path)
    api.Matrix([skylake()], [api.workload("syscall", 50)], modes=[0, 1, 4, 5]).run(tmp_path / "api")
    pages = [tmp_path / "m5out" / "report.html", api.write_report(str(tmp_path / "api"))]
    one, other = ([n for n in page.read_text().splitlines() if "<pre>" not in n] for page in pages)
    assert (one == other, any("IBPB at entry" in line for line in one)) == (True, True)


def test_lost_directions_are_a_cause_of_their_own(tmp_path):
    text = TOLL.replace("self.charge(self.cycles)", 'self.flush("direction")')
    chosen = api.find_policy(str(write(tmp_path / "flush.py", text.replace("cycles = 0", ""))))
    plan = api.Matrix([skylake()], [api.workload("syscall", 50)], modes=[0], policies=[chosen])
    split = plan.run(tmp_path).cells[0].loss_split
    assert split.kernel["conditional_predictions"] > 0.7 * split.extra_cycles > 0


def test_the_study_of_a_future_ibrs_finds_a_budget_and_what_stays_open(tmp_path):
    study = runpy.run_path(str(ROOT / "configs" / "spectre" / "future_ibrs.py"))
    results = study["costs"](tmp_path, [api.workload("pingpong", 30)], [0, 400], 1)
    assert 1 < float(study["budgets"](results)["pingpong"].removesuffix(" cycles")) < 400
    leaks = study["leaks"](tmp_path / "leaks", ["same-process"]).leaks
    assert [leak.verdict for leak in leaks] == ["leaks"] * 3
