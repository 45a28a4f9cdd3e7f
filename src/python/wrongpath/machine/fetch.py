"""Brings files back from the guest."""

import io
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from wrongpath.files import confined, make_folder, write_atomically


def unpack_fetched(
    archive: bytes | bytearray, wanted: Sequence[str], folder: Path
) -> Iterator[str]:
    """Takes only regular files from the guest's tar archive, and only into `folder`.

    Yields whatever went wrong.
    """
    arrived = set()
    try:
        with tarfile.open(fileobj=io.BytesIO(archive or bytes(1024)), mode="r:") as members:
            for member in members:
                arrived.add(member.name.rstrip("/"))
                path = confined(folder, member.name)
                if member.isdir():
                    continue
                if not path or member.issparse() or not (member.isreg() or member.islnk()):
                    yield f"{member.name} was not fetched: it is not a regular file below {folder}"
                    continue
                content = members.extractfile(member)
                make_folder(path.parent)
                write_atomically(path, content.read() if content else b"")
                path.chmod(member.mode & 0o755 | 0o600)
    except (tarfile.TarError, KeyError) as error:
        yield f"the fetched files arrived damaged: {error}"
    for name in wanted:
        if name.strip("/") not in arrived:
            yield f"{name} could not be fetched from the guest"
