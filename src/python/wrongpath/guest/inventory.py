"""What the cache holds, and emptying it."""

import contextlib
import fcntl
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from wrongpath.guest.cache import cache_root

KINDS = {
    "kernel": "guest kernels",
    "imported": "imported guests",
    "source": "downloaded kernel sources",
    "program": "workloads, attacks and the guest's tools",
    "policy": "policies in C++",
    "other": "hashes, and what the tests keep",
}
OTHERS = ("dependencies", "digests", "recipes", "tidy", "debian-cloud-vmlinuz")
BUILT = re.compile(rf"(({'|'.join(KINDS)})-[0-9a-f]{{20}})(\.lock|(\.\d+)?\.partial)?")


def entries() -> dict[Path, str]:
    """With their kinds. Anything else that lies in the cache's folder is not ours."""
    paths = sorted(cache_root().glob("*"))
    built = {path: match[2] for path in paths if (match := BUILT.fullmatch(path.name))}
    return built | {path: "other" for path in paths if path.name in OTHERS}


def size_of(path: Path) -> int:
    total = 0
    for each in (path, *path.rglob("*")):
        with contextlib.suppress(OSError):
            total += each.lstat().st_size
    return total


def clear(kinds: Collection[str] = tuple(KINDS)) -> list[Path]:
    """Returns what had to stay, because it is being built."""
    busy = []
    for path, kind in entries().items():
        if kind not in kinds or not path.exists():
            continue
        lock_path = path.with_name(f"{path.name.partition('.')[0]}.lock")
        with lock_path.open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                busy.append(path)
                continue
            if path.is_dir():
                # Renamed first, so that half of it never passes for all of it.
                doomed = path if kind == "other" or "." in path.name else Path(f"{path}.0.partial")
                shutil.rmtree(path.replace(doomed))
            path.unlink(missing_ok=True)
            lock_path.unlink(missing_ok=True)
    return busy
