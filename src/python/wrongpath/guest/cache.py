"""Build products, kept outside the checkout under a hash of their inputs."""

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from wrongpath.errors import RequestError, WrongpathError
from wrongpath.files import make_folder, write_atomically
from wrongpath.processes import end_with


def cache_root() -> Path:
    if chosen := os.environ.get("WRONGPATH_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wrongpath"


def digest(parts: Iterable[bytes | str]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(os.fsencode(part)).digest())
    return total.hexdigest()[:20]


def digest_of_large_file(path: Path) -> str:
    """Reads the file again only when its size or one of its times has changed."""
    status = path.stat()
    stamp = f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    memo = cache_root() / "digests" / digest([stamp])
    if not memo.exists():
        make_folder(memo.parent)
        with path.open("rb") as file:
            write_atomically(memo, hashlib.file_digest(file, "sha256").hexdigest().encode())
    return memo.read_text()


def cached(name: str, inputs: Iterable[bytes | str], build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills from these inputs. It exists only once it is complete."""
    return cached_as(cache_root() / f"{name}-{digest(inputs)}", build)


def cached_as(folder: Path, build: Callable[[Path], None], again: bool = False) -> Path:
    if folder.exists() and not again:
        return folder
    make_folder(folder.parent)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if again or not folder.exists():
            # Each attempt has a folder of its own, since a killed one's tools may still be writing.
            for stale in folder.parent.glob(f"{folder.name}*.partial"):
                shutil.rmtree(stale, ignore_errors=True)
            partial = Path(f"{folder}.{os.getpid()}.partial")
            partial.mkdir(exist_ok=True)
            try:
                build(partial)
            except Exception:  # not after Ctrl-C, which should not wait for a kernel's tree to go
                shutil.rmtree(partial, ignore_errors=True)
                raise
            if folder.exists():
                shutil.rmtree(folder.rename(f"{folder}.0.partial"))
            partial.rename(folder)
    return folder


def run_tool(
    command: Sequence[str | Path],
    cwd: Path | None = None,
    env: dict[str, str] | None = None,
    hear: Callable[[str], None] | None = None,
) -> str:
    """The output of a build tool. If it fails, the error ends with what it printed.

    `hear` gets each line as it comes.
    """
    return _output_of(
        command, cwd, env, functools.partial(end_with, os.getpid(), signal.SIGTERM), hear
    )


def ask_tool(command: Sequence[str | Path]) -> str:
    """The same for one that ends at once. It needs no tie to this process, and so no fork of it."""
    return _output_of(command, None, None, None)


def _output_of(
    command: Sequence[str | Path],
    cwd: Path | None,
    env: dict[str, str] | None,
    prepare: Callable[[], None] | None,
    hear: Callable[[str], None] | None = None,
) -> str:
    try:
        tool = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,
            preexec_fn=prepare,
        )
    except FileNotFoundError:
        raise RequestError(f"{command[0]} is not installed; see `wrongpath doctor`") from None
    lines = []
    with tool:
        try:
            for line in tool.stdout or ():
                lines.append(line)
                if hear:
                    hear(line)
            tool.wait()
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(tool.pid, signal.SIGKILL)
            raise
    output = "".join(lines)
    if tool.returncode:
        tail = "\n".join(output.splitlines()[-25:])
        raise WrongpathError(f"{' '.join(map(str, command))} failed:\n{tail}")
    return output


def compiler_version(compiler: str = "gcc") -> str:
    return _version(compiler, shutil.which(compiler))


@functools.cache
def _version(tool: str, found_at: str | None) -> str:
    return ask_tool([tool, "--version"])
