"""Runs a compiler or a policy where it can see only what it is given, with bubblewrap."""

import functools
import resource
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from wrongpath.errors import RequestError

SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
LIMITS = {
    resource.RLIMIT_AS: 2**31,
    resource.RLIMIT_FSIZE: 2**26,
    resource.RLIMIT_CORE: 0,
    resource.RLIMIT_NOFILE: 256,
}
MOST_PROCESSES = 32


@dataclass(frozen=True)
class Confinement:
    """No network, no other process, and of the host's files only the system's, read-only."""

    hidden: tuple[Path, ...] = ()  # even if they lie within what is shown

    def command(
        self,
        words: Sequence[str | Path],
        readable: Iterable[Path] = (),
        writable: Path | None = None,
    ) -> list[str]:
        shown = [*map(Path, SYSTEM), *readable]
        options: list[str | Path] = ["--unshare-all", "--die-with-parent", "--new-session"]
        options += ["--cap-drop", "ALL", "--clearenv"]
        options += ["--setenv", "PATH", "/usr/local/bin:/usr/bin:/bin"]
        for path in dict.fromkeys(shown):
            options += ["--ro-bind-try", path, path]
        for real in (path.resolve() for path in self.hidden if path.exists()):
            for path in (path for path in shown if real.is_relative_to(path.resolve())):
                inside = path / real.relative_to(path.resolve())
                options += ["--tmpfs", inside, "--remount-ro", inside]
        options += ["--dev-bind", "/dev/null", "/dev/null"]
        if writable:
            options += ["--bind", writable, "/work", "--chdir", "/work"]
            options += ["--setenv", "TMPDIR", "/work"]
        # The count of processes starts afresh inside, so its limit is set there.
        limited = ["prlimit", f"--nproc={MOST_PROCESSES}", "--", *words]
        return list(map(str, ["bwrap", *options, "--remount-ro", "/", "--", *limited]))


def limit_resources() -> None:
    """Call in a child, before it runs another program."""
    for which, most in LIMITS.items():
        hard = resource.getrlimit(which)[1]
        most = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(which, (most, most))


@functools.cache
def require_confinement() -> None:
    if not shutil.which("bwrap"):
        raise RequestError(
            "marking runs students' code confined; run: sudo apt-get install bubblewrap"
        )
    done = subprocess.run(Confinement().command(["true"]), capture_output=True, text=True)
    if done.returncode:
        raise RequestError(
            f"students' code cannot be confined on this machine: {done.stderr.strip()}. "
            "bubblewrap needs user namespaces, which containers and Ubuntu's AppArmor may forbid"
        )
