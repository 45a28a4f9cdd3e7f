"""Fetches the kernel's source from kernel.org, where Debian's is not to be had."""

import hashlib
import http.client
import os
import re
import shutil
import sys
import urllib.request
from pathlib import Path

from wrongpath.errors import WrongpathError
from wrongpath.guest.cache import cached

MIRROR = "https://cdn.kernel.org/pub/linux/kernel/v6.x"
TARBALL = "linux-6.12.122.tar.xz"
CHECKSUMS = "sha256sums.asc"
TIMEOUT_SECONDS = 30


def downloaded_source() -> Path:
    """WRONGPATH_KERNEL_MIRROR names another folder with the tarball and the list of checksums."""
    return cached("source", [TARBALL], _download) / TARBALL


def _download(folder: Path) -> None:
    mirror = (os.environ.get("WRONGPATH_KERNEL_MIRROR") or MIRROR).rstrip("/")
    print(f"wrongpath: downloading {mirror}/{TARBALL}", file=sys.stderr)
    for name in (CHECKSUMS, TARBALL):
        try:
            with (
                urllib.request.urlopen(f"{mirror}/{name}", timeout=TIMEOUT_SECONDS) as answer,
                (folder / name).open("wb") as file,
            ):
                shutil.copyfileobj(answer, file)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise WrongpathError(
                f"cannot download {mirror}/{name}: {error}. Install Debian's linux-source-6.12, "
                "give --kernel-source TARBALL, or use `wrongpath guest import FILE`"
            ) from None
    listing = (folder / CHECKSUMS).read_text(errors="replace")
    listed = re.search(rf"^([0-9a-f]{{64}}) +\*?{re.escape(TARBALL)}$", listing, re.MULTILINE)
    if not listed:
        raise WrongpathError(f"{mirror}/{CHECKSUMS} has no checksum for {TARBALL}")
    with (folder / TARBALL).open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if found != listed[1]:
        raise WrongpathError(
            f"the checksum of {TARBALL} is {found}, not {listed[1]}; it is discarded"
        )
