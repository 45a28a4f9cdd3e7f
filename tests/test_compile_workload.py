"""The compile workload."""

from support import results_in, wrongpath


def test_the_build_spends_about_five_times_as_long_in_user_mode_as_in_the_kernel(tmp_path):
    plan = ["--workloads", "compile:2", "--attacks", "none", "--modes", "0"]
    assert wrongpath("matrix", *plan, cwd=tmp_path).returncode == 0
    (cell,) = results_in(tmp_path)["cells"]
    assert cell["iterations"] == 2
    assert 4 < cell["user_cycles"] / cell["kernel_cycles"] < 6.5
