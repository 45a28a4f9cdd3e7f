"""wrongpath shell"""

import os
import pty
import select
import subprocess
import termios

from support import WRONGPATH, wrongpath
from wrongpath.experiments.trials import secret_for


def test_a_user_flips_the_sysctl_and_runs_a_demonstration(tmp_path):
    script = b"user-kernel\nsysctl -w machdep.spectre_mitigation=1\nuser-kernel\nexit 5\n"
    done = wrongpath("shell", cwd=tmp_path, stdin=script)
    lines = done.stdout.decode().splitlines()
    assert done.returncode == 5
    assert [line for line in lines if line.startswith("recovered:")] == [
        f"recovered: {secret_for(0, 0).hex(' ')}",
        "recovered:" + " --" * 16,
    ]


def test_on_a_terminal_ctrl_c_goes_to_the_guest_and_the_settings_come_back(tmp_path):
    ours, theirs = pty.openpty()
    before = termios.tcgetattr(theirs)

    def expect(text):
        seen = b""
        while text not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096)

    with subprocess.Popen(
        [WRONGPATH, "shell"], cwd=tmp_path, stdin=theirs, stdout=theirs
    ) as process:
        try:
            expect(b"guest# ")
            os.write(ours, b"sh -c 'echo $((6 * 7)); while :; do :; done'\r")
            expect(b"42")
            os.write(ours, b"\x03")
            expect(b"guest# ")
            os.write(ours, b"\x1d")
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()
    assert termios.tcgetattr(theirs) == before
