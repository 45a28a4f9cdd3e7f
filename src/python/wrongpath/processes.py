"""Keeps child processes from outliving this one."""

import ctypes
import os
import signal

PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


def end_with(parent: int, number: int = signal.SIGKILL) -> None:
    """Call in a child. It gets the signal when its parent ends, even by SIGKILL."""
    _libc.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(number))
    if os.getppid() != parent:
        os._exit(1)
