"""Contents that do not fit into the initramfs. init asks the host for them once Linux is up."""

from dataclasses import dataclass
from pathlib import Path

from wrongpath.errors import RequestError
from wrongpath.guest.cache import digest, digest_of_large_file


def digest_of_source(source: Path | bytes) -> str:
    return digest([source]) if isinstance(source, bytes) else digest_of_large_file(source)


@dataclass(frozen=True)
class LateFile:
    source: Path | bytes
    size: int
    stamp: int = 0  # when the host's file was last changed

    def digest(self) -> str:
        return digest_of_source(self.source)

    def read(self, offset: int, length: int) -> bytes:
        if isinstance(self.source, bytes):
            return self.source[offset : offset + length]
        try:
            with self.source.open("rb") as file:
                file.seek(min(offset, self.size))
                data = file.read(length)
            status = self.source.stat()
        except OSError as error:
            raise RequestError(f"{self.source}: {error.strerror}") from None
        if (status.st_size, status.st_mtime_ns) != (self.size, self.stamp):
            raise RequestError(f"{self.source} has changed while it was being copied")
        return data
