import shutil
import signal

import forked
import pytest
from support import PROGRAMS, compile_on_host

# A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def command_server():
    forked.start_server()


@pytest.fixture(scope="session")
def own_attack(tmp_path_factory):
    """Position-independent and dynamically linked, as gcc makes a program by default."""
    return compile_on_host(
        shutil.copyfile(PROGRAMS / "own_attack.c", tmp_path_factory.mktemp("own") / "own_attack.c")
    )
