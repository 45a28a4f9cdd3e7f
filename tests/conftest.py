import os
import shutil
import signal

import forked
import pytest
from support import PROGRAMS, compile_on_host
from wrongpath.files import ROOT

# A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# NumPy's idle threads spin for a while in each process, and every core has a test to run.
os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def command_server():
    forked.start_server()


@pytest.fixture(scope="session")
def kept(tmp_path_factory):
    """An output folder for many tests. A matrix takes from it each control that has already run."""
    return tmp_path_factory.mktemp("kept")


@pytest.fixture(scope="session")
def brief_bhi(tmp_path_factory):
    """It gives up after a third of its search. Its controls here need five rounds at most."""
    folder = shutil.copytree(ROOT / "attack-poc", tmp_path_factory.mktemp("brief") / "attacks")
    source = folder / "bhi" / "attacker.c"
    source.write_text(source.read_text().replace("ROUNDS = 24", "ROUNDS = 8"))
    return str(source.parent)


@pytest.fixture(scope="session")
def own_attack(tmp_path_factory):
    """Position-independent and dynamically linked, as gcc makes a program by default."""
    return compile_on_host(
        shutil.copyfile(PROGRAMS / "own_attack.c", tmp_path_factory.mktemp("own") / "own_attack.c")
    )
