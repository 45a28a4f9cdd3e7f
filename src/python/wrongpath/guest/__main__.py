"""python -m wrongpath.guest: builds the guest's kernel and tools, unless they are cached."""

import sys

from wrongpath.errors import WrongpathError
from wrongpath.guest.kernel import patched_kernel

try:
    patched_kernel()
    if "--only-kernel" not in sys.argv:  # which works before any package is installed
        from wrongpath.guest.image import own_tools

        own_tools()
except WrongpathError as error:
    sys.exit(f"wrongpath: {error}")
