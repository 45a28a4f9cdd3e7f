"""python -m wrongpath.guest: builds the guest's kernel and tools, unless they are cached."""

import sys

from wrongpath.errors import WrongpathError
from wrongpath.guest.image import own_tools
from wrongpath.guest.kernel import patched_kernel

try:
    own_tools()
    patched_kernel()
except WrongpathError as error:
    sys.exit(f"wrongpath: {error}")
