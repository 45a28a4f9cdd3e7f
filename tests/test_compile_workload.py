"""The compile workload."""

from support import results_in, wrongpath


def test_the_build_uses_the_kernel_as_much_and_as_often_as_dragonflys_did(tmp_path):
    plan = ["--workloads", "compile:2", "--attacks", "none", "--modes", "0"]
    assert wrongpath("matrix", *plan, cwd=tmp_path).returncode == 0
    (cell,) = results_in(tmp_path)["cells"]
    assert cell["iterations"] == 2
    assert 4 < cell["user_cycles"] / cell["kernel_cycles"] < 6.5
    # Its mode 1 cost 2.4 to 5%, at 488 ns for each entry.
    assert 0.024 < cell["kernel_entries_per_second"] * 488e-9 < 0.05
