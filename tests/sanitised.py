"""Runs a script's engine under ASan and UBSan."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

ENGINE = Path(__file__).resolve().parents[1] / "build" / "sanitize" / "_engine.so"
OPTIONS = ["detect_leaks=0", "verify_asan_link_order=0"]  # Python itself leaks at its exit
OPTIONS += ["allocator_may_return_null=1", "max_allocation_size_mb=2048"]
VARIABLE = "WRONGPATH_TEST_SANITISED"


def environment(*first):
    """For a process that then calls `load_if_asked`. The `first` libraries overrule ASan's."""
    ask = [["gcc", f"-print-file-name={name}"] for name in ("libasan.so", "libstdc++.so")]
    libraries = [subprocess.check_output(command, text=True).strip() for command in ask]
    libraries.append(
        Path(importlib.util.find_spec("capstone").origin).parent / "lib/libcapstone.so"
    )
    return os.environ | {
        "LD_PRELOAD": " ".join(map(str, [*first, *libraries])),
        "ASAN_OPTIONS": ":".join(OPTIONS),
        VARIABLE: "1",
    }


def load_if_asked():
    """Call it before wrongpath is imported. The programs that it starts are not sanitised."""
    if not os.environ.pop(VARIABLE, None):
        return False
    del os.environ["LD_PRELOAD"]
    spec = importlib.util.spec_from_file_location("wrongpath._engine", ENGINE)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    assert b"__asan_report" in ENGINE.read_bytes()
    return True
