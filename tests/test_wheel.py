"""The wheel works away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

from support import results_in, wrongpath
from wrongpath.files import ROOT


def test_the_wheel_holds_all_that_the_main_job_a_cpp_policy_and_a_lab_need(tmp_path):
    """In an empty environment, into which pip brings its dependencies. The guest is a bundle."""
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([sys.executable, ROOT / "scripts" / "build_wheel.py", tmp_path], check=True)
    (wheel,) = tmp_path.glob("wrongpath-*-cp311-abi3-manylinux_2_*_x86_64.whl")
    names = set(zipfile.ZipFile(wheel).namelist())
    tracked = [
        path
        for folder in ("configs", "guest", "workloads", "attack-poc", "labs")
        for path in (ROOT / folder).rglob("*")
    ]
    assert {
        f"wrongpath/data/{path.relative_to(ROOT)}"
        for path in tracked
        if path.is_file() and path.suffix != ".pyc"
    } <= names

    home = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    install = ["install", "--no-compile", "--only-binary", ":all:", wheel]
    subprocess.run([*pip, "--python", home / "bin/python", *install], check=True)
    (packages,) = home.glob("lib/*/site-packages")
    assert wrongpath("guest", "export", "guest.zip", cwd=tmp_path).returncode == 0

    def installed(*command):
        environment = os.environ | {"WRONGPATH_CACHE": str(tmp_path / "cache")}
        for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
            environment.pop(name, None)
        return subprocess.check_output(
            [home / "bin" / command[0], *command[1:]], cwd=tmp_path, env=environment, text=True
        )

    assert installed("python", "-c", "from wrongpath.files import ROOT; print(ROOT)").startswith(
        str(packages)
    )
    installed("wrongpath", "guest", "import", "guest.zip")
    plan = ["--workloads", "pingpong:50", "--attacks", "user-kernel", "--modes", "0"]
    installed(
        "wrongpath", "matrix", *plan, "--policy", "builtin", "--policy", "target-encryption.cc"
    )
    assert [leak["verdict"] for leak in results_in(tmp_path)["leaks"]] == ["leaks", "blocked"]
    assert (tmp_path / "m5out" / "report.html").exists()
    installed("wrongpath", "lab", "start", "3", "lab3")
    shutil.copy(ROOT / "labs/3-steer-a-branch/solution/steer.c", tmp_path / "lab3")
    assert "100 of 100" in installed("wrongpath", "lab", "check", "lab3")
