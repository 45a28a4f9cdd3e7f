"""Runs the C++ unit tests in native/unit."""

import subprocess

from support import NATIVE, skylake


def test_caches_predictors_and_the_parts_of_the_pipeline(tmp_path):
    params = tmp_path / "params"
    params.write_text("".join(f"{key} {value}\n" for key, value in skylake().for_engine().items()))
    done = subprocess.run(
        [NATIVE / "unit"], env={"WRONGPATH_TEST_PARAMS": params}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
